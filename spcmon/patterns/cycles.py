"""The sine wave, of any period and onset, that best accounts for a window."""

from typing import Any

import numpy as np

from spcmon.compiled import inline, part
from spcmon.patterns.window import (
    ACCOUNT,
    NO_EVIDENCE,
    Window,
    gain_over_noise,
    offer,
    price_of_size,
    sum_onsets,
)
from spcmon.records import Floats

FEWEST_TURNS = 1.15  # less of a wave than this is a trend or a bump
FASTEST = 0.46  # cycles a point; beyond it lies plain alternation
SHORTEST = 7
FINE = 100  # points that are searched at every frequency
_CIRCLE = 256
_COSINE = np.cos(2 * np.pi * np.arange(_CIRCLE) / _CIRCLE).astype(np.float32)


@part
def _strongest_frequency(residual: Floats) -> tuple[float, float, int]:
    """The highest peak in the periodograms of the last few, and ever more, points.

    Returns its power, its frequency and the number of points.
    """
    n, stride = len(residual), _CIRCLE
    while stride > 1 and _CIRCLE // stride < 2.5 * n:
        stride //= 2
    count = _CIRCLE // stride // 2
    power = np.empty(count, np.float32)
    cosine, sine = np.empty(count, np.float32), np.empty(count, np.float32)
    real, imaginary = np.zeros(count, np.float32), np.zeros(count, np.float32)
    for k in range(count):
        cosine[k], sine[k] = _COSINE[k * stride], _COSINE[k * stride - _CIRCLE // 4]
    best, frequency, span, check = -1.0, 0.25, n, SHORTEST
    for points in range(1, n + 1):
        value = np.float32(residual[n - points])
        for k in range(count):
            turned = real[k] * cosine[k] - imaginary[k] * sine[k] + value
            imaginary[k] = real[k] * sine[k] + imaginary[k] * cosine[k]
            real[k] = turned
        if points in (check, n):
            check += 2 + points // 5
            for k in range(count):
                power[k] = real[k] * real[k] + imaginary[k] * imaginary[k]
            to_beat = np.float32(best * points)
            for k in range(
                int(FEWEST_TURNS / points * _CIRCLE / stride) + 1, int(2 * FASTEST * count) + 1
            ):
                if power[k] > to_beat:
                    best, to_beat = power[k] / points, power[k]
                    frequency, span = k * stride / _CIRCLE, points
    return best, frequency, span


@part
def _first_guess(residual: Floats) -> tuple[float, float, int]:
    """Seeks fast waves in the latest points, and slow ones in the means of blocks of all."""
    power, frequency, span = _strongest_frequency(residual[-FINE:])
    if len(residual) > FINE:
        block = -(-len(residual) // FINE)
        sums = np.zeros(len(residual) // block)
        for back in range(len(sums) * block):
            sums[-1 - back // block] += residual[-1 - back]
        slow_power, slow_frequency, slow_span = _strongest_frequency(sums)
        if slow_power / block > power and slow_frequency < 0.25:
            return slow_power / block, slow_frequency / block, slow_span * block
    return power, frequency, span


@inline
def turn_of(frequency: float) -> complex:
    """The factor that moves a wave on by one point."""
    return complex(np.cos(2 * np.pi * frequency), np.sin(2 * np.pi * frequency))


@part
def fit_wave(values: Floats, frequency: float, explained: Floats) -> complex:
    """Fits a wave to the last 1, 2, 3... values by least squares.

    Writes the sum of squares that each fit explains. Returns the fit to all the values as `c`,
    such that the value `k` before the last is the real part of c * exp(2πi * frequency * k).
    """
    turn, phase = turn_of(frequency), 1 + 0j
    cc = ss = cs = vc = vs = a = b = 0.0
    for back in range(len(values)):
        value, c, s = values[len(values) - 1 - back], phase.real, phase.imag
        cc, ss, cs, vc, vs = cc + c * c, ss + s * s, cs + c * s, vc + value * c, vs + value * s
        inverse = 1 / (cc * ss - cs * cs + 1e-9)
        a, b = (vc * ss - vs * cs) * inverse, (vs * cc - vc * cs) * inverse
        explained[back], phase = a * vc + b * vs, phase * turn
    return complex(a, -b)


@part
def _sharpen(values: Floats, frequency: float, step: float, explained: Floats) -> float:
    """Moves a frequency to the top of the parabola through it and its neighbours."""
    last = len(values) - 1
    fit_wave(values, frequency - step, explained)
    below = explained[last]
    fit_wave(values, frequency + step, explained)
    above = explained[last]
    fit_wave(values, frequency, explained)
    bend = min(below + above - 2 * explained[last], -1e-9)
    moved = frequency + step * min(max((below - above) / (2 * bend), -1.5), 1.5)
    return float(min(max(moved, FEWEST_TURNS / len(values)), FASTEST))


@part
def _weigh_onsets(residual: Floats, frequency: float, explained: Floats, cycle: Any) -> None:
    n, squares = len(residual), 0.0
    fit_wave(residual, frequency, explained)
    fewest = max(SHORTEST, int(np.ceil(FEWEST_TURNS / frequency - 1e-6)))
    onsets, count, most = np.empty(n, ACCOUNT), 0, 0.0
    for points in range(fewest, n + 1):
        most = max(most, explained[points - 1])
    for points in range(1, n + 1):
        squares, gained = squares + residual[n - points] ** 2, max(explained[points - 1], 1e-9)
        variance = max((squares - gained) / points, 1.0)
        if points >= fewest and gained > most - 20 * variance:
            evidence = gain_over_noise(squares, squares - gained, points)
            evidence -= price_of_size(np.sqrt(2 * gained / points), variance, points / 2, 1.0)
            # The phase and the frequency are fitted too, the latter to within 1 / points.
            evidence -= np.log(max(gained / variance, 1) * points * frequency * 6)
            count = offer(onsets, count, n - points, evidence, gained)
    cycle.evidence = NO_EVIDENCE
    sum_onsets(cycle, onsets[:count])


@part
def fit_cycle(window: Window, ceiling: float, cycle: Any) -> None:
    """`ceiling` is the best evidence for another shape. A wave far below it gets no closer fit."""
    residual, n = window.residual, len(window.residual)
    if n < SHORTEST:
        return
    explained, cycle.onset = np.empty(n), 0
    power, frequency, span = _first_guess(residual)
    if power < 0.4 * ceiling - 16:
        return
    for attempt in range(2 + (n > FINE)):
        frequency = _sharpen(
            residual[n - span :], frequency, (0.08 if attempt else 0.2) / span, explained
        )
        _weigh_onsets(residual, frequency, explained, cycle)
        span = n - cycle.onset
        if cycle.evidence < 0.7 * ceiling - 16:
            break
    cycle.detail = 1 / frequency
    cycle.size = abs(fit_wave(window.z[n - span :], frequency, explained))
