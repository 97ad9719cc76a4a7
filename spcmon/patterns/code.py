"""The bits of an abnormal window: four fields, with one 64-bit word for each feature.

A word is a thermometer of 32 steps beside its complement, so every code has as many ones. The
intersection of some codes then spans them as a box, and so does their union: an input lies in
the first if it holds all the template's ones, and in the second if the template holds all of its.
"""

from typing import Any

import numpy as np

from spcmon.art.bits import Words
from spcmon.compiled import inline, part
from spcmon.patterns.shape import SHAPE, SIZE, describe_shape, describe_size
from spcmon.patterns.window import FAR_BEHIND, KINDS, PATTERNS
from spcmon.records import Floats

STEPS = 32
FEATURES = (*PATTERNS, "misfit", "unexplained", *SHAPE, *SIZE)
WORDS = len(FEATURES)
FIELD_ENDS = np.cumsum([KINDS, 1, 1 + len(SHAPE), len(SIZE)])
FIELDS = tuple(slice(start, end) for start, end in zip([0, *FIELD_ENDS], FIELD_ENDS, strict=False))
EVIDENCE_FIELD, _, SHAPE_FIELD, _ = FIELDS
MISFIT, UNEXPLAINED = KINDS, KINDS + 1
_SHAPE_FROM, _SIZE_FROM = KINDS + 2, int(FIELD_ENDS[2])

PLAIN_MISFIT = STEPS // 2  # the step beyond which no built-in pattern resonates
SOME_MISFIT = PLAIN_MISFIT - 3  # the step from which a window may be an unfamiliar shape
PLAIN_SHARE = 0.1  # of a departure, unexplained, from which its structure counts in full
_ROUNDING = 1e-9  # a feature that lies exactly on a step gets it on every processor
_HALF = np.uint64(STEPS)
_FULL = np.uint64((1 << STEPS) - 1)


@inline
def _word(feature: float) -> np.uint64:
    within = min(max(feature, 0.0), 1.0) if feature == feature else 0.0
    steps = np.uint64(int(np.ceil(within * STEPS - _ROUNDING)))
    thermometer = (np.uint64(1) << steps) - np.uint64(1)
    return np.uint64(thermometer | (_FULL ^ thermometer) << _HALF)


@part
def encode(
    accounts: Any, leader: int, structure: float, share: float, z: Floats, bits: Words
) -> None:
    """Writes the code of a window, whose readings since the onset are `z`."""
    features = np.empty(WORDS)
    for pattern in range(KINDS):
        behind = accounts[leader].evidence - accounts[pattern].evidence
        features[pattern] = behind / FAR_BEHIND
    features[MISFIT] = min(structure, share / PLAIN_SHARE) / 2
    features[UNEXPLAINED] = 0.7 * np.sqrt(share) * min(structure, 1.0)
    describe_shape(z, features[_SHAPE_FROM:_SIZE_FROM])
    describe_size(z, features[_SIZE_FROM:])
    for at in range(WORDS):
        bits[at] = _word(features[at])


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
