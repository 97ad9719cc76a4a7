"""Presents many inputs to a network, in one compiled call."""

from typing import NamedTuple

import numpy as np

from spcmon.art.bits import Words
from spcmon.art.search import NO_CATEGORY, RESET, commit, learn, norm, search
from spcmon.compiled import kernel
from spcmon.records import Flags, Floats, Ints

NO_CLASS = -1


class Memory(NamedTuple):
    """What has been learned, a row a category. Rows past those in use are room to grow."""

    templates: Words
    sizes: Ints
    classes: Ints
    frozen: Flags

    @classmethod
    def blank(cls, room: int, words: int) -> "Memory":
        return cls(
            np.zeros((room, words), dtype=np.uint64, order="F"),
            np.zeros(room, dtype=np.int64),
            np.zeros(room, dtype=np.int64),
            np.zeros(room, dtype=np.bool_),
        )

    def with_room(self, room: int, count: int) -> "Memory":
        """A copy of the first `count` categories."""
        copy = self.blank(room, self.templates.shape[1])
        for new, old in zip(copy, self, strict=True):
            new[:count] = old[:count]
        return copy


class Dials(NamedTuple):
    """The settings of a network."""

    width: int  # bits in an input, without the padding of its fields
    field_ends: Ints
    vigilance: Floats  # for each field
    rules: Ints
    gain: float


@kernel
def _for_each_category(vigilance: Floats, room: int) -> Floats:
    table = np.empty((len(vigilance), room))
    for field in range(len(vigilance)):
        table[field] = vigilance[field]
    return table.T


@kernel
def _lowest(matches: Floats, category: int) -> float:
    """With several fields, a category's match is that of its worst."""
    lowest = 1.0
    for field in range(matches.shape[1]):
        lowest = min(lowest, matches[category, field])
    return lowest


@kernel
def _track(wanted: int, classes: Ints, matches: Floats, choices: Floats) -> int:
    """Match tracking: each winner of another class raises vigilance just above its own match."""
    raised = -1.0
    while choices.max() != RESET:
        winner = int(choices.argmax())
        match = _lowest(matches, winner)
        if match > raised and classes[winner] == wanted:
            return winner
        raised, choices[winner] = max(raised, match), RESET
    return NO_CATEGORY


@kernel
def _copy_of(bits: Words, wanted: int, templates: Words, classes: Ints) -> int:
    for category in range(len(classes)):
        if classes[category] == wanted:
            differences = 0
            for word in range(len(bits)):
                differences += bits[word] != templates[category, word]
            if differences == 0:
                return category
    return NO_CATEGORY


@kernel
def train(
    rows: Words, wanted: Ints, labels: Ints, memory: Memory, count: int, dials: Dials, cap: int
) -> tuple[int, int, bool]:
    """Learns from rows of the classes `wanted`, and writes each one's category to `labels`.

    Stops early at a row that needs more room than the memory has. Returns the rows done, the
    categories in use, and whether any template changed.
    """
    templates, sizes, classes, frozen = memory
    width, field_ends, by_field, rules, gain = dials
    room = len(sizes)
    vigilance = _for_each_category(by_field, room)
    matches, choices, everyone = np.empty_like(vigilance), np.empty(room), np.ones(room, np.bool_)
    changed = False
    for row in range(len(rows)):
        bits, labels[row] = rows[row], NO_CATEGORY
        ones = norm(bits)
        if ones == 0:
            continue
        winner = search(
            bits, templates, sizes, field_ends, vigilance, everyone[:count], gain, matches, choices
        )
        if winner != NO_CATEGORY and wanted[row] not in (NO_CLASS, classes[winner]):
            winner = _track(wanted[row], classes, matches, choices[:count])
            if winner == NO_CATEGORY:
                # An example that another class shadows would found a copy of itself on every pass.
                labels[row] = _copy_of(bits, wanted[row], templates, classes[:count])
                if labels[row] != NO_CATEGORY:
                    continue
        choice_of_unused = ones / (1 + width)
        if count < cap and (winner == NO_CATEGORY or choices[winner] < choice_of_unused):
            if count == room:
                return row, count, changed
            commit(bits, templates, sizes, count)
            classes[count] = wanted[row]
            winner, count, changed = count, count + 1, True
        elif winner != NO_CATEGORY:
            changed |= learn(bits, templates, sizes, field_ends, rules, frozen, winner)
        labels[row] = winner
    return len(rows), count, changed


@kernel
def recall(rows: Words, memory: Memory, count: int, dials: Dials) -> Ints:
    """Each row's category, without learning."""
    templates, sizes, _, _ = memory
    _, field_ends, by_field, _, gain = dials
    vigilance = _for_each_category(by_field, count)
    matches, choices, everyone = np.empty_like(vigilance), np.empty(count), np.ones(count, np.bool_)
    labels = np.full(len(rows), NO_CATEGORY)
    for row in range(len(rows)):
        bits = rows[row]
        if norm(bits):
            labels[row] = search(
                bits, templates, sizes, field_ends, vigilance, everyone, gain, matches, choices
            )
    return labels


@kernel
def solve(bits: Words, memory: Memory, count: int, dials: Dials) -> tuple[Floats, Floats]:
    """Each category's choice for one input, or RESET, and its match."""
    templates, sizes, _, _ = memory
    _, field_ends, by_field, _, gain = dials
    vigilance = _for_each_category(by_field, count)
    matches, choices = np.empty_like(vigilance), np.empty(count)
    eligible = np.full(count, norm(bits) > 0)
    search(bits, templates, sizes, field_ends, vigilance, eligible, gain, matches, choices)
    return choices, matches
