"""How strongly a window speaks for each built-in pattern, over all the points where it may begin.

Shapes are fitted to the residuals with the filter applied to the shape as well, so a step on an
autocorrelated signal is still a step.
"""

from typing import Any, NamedTuple

import numpy as np

from spcmon.compiled import inline, part, unsigned
from spcmon.patterns import gauge, noise
from spcmon.patterns.causes import (
    CYCLE,
    INSTABILITY,
    KINDS,
    MIXTURE,
    SHIFT_DOWN,
    SHIFT_UP,
    SPIKE,
    STRATIFICATION,
    STUCK,
    SYSTEMATIC,
    TREND_DOWN,
    TREND_UP,
)
from spcmon.patterns.encoded_window import PATTERN_FIT
from spcmon.patterns.tracks import MAX_ORDER, RECENT, Track
from spcmon.records import Floats

NO_EVIDENCE = -1e30
FAR_BEHIND = 16  # the leader: the code tells no greater lack of evidence from this
NEGLIGIBLE = 6  # an onset with this much less evidence than the best adds none
LOGS = np.log(np.maximum(np.arange(RECENT + 1), 1))


class Window(NamedTuple):
    """A channel's latest readings."""

    z: Floats  # in baseline standard deviations from the centre
    residual: Floats  # after the filter, in units of the noise
    step: Floats  # the residuals that a lasting step of 1 in z would leave
    noise: float  # in baseline standard deviations


@inline
def offer(onsets: Any, count: int, onset: int, evidence: float, size: float) -> int:
    """Adds to the `count` ACCOUNTs of a pattern from single onsets, and returns their number."""
    entry = onsets[unsigned(count)]
    entry.onset, entry.evidence, entry.size = onset, evidence, size
    return count + 1


@part
def sum_onsets(account: Any, onsets: Any) -> None:
    """Fills in an account from those of single onsets, latest first, unless it has a better."""
    best, most, total = 0, NO_EVIDENCE, 0.0
    for at in range(len(onsets)):
        if onsets[at].evidence >= most:
            best, most = at, onsets[at].evidence
    if most > account.evidence:
        for each in onsets:
            if each.evidence > most - NEGLIGIBLE:
                total += np.exp(each.evidence - most)
        account.evidence = most + np.log(total)
        account.onset, account.size = onsets[best].onset, onsets[best].size


@inline
def gain_over_noise(squares: float, left: float, points: int) -> float:
    """The log-likelihood gained by a fit that brings a sum of `squares` down to `left`.

    The noise may have grown too, which costs a parameter but keeps the name of a large fault
    from depending on how exactly it fits.
    """
    variance, unchanged = left / points, (squares - left) / 2
    if points < 3 or variance < 1 or points * (variance - 1) ** 2 < 9:
        return unchanged
    changed = (squares - points * (1 + np.log(variance)) - LOGS[points]) / 2 - 2
    return float(max(unchanged, changed))


@inline
def price_of_size(size: float, variance: float, energy: float, smallest: float) -> float:
    """The Occam factor of a fitted size, under a prior flat in its log from `smallest` up.

    `variance` is that of the noise around the shape, and `energy` the shape's sum of squares.
    """
    relative = max(size**2 / variance, 1 / energy)
    too_small = max(smallest / np.sqrt(relative) - 1, 0.0)
    return float(np.log(relative * energy) / 2 + 0.8 + min(2 * too_small**2, 4.0))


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
    onsets, count, most = np.empty(n, PATTERN_FIT), 0, 0.0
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


WIDEST_SPIKE = 3
TREND_PRICE = 0.9  # a ramp fits from many more onsets than a step, and is no likelier for that
OLD_TREND_PRICE = 14.0  # of its level and its slope


@part
def _fit_shape(
    window: Window,
    shape: Floats,
    products: Floats,
    smallest: float,
    up: Any,
    down: Any,
) -> None:
    """Weighs a shape of any size at every onset.

    `shape` is what it leaves in the residuals, and `products` their inner product at each onset.
    """
    n, squares, energy, most = len(shape), 0.0, 0.0, 0.0
    energies, gains = np.empty(n), np.empty(n)
    for age in range(n):
        energies[age] = energy = energy + shape[age] ** 2
        gains[age] = products[unsigned(n - 1 - age)] ** 2 / energy
        most = max(most, gains[age])
    rising, falling, ups, downs = np.empty(n, PATTERN_FIT), np.empty(n, PATTERN_FIT), 0, 0
    for age in range(n):
        onset, points, explained = n - 1 - age, age + 1, gains[age]
        squares += window.residual[unsigned(onset)] ** 2
        left = max(squares - explained, points)
        # It must explain two variances of the noise, and come within twenty of the best onset.
        if min(explained * points - 2 * left, 20 * left - (most - explained) * points) > 0:
            size = products[onset] / energies[age]
            evidence = gain_over_noise(squares, squares - explained, points)
            evidence -= price_of_size(size, left / points, energies[age], smallest)
            if size > 0:
                ups = offer(rising, ups, onset, evidence, size)
            else:
                downs = offer(falling, downs, onset, evidence, size)
    sum_onsets(down, falling[:downs])
    sum_onsets(up, rising[:ups])


@part
def _fit_shapes(window: Window, order: int, accounts: Any) -> None:
    """Weighs a step, a ramp and an alternation. Each is a running sum of single impulses."""
    n = len(window.z)
    room = np.zeros((6, n))
    ramp, swing = room[0], room[1]
    impulses, steps, ramps, swings = room[2], room[3], room[4], room[5]  # inner products
    before = risen = swung = 0.0
    for age in range(n):
        impulse, before = window.step[age] - before, window.step[age]
        risen, swung = risen + before, impulse - swung
        ramp[age], swing[age] = risen, swung
        for onset in range(n - age if age <= order else 0):
            impulses[onset] += impulse * window.residual[unsigned(onset + age)]
    stepped = risen = swung = 0.0
    for points in range(1, n + 1):
        onset = unsigned(n - points)
        stepped, swung = impulses[onset] + stepped, impulses[onset] - swung
        risen += stepped
        steps[onset], ramps[onset], swings[onset] = stepped, risen, swung
    _fit_shape(window, window.step, steps, 1.0, accounts[SHIFT_UP], accounts[SHIFT_DOWN])
    _fit_shape(window, ramp, ramps, 0.045, accounts[TREND_UP], accounts[TREND_DOWN])
    _fit_shape(window, swing, swings, 0.8, accounts[SYSTEMATIC], accounts[SYSTEMATIC])
    for pattern in (TREND_UP, TREND_DOWN):
        trend = accounts[pattern]
        trend.evidence -= TREND_PRICE
        trend.size, trend.detail = trend.size * (n - trend.onset), trend.size


@part
def _fit_old_step(window: Window, turn: float, up: Any, down: Any) -> None:
    """Weighs a shift that began before the window, so that the filter shows nothing of its start.

    With a `turn` of -1, it is an alternation.
    """
    n, sign, level, size = len(window.z), 1.0, 0.0, 0.0
    for at in range(n):
        level, size = level + sign * window.residual[at] / n, size + sign * window.z[at] / n
        sign *= turn
    squares = noise.dot(window.residual, window.residual)
    left = squares - n * level**2
    evidence = gain_over_noise(squares, left, n)
    evidence -= price_of_size(level, max(left / n, 1.0), float(n), 0.0)
    account = up if size > 0 else down
    if evidence > account.evidence:
        account.evidence, account.onset, account.size = evidence, 0, size


@part
def _fit_old_trend(window: Window, age: int, accounts: Any) -> None:
    """Weighs a trend that began before the window, and still leads away from the centre.

    Its slope must account for much of its level in `age` points, or it is a shift that wanders.
    """
    n, squares = len(window.z), noise.dot(window.residual, window.residual)
    level, slope = noise.line(window.residual)
    left = squares - n * level**2 - slope**2 * n * (n * n - 1) / 12
    evidence = gain_over_noise(squares, left, n) - OLD_TREND_PRICE
    level, slope = noise.line(window.z)
    trend = accounts[TREND_UP if slope > 0 else TREND_DOWN]
    if 0 < level / slope < 4 * age and evidence > trend.evidence:
        trend.evidence, trend.onset = evidence, 0
        trend.size, trend.detail = level + slope * n / 2, slope


@part
def _fit_spreads(window: Window, floor: float, wider: Any, narrower: Any, mixed: Any) -> None:
    """Weighs more spread, less spread, and two levels either side of the centre.

    An onset whose evidence is surely below `floor` is passed over, which saves its logarithm.
    """
    n, log_noise = len(window.z), np.log(window.noise)
    wide, narrow, split = (
        np.empty(n, PATTERN_FIT),
        np.empty(n, PATTERN_FIT),
        np.empty(n, PATTERN_FIT),
    )
    wides = narrows = splits = 0
    squares = z_squares = distance = 0.0
    known, log_known = 1.0, 0.0  # log(variance) is at least log(known) + 1 - known / variance
    for points in range(1, n + 1):
        onset = n - points
        squares += window.residual[unsigned(onset)] ** 2
        seen = squares / points
        variance = max(seen, 2.0) if seen > 1 else min(max(seen, 0.003), 0.5)
        most = squares - (squares - points * known) / variance - points * (log_known + 1)
        if most > 2 * floor:
            if variance != known:
                known, log_known = variance, np.log(variance)
            evidence = (squares - squares / variance - points * log_known - LOGS[points]) / 2
            if seen > 1:
                wides = offer(wide, wides, onset, evidence, np.sqrt(seen))
            else:
                narrows = offer(narrow, narrows, onset, evidence, np.sqrt(seen))

        z = window.z[unsigned(onset)]
        z_squares, distance = z_squares + z**2, distance + abs(z)
        offset = distance / points
        left = max(z_squares - distance * offset, 0.0)
        variance = max((left + 1.5) / (points + 3), 0.27)  # or one quiet level would do
        if points >= 4 and offset**2 > 3 * variance:
            evidence = (squares - left / variance - points * np.log(4 * variance)) / 2
            evidence += points * log_noise - LOGS[points] - 1
            splits = offer(split, splits, onset, evidence, offset)
    sum_onsets(narrower, narrow[:narrows])
    sum_onsets(wider, wide[:wides])
    sum_onsets(mixed, split[:splits])


@part
def _fit_spike(window: Window, order: int, spike: Any) -> None:
    """Weighs a few wild readings around the largest residual, with all else normal."""
    residual, step, n = window.residual, window.step, len(window.z)
    peak, largest = 0, 0.0
    for at, value in enumerate(residual):
        if abs(value) > largest:
            peak, largest = at, abs(value)
    rest = np.empty(WIDEST_SPIKE + MAX_ORDER)
    for width in range(1, WIDEST_SPIKE + 1):
        for onset in range(max(peak - width, 0), min(peak, n - width) + 1):
            reach, evidence, height = min(width + order, n - onset), 3.0 - 3.0 * width, 0.0
            for at in range(reach):
                rest[at] = residual[onset + at]
            for at in range(width):
                size = rest[at] / step[0]
                for later in range(reach - at):
                    rest[at + later] -= size * (step[later] - (step[later - 1] if later else 0))
                evidence -= price_of_size(size, 1.0, step[0] ** 2, 3.0 / step[0]) - 0.5
                height = size if abs(size) > abs(height) else height
            for at in range(reach):
                evidence += (residual[onset + at] ** 2 - rest[at] ** 2) / 2
            if evidence > spike.evidence:
                spike.evidence, spike.onset = evidence, onset
                spike.size, spike.detail = height, width


@inline
def _leader(accounts: Any) -> int:
    leader = 0
    for pattern in range(KINDS):
        if accounts[pattern].evidence > accounts[leader].evidence:
            leader = pattern
    return leader


@inline
def _explained(window: Window, account: Any) -> float:
    """An account's evidence, if its shape alone can have earned that much."""
    return float(min(account.evidence, account.size**2 * (len(window.z) - account.onset) / 6))


@inline
def _is_plain_level(window: Window, accounts: Any) -> bool:
    """Whether a strong shift or trend leaves only noise, so that no wave can come near it."""
    leader, n = _leader(accounts), len(window.z)
    squares = noise.dot(window.residual, window.residual)
    evidence = accounts[leader].evidence
    return bool(leader <= TREND_DOWN and evidence > 30 and squares - 2 * evidence < 1.2 * n + 20)


@part
def weigh(track: Track, window: Window, outgrown: bool, accounts: Any) -> int:
    """Fills in each pattern's account, and returns the pattern that leads.

    `outgrown` says that the fault began before the window.
    """
    n = len(window.z)
    for account in accounts:
        account.evidence, account.onset, account.size, account.detail = NO_EVIDENCE, n - 1, 0, 0
    _fit_shapes(window, track.reference.order, accounts)
    if outgrown:
        _fit_old_step(window, 1.0, accounts[SHIFT_UP], accounts[SHIFT_DOWN])
        _fit_old_step(window, -1.0, accounts[SYSTEMATIC], accounts[SYSTEMATIC])
        _fit_old_trend(window, track.count - track.began + RECENT, accounts)
    ceiling = _explained(window, accounts[_leader(accounts)])
    floor = accounts[_leader(accounts)].evidence - FAR_BEHIND - NEGLIGIBLE - LOGS[n]
    _fit_spreads(window, floor, accounts[INSTABILITY], accounts[STRATIFICATION], accounts[MIXTURE])
    _fit_spike(window, track.reference.order, accounts[SPIKE])
    if not _is_plain_level(window, accounts):
        fit_cycle(window, ceiling, accounts[CYCLE])
    leader = _leader(accounts)
    if gauge.is_stuck(track):
        # No account of a continuous signal can match that of exactly equal values.
        stuck = accounts[STUCK]
        stuck.evidence = max(accounts[leader].evidence, 0) + 50
        stuck.size, stuck.onset, leader = window.z[-1], max(n - track.run, 0), STUCK
    return leader
