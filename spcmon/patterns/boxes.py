"""Between a site template's two forms: the box in a model file, and the bits that ART1 searches."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from spcmon.art.bits import Words
from spcmon.patterns import code
from spcmon.patterns.model import Template
from spcmon.patterns.shape import REPETITION

FIELD_STEPS = np.diff(code.FIELD_ENDS, prepend=0) * code.STEPS
_REPETITION = code.SHAPE_FIELD.start + 1 + REPETITION
_REPEATS = 0.4 * code.STEPS


def ends(box: Mapping[str, tuple[int, int]]) -> tuple[Any, Any]:
    """Each feature's lowest and highest step."""
    low, high = np.array([box.get(f, (0, code.STEPS)) for f in code.FEATURES]).T
    return low, high


@lru_cache(maxsize=4096)
def _bits_of(box: tuple[tuple[str, tuple[int, int]], ...]) -> bytes:
    return code.intersection_box(*ends(dict(box))).tobytes()


def bits_of(template: Template) -> Words:
    return np.frombuffer(_bits_of(tuple(template.box.items())), np.uint64).copy()


def box_of(bits: Words) -> dict[str, tuple[int, int]]:
    """The box that an intersection of codes spans."""
    low = code.levels(bits).tolist()
    high = (code.STEPS - code.levels(bits >> np.uint64(code.STEPS))).tolist()
    spans = zip(code.FEATURES, zip(low, high, strict=True), strict=True)
    return {feature: span for feature, span in spans if span != (0, code.STEPS)}


def widths(bits: Words) -> Any:
    """The steps that a box spans in each field, summed over the field's features."""
    ones = np.add.reduceat(np.bitwise_count(bits).astype(np.int64), [0, *code.FIELD_ENDS[:-1]], -1)
    return FIELD_STEPS - ones


def vigilance_for(widest: Sequence[float]) -> tuple[float, float, float, float]:
    """The vigilance that lets a box, with an input added, span so many steps in each field."""
    shares = np.clip(1 - (np.floor(widest) + 0.5) / FIELD_STEPS, 0, 1).round(4)
    evidence, misfit, shape, size = shares.tolist()
    return evidence, misfit, shape, size


def repeats(bits: Words) -> bool:
    """Whether a code, or the middle of a box, shows a shape that comes again and again."""
    low, high = box_of(bits).get(code.FEATURES[_REPETITION], (0, 0))
    return (low + high) / 2 >= _REPEATS
