"""The built-in categories: one frozen union template a pattern, over evidence and misfit.

`python -m spcmon.patterns.training` rebuilds them.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from spcmon.art.bits import Words
from spcmon.art.search import NO_CATEGORY, norm, search, take_best
from spcmon.compiled import kernel, part
from spcmon.patterns import encoding
from spcmon.patterns.causes import KINDS, PATTERNS
from spcmon.records import Floats, Ints

FILE = Path(__file__).with_name("built_in.json")
_ALL_FIELD_ENDS = encoding.FIELD_ENDS
FIELD_ENDS = encoding.FIELD_ENDS[:2]
WORDS = int(FIELD_ENDS[-1])

# A pattern resonates while it is within three nats (six steps) of the leader's evidence, and
# its misfit is within five steps of what its own examples showed.
VIGILANCE = np.tile([1 - 6.5 / (KINDS * encoding.STEPS), 1 - 5.5 / encoding.STEPS], (KINDS, 1))
# So that no pattern resonates beyond a plain misfit, and each does wherever no site category can.
MISFIT_RANGE = (encoding.SOME_MISFIT - 1 - 5, encoding.PLAIN_MISFIT - 5)
YOUNG = 8  # readings into an episode, before which a second name means little
GAIN = 1e6  # so large that the best match is tried first, whatever the templates' sizes

Naming: TypeAlias = tuple[int, int, float]
_RESULT = np.dtype([("winner", "i8"), ("second", "i8"), ("match", "f8")])


class Network(NamedTuple):
    """The templates that change only by command, as the compiled loop searches them."""

    templates: Words
    sizes: Ints
    vigilance: Floats
    from_age: Ints
    has_harmless: bool


@part
def is_named(network: Network, bits: Words, age: int) -> bool:
    """Whether a code resonates with a category that the site has named."""
    count = len(network.sizes)
    matches, choices = np.empty((count, len(encoding.FIELD_ENDS))), np.empty(count)
    winner = search(
        bits, network.templates, network.sizes, _ALL_FIELD_ENDS.copy(), network.vigilance,
        network.from_age <= age, 2.0, matches, choices,
    )  # fmt: skip
    return winner != NO_CATEGORY


@cache
def templates() -> Words:
    boxes = json.loads(FILE.read_text("utf-8"))
    spans = np.array([[boxes[name][f] for f in encoding.FEATURES[:WORDS]] for name in PATTERNS])
    return encoding.union_box(spans[..., 0], spans[..., 1])


@cache
def template_bytes() -> list[bytes]:
    return [template.tobytes() for template in templates()]


@kernel
def _search_all(looks: Any, templates: Words, ends: Ints, vigilance: Floats, namings: Any) -> None:
    eligible, sizes = np.ones(KINDS, np.bool_), np.empty(KINDS, np.int64)
    for pattern in range(KINDS):
        sizes[pattern] = norm(templates[pattern])
    matches, choices = np.empty((KINDS, len(ends))), np.empty(KINDS)
    for at in range(len(looks)):
        look, naming = looks[at], namings[at]
        if look.ends:
            continue
        bits = look.bits[:]  # a plain array, so that a site's categories share the compiled search
        search(bits, templates, sizes, ends, vigilance, eligible, GAIN, matches, choices)
        naming.winner = take_best(choices)
        naming.second = take_best(choices) if look.span >= YOUNG else NO_CATEGORY
        if naming.winner != NO_CATEGORY:
            naming.match = min(matches[naming.winner, 0], matches[naming.winner, 1])


def name(looks: Any) -> Any:
    """A _RESULT for each look: the first and second pattern that resonate, or NO_CATEGORY."""
    namings = np.zeros(len(looks), _RESULT)
    _search_all(looks, templates(), FIELD_ENDS, VIGILANCE, namings)
    return namings
