"""The running statistics of a channel, and the thermometer bits that they light.

All of them read `u`, the conditioned point, which is standard normal while the process is in
control. They are windows of every length at a constant cost a point:

- A *sum* is Page's cumulative sum of the log-likelihood ratio of one fault. Its window begins
  where that fault most likely began.
- A *tone* is a resonator at one period. Its window fades over `memory` points.

A statistic's evidence is its value less its `handicap`, on a scale where reaching `e` by chance
takes about exp(e) points for the whole set together. The handicaps share out the budget: a higher
one gives that statistic less of it. Each whole unit of evidence lights one more bit.
"""

from math import log
from typing import Any, NamedTuple

import numpy as np

from spcmon.compiled import inline


class Sum(NamedTuple):
    """A log-likelihood ratio as weights on u, u², |u| and u with alternating sign, less `cost`."""

    handicap: float
    cost: float
    gain: float  # the mean increment under its own fault, which says how soon it lights
    plain: float = 0.0
    square: float = 0.0
    absolute: float = 0.0
    alternating: float = 0.0


def _level(shift: float, handicap: float) -> Sum:
    return Sum(handicap, shift**2 / 2, shift**2 / 2, plain=shift)


def _alternation(swing: float, handicap: float) -> Sum:
    return Sum(handicap, swing**2 / 2, swing**2 / 2, alternating=swing)


def _spread(sd: float, handicap: float) -> Sum:
    return Sum(handicap, log(sd), (sd**2 - 1) / 2 - log(sd), square=(1 - sd**-2) / 2)


def _two_levels(offset: float, sd: float, handicap: float) -> Sum:
    gain = (offset**2 + sd**2 - 1) / 2 - log(2 * sd)
    cost = log(2 * sd) + (offset / sd) ** 2 / 2
    return Sum(handicap, cost, gain, square=(1 - sd**-2) / 2, absolute=offset / sd**2)


_SUMS = [
    *(
        _level(side * shift, handicap)
        for shift, handicap in ((0.55, 0.4), (1.0, 0.2), (1.6, 0.6), (2.6, 1.6))
        for side in (1, -1)
    ),
    *(
        _alternation(side * swing, handicap)
        for swing, handicap in ((0.6, 3.2), (1.1, 1.6), (2.0, 1.7))
        for side in (1, -1)
    ),
    *(_spread(*wide) for wide in ((1.4, 0.0), (1.7, -0.2), (2.2, 0.0), (3.5, 0.1))),
    *(_spread(*narrow) for narrow in ((0.65, 1.9), (0.45, 0.6), (0.25, 1.8))),
    *(_two_levels(*mixture) for mixture in ((1.1, 0.45, 3.0), (1.5, 0.55, 0.9), (2.1, 0.6, 1.2))),
]

# Memory in points, frequencies in cycles a point, handicap.
_TONES = [
    (7.0, np.linspace(0.04, 0.46, 15), 5.5),
    (18.0, np.linspace(0.02, 0.2, 16), 3.2),
    (16.0, np.linspace(0.213, 0.48, 21), 5.4),
    (55.0, np.linspace(0.005, 0.049, 12), 5.2),
]


def _column(values: Any) -> Any:
    return np.array(values, np.float32)


_sum_handicap, COST, GAIN, PLAIN, SQUARE, ABSOLUTE, ALTERNATING = map(
    _column, zip(*_SUMS, strict=True)
)
_memory, _frequency, _tone_handicap = np.array(
    [(memory, f, handicap) for memory, frequencies, handicap in _TONES for f in frequencies]
).T
_turn = (1 - 1 / _memory) * np.exp(2j * np.pi * _frequency)
TURN_REAL, TURN_IMAGINARY = _column(_turn.real), _column(_turn.imag)
MEMORY = _column(_memory)
TONE_SCALE = _column(1 - np.abs(_turn) ** 2)  # makes the mean power of white noise 1
TONE_OFFSET = _column(np.sqrt(TONE_SCALE) / np.abs(1 - _turn))  # its answer to a constant

SUMS, TONES = len(_SUMS), len(_turn)
DISTANCE = SUMS + TONES  # from the centre, before conditioning
RUN = DISTANCE + 1  # of equal values
STATISTICS = RUN + 1
HANDICAP = _column([*_sum_handicap, *_tone_handicap, 0, 0])
PACE = _column([*(9 / GAIN), *_memory, 1, 1])  # points that a fault takes to light it again

STEPS = 31
# Row n has the first n bits of every thermometer. It is the union of all that a process lights
# while its evidence stays below n + 1, and so the template of "normal" at that cut.
TEMPLATES = np.repeat((1 << np.arange(STEPS + 1, dtype=np.uint32)[:, None]) - 1, STATISTICS, 1)


@inline
def advance(track: Any, u: float, sign: float, values: Any) -> None:
    """Takes the next conditioned point into every window. `sign` alternates.

    Writes each sum and each tone's power to `values`.
    """
    plain, alternating = np.float32(u), np.float32(u * sign)
    square, absolute, zero = plain * plain, abs(plain), np.float32(0)
    for k in range(SUMS):
        step = PLAIN[k] * plain + SQUARE[k] * square + ABSOLUTE[k] * absolute
        total = track.sums[k] + (step + ALTERNATING[k] * alternating - track.cost[k])
        track.sums[k] = values[k] = total if total > zero else zero
    for k in range(TONES):
        real = track.real[k] * TURN_REAL[k] - track.imaginary[k] * TURN_IMAGINARY[k] + plain
        imaginary = track.real[k] * TURN_IMAGINARY[k] + track.imaginary[k] * TURN_REAL[k]
        track.real[k], track.imaginary[k] = real, imaginary
        values[SUMS + k] = real * real + imaginary * imaginary


@inline
def evidence(track: Any, values: Any, statistic: int) -> Any:
    return values[statistic] * track.scale[statistic] - HANDICAP[statistic]


@inline
def strongest(track: Any, values: Any) -> int:
    best = 0
    for k in range(STATISTICS):
        if evidence(track, values, k) > evidence(track, values, best):
            best = k
    return best


@inline
def resonates(track: Any, values: Any, cut: int) -> bool:
    """ART1's vigilance test of the window's bits against the normal template at a cut.

    The vigilance is 1, so |I & T| / |I| passes only if the template lacks no lit bit. The bits
    are a thermometer word for each statistic, and are matched as they are made.
    """
    head_start, unmatched = track.head_start, np.uint32(0)
    for k in range(STATISTICS):
        steps = np.int32(evidence(track, values, k) + head_start)
        bits = (1 << (min(max(steps, np.int32(0)), np.int32(STEPS)) & STEPS)) - 1
        unmatched = np.uint32(unmatched | bits & ~TEMPLATES[cut, k])
    return bool(unmatched == 0)


@inline
def forget(track: Any) -> None:
    """Empties every window."""
    for k in range(SUMS):
        track.sums[k] = 0
    for k in range(TONES):
        track.real[k] = track.imaginary[k] = 0
