"""The cumulative sums and resonators that find small faults on a steady channel.

All of them read `u`, the conditioned point, which is standard normal while the process is in
control. They are windows of every length at a constant cost a point:

- A *sum* is Page's cumulative sum of the log-likelihood ratio of one fault. Its window begins
  where that fault most likely began.
- A *tone* is a resonator at one period. Its window fades over `memory` points.

A statistic's evidence is its value less its `handicap`, on a scale where reaching `e` by chance
takes about exp(e) points for the whole set together. The handicaps share out the budget: a higher
one gives that statistic less of it. The greatest evidence is one feature of a window's code.
"""

from math import log
from typing import Any, NamedTuple

import numpy as np

from spcmon.compiled import fused, inline, part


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
STATISTICS = DISTANCE + 1
HANDICAP = _column([*_sum_handicap, *_tone_handicap, 0])
PACE = _column([*(9 / GAIN), *_memory, 1])  # points that a fault takes to show in it again


@fused
def advance(track: Any, u: float, sign: float) -> float:
    """Takes the next conditioned point into every window. `sign` alternates.

    Returns the greatest evidence of any statistic.
    """
    plain, alternating = np.float32(u), np.float32(u * sign)
    square, absolute, zero = plain * plain, abs(plain), np.float32(0)
    of_tones = _rank(_evidence(track, DISTANCE, track.distance))
    of_sums = _rank(zero)
    for k in range(TONES):
        real = plain + track.real[k] * TURN_REAL[k] - track.imaginary[k] * TURN_IMAGINARY[k]
        imaginary = track.real[k] * TURN_IMAGINARY[k] + track.imaginary[k] * TURN_REAL[k]
        track.real[k], track.imaginary[k] = real, imaginary
        of_tones = max(of_tones, _rank(_evidence(track, SUMS + k, power(track, k))))
    for k in range(SUMS):
        total = track.sums[k] - track.cost[k] + PLAIN[k] * plain + ALTERNATING[k] * alternating
        total = total + ABSOLUTE[k] * absolute + SQUARE[k] * square
        track.sums[k] = total = total if total > zero else zero
        of_sums = max(of_sums, _rank(_evidence(track, k, total)))
    return float(np.int32(max(of_sums, of_tones)).view(np.float32))


@inline
def _rank(evidence: Any) -> Any:
    """A positive float's bits sort as it does, and integers are compared several at a time."""
    return np.float32(evidence).view(np.int32)


@fused
def _evidence(track: Any, statistic: int, value: Any) -> Any:
    return value * track.scale[statistic] - HANDICAP[statistic]


@fused
def power(track: Any, tone: int) -> Any:
    return track.real[tone] * track.real[tone] + track.imaginary[tone] * track.imaginary[tone]


@part
def strongest(track: Any) -> tuple[int, float]:
    """The statistic with the most evidence, and that evidence."""
    best, most = 0, -np.inf
    for k in range(STATISTICS):
        if k < DISTANCE:
            value = track.sums[k] if k < SUMS else power(track, k - SUMS)
        else:
            value = track.distance
        if _evidence(track, k, value) > most:
            best, most = k, _evidence(track, k, value)
    return best, most


@inline
def forget(track: Any) -> None:
    """Empties every window."""
    for k in range(SUMS):
        track.sums[k] = 0
    for k in range(TONES):
        track.real[k] = track.imaginary[k] = 0
