"""The bits of an abnormal window: four fields, with one 64-bit word for each feature.

A word is a thermometer of 32 steps beside its complement, so every code has as many ones. The
intersection of some codes then spans them as a box, and so does their union: an input lies in
the first if it holds all the template's ones, and in the second if the template holds all of its.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from spcmon.art.bits import Words
from spcmon.compiled import inline
from spcmon.patterns.causes import KINDS, PATTERNS

SHAPE = (
    "offset",
    "skew",
    "peakedness",
    "step skew",
    "step peakedness",
    "smoothness",
    "slowness",
    "mirroring",
    "repetition",
    "period",
    "drift",
    "fading",
)
REPETITION = SHAPE.index("repetition")
SIZE = ("highest", "lowest", "recent level", "recent spread")
STEPS = 32
FEATURES = (*PATTERNS, "misfit", "unexplained", *SHAPE, *SIZE)
WORDS = len(FEATURES)
FIELD_ENDS = np.cumsum([KINDS, 1, 1 + len(SHAPE), len(SIZE)])
FIELDS = tuple(slice(start, end) for start, end in zip([0, *FIELD_ENDS], FIELD_ENDS, strict=False))
EVIDENCE_FIELD, _, SHAPE_FIELD, _ = FIELDS
MISFIT, UNEXPLAINED = KINDS, KINDS + 1
SHAPE_FROM, SIZE_FROM = KINDS + 2, int(FIELD_ENDS[2])

PLAIN_MISFIT = STEPS // 2  # the step beyond which no built-in pattern resonates
SOME_MISFIT = PLAIN_MISFIT - 3  # the step from which a window may be an unfamiliar shape
PLAIN_SHARE = 0.1  # of a departure, unexplained, from which its structure counts in full
_ROUNDING = 1e-9  # a feature that lies exactly on a step gets it on every processor
_HALF = np.uint64(STEPS)
_FULL = np.uint64((1 << STEPS) - 1)


@inline
def to_word(feature: float) -> np.uint64:
    within = min(max(feature, 0.0), 1.0) if feature == feature else 0.0
    steps = np.uint64(int(np.ceil(within * STEPS - _ROUNDING)))
    thermometer = (np.uint64(1) << steps) - np.uint64(1)
    return np.uint64(thermometer | (_FULL ^ thermometer) << _HALF)


def levels(bits: Words) -> Any:
    """The step that each feature of a code stands on."""
    return np.bitwise_count(bits & _FULL).astype(np.int64)


def union_box(low: Any, high: Any) -> Words:
    """The union of the codes whose levels lie from `low` to `high`."""
    low, high = (np.clip(end, 0, STEPS).astype(np.uint64) for end in (low, high))
    one = np.uint64(1)
    return np.asarray((one << high) - one | (_FULL ^ (one << low) - one) << _HALF, np.uint64)


def intersection_box(low: Any, high: Any) -> Words:
    """The intersection of the codes whose levels lie from `low` to `high`."""
    return union_box(high, low)


FIELD_STEPS = np.diff(FIELD_ENDS, prepend=0) * STEPS
_REPETITION = SHAPE_FIELD.start + 1 + REPETITION
_REPEATS = 0.4 * STEPS


def ends(box: Mapping[str, tuple[int, int]]) -> tuple[Any, Any]:
    """Each feature's lowest and highest step."""
    low, high = np.array([box.get(f, (0, STEPS)) for f in FEATURES]).T
    return low, high


@lru_cache(maxsize=4096)
def _bits_of(box: tuple[tuple[str, tuple[int, int]], ...]) -> bytes:
    return intersection_box(*ends(dict(box))).tobytes()


def bits_of(box: Mapping[str, tuple[int, int]]) -> Words:
    return np.frombuffer(_bits_of(tuple(box.items())), np.uint64).copy()


def box_of(bits: Words) -> dict[str, tuple[int, int]]:
    """The box that an intersection of codes spans."""
    low = levels(bits).tolist()
    high = (STEPS - levels(bits >> np.uint64(STEPS))).tolist()
    spans = zip(FEATURES, zip(low, high, strict=True), strict=True)
    return {feature: span for feature, span in spans if span != (0, STEPS)}


def widths(bits: Words) -> Any:
    """The steps that a box spans in each field, summed over the field's features."""
    ones = np.add.reduceat(np.bitwise_count(bits).astype(np.int64), [0, *FIELD_ENDS[:-1]], -1)
    return FIELD_STEPS - ones


def vigilance_for(widest: Sequence[float]) -> tuple[float, float, float, float]:
    """The vigilance that lets a box, with an input added, span so many steps in each field."""
    shares = np.clip(1 - (np.floor(widest) + 0.5) / FIELD_STEPS, 0, 1).round(4)
    evidence, misfit, shape, size = shares.tolist()
    return evidence, misfit, shape, size


def repeats(bits: Words) -> bool:
    """Whether a code, or the middle of a box, shows a shape that comes again and again."""
    low, high = box_of(bits).get(FEATURES[_REPETITION], (0, 0))
    return (low + high) / 2 >= _REPEATS
