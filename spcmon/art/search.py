"""The search and the learning of ART1, as kernels that other kernels can call.

After Carpenter and Grossberg (1987), with fast learning, so that templates are all the state.
For an input I and a template T, where |x| counts ones:

    choice = L |I & T| / (L - 1 + |T|)        match = |I & T| / |I|

The network tries categories by falling choice and resets each whose match is below vigilance.
That ends at the best choice among those that pass, which one sweep finds without sorting.

An input is one or more fields of whole words; `field_ends` gives the word after each. Choice is
taken over the whole input, and match field by field. Nothing here checks shapes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spcmon.art.bits import Words, popcount
from spcmon.compiled import inline
from spcmon.records import Flags, Floats, Ints

NO_CATEGORY = -1
RESET = -1.0  # in place of the choice of a category that does not resonate

# Learning rules.
NONE, INTERSECTION, UNION = 0, 1, 2


@inline
def norm(bits: NDArray[np.unsignedinteger[Any]]) -> int:
    """The number of ones."""
    ones = 0
    for word in range(len(bits)):
        ones += popcount(bits[word])
    return ones


@inline
def _word(bits: Words, word: int, end: int) -> tuple[int, np.uint64]:
    """A word's index and bits. Past the field's end, an index that is safe to read and no bits."""
    return (word, bits[word]) if word < end else (end - 1, np.uint64(0))


@inline
def _count_shared(
    bits: Words, templates: Words, start: int, end: int, shared: Floats, field: int, count: int
) -> int:
    """Counts the ones that each template shares with a field of the input, and returns its norm.

    Categories are the inner loop, so that the compiler takes several at a time, and each sweep
    over them covers four words.
    """
    ones = 0
    for word in range(start, end, 4):
        a, bits_a = _word(bits, word, end)
        b, bits_b = _word(bits, word + 1, end)
        c, bits_c = _word(bits, word + 2, end)
        d, bits_d = _word(bits, word + 3, end)
        ones += popcount(bits_a) + popcount(bits_b) + popcount(bits_c) + popcount(bits_d)
        for category in range(count):
            more = np.int32(  # Narrow integers turn into floats several at a time.
                popcount(bits_a & templates[category, a])
                + popcount(bits_b & templates[category, b])
                + popcount(bits_c & templates[category, c])
                + popcount(bits_d & templates[category, d])
            )
            shared[category, field] = more + (shared[category, field] if word > start else 0.0)
    return ones


@inline
def search(
    bits: Words,
    templates: Words,
    sizes: Ints,
    field_ends: Ints,
    vigilance: Floats,
    eligible: Flags,
    gain: float,
    matches: Floats,
    choices: Floats,
) -> int:
    """The category that resonates with `bits`, or NO_CATEGORY. Ties go to the lowest index.

    The first `len(eligible)` categories are searched, so the other arrays may have spare rows.
    `templates` is (categories, words) and is read fastest in Fortran order; `sizes` holds their
    norms. `vigilance` is (categories, fields), and 0 lets a field pass whatever it holds. `gain`
    is L. The search fills `matches` (categories, fields) and `choices`, with RESET for each
    category that is ineligible or fails vigilance.
    """
    count = len(eligible)
    start, first, last = 0, 0, -1
    for field in range(len(field_ends)):
        end = field_ends[field]
        ones = _count_shared(bits, templates, start, end, matches, field, count)
        first, last = count, -1  # of the categories that pass every field so far
        for category in range(count):
            shared = matches[category, field]
            share = shared / ones if ones else 1.0
            matches[category, field] = share
            so_far = choices[category] if field else 0.0
            passes = eligible[category] & (so_far != RESET) & (share >= vigilance[category, field])
            choices[category] = so_far + shared if passes else RESET
            first = min(first, category if passes else count)
            last = max(last, category if passes else -1)
        start = end

    winner, best = NO_CATEGORY, RESET
    for category in range(first, last + 1):
        if choices[category] != RESET:
            choices[category] = gain * choices[category] / (gain - 1 + sizes[category])
            if choices[category] > best:
                winner, best = category, choices[category]
    return winner


@inline
def take_best(choices: Floats) -> int:
    """Resets the best category that still resonates and returns it, or NO_CATEGORY.

    Called again and again on a search's choices, it gives all solutions, the winner first.
    """
    winner, best = NO_CATEGORY, RESET
    for category in range(len(choices)):
        if choices[category] > best:
            winner, best = category, choices[category]
    if winner != NO_CATEGORY:
        choices[winner] = RESET
    return winner


@inline
def commit(bits: Words, templates: Words, sizes: Ints, category: int) -> None:
    """Makes the input the template of an unused category."""
    for word in range(len(bits)):
        templates[category, word] = bits[word]
    sizes[category] = norm(bits)


@inline
def learn(
    bits: Words,
    templates: Words,
    sizes: Ints,
    field_ends: Ints,
    rules: Ints,
    frozen: Flags,
    category: int,
) -> bool:
    """Adapts a category to the input by each field's rule. Tells whether its template changed."""
    if frozen[category]:
        return False
    start = size = 0
    changed = False
    for field, end in enumerate(field_ends):
        for word in range(start, end):
            before = templates[category, word]
            if rules[field] == INTERSECTION:
                templates[category, word] = before & bits[word]
            elif rules[field] == UNION:
                templates[category, word] = before | bits[word]
            changed |= templates[category, word] != before
            size += popcount(templates[category, word])
        start = end
    sizes[category] = size
    return changed
