"""How strongly a window speaks for each built-in pattern, over all the points where it may begin.

Shapes are fitted to the residuals with the filter applied to the shape as well, so a step on an
autocorrelated signal is still a step.
"""

from typing import Any

import numpy as np

from spcmon.compiled import inline, part, unsigned
from spcmon.patterns import cycles, gauge, noise
from spcmon.patterns.tracks import MAX_ORDER, RECENT, Track
from spcmon.patterns.window import (
    ACCOUNT,
    CYCLE,
    FAR_BEHIND,
    INSTABILITY,
    KINDS,
    LOGS,
    MIXTURE,
    NEGLIGIBLE,
    NO_EVIDENCE,
    SHIFT_DOWN,
    SHIFT_UP,
    SPIKE,
    STRATIFICATION,
    STUCK,
    SYSTEMATIC,
    TREND_DOWN,
    TREND_UP,
    Window,
    gain_over_noise,
    offer,
    price_of_size,
    sum_onsets,
)
from spcmon.records import Floats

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
    rising, falling, ups, downs = np.empty(n, ACCOUNT), np.empty(n, ACCOUNT), 0, 0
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
    wide, narrow, split = np.empty(n, ACCOUNT), np.empty(n, ACCOUNT), np.empty(n, ACCOUNT)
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
    _fit_shapes(window, track.order, accounts)
    if outgrown:
        _fit_old_step(window, 1.0, accounts[SHIFT_UP], accounts[SHIFT_DOWN])
        _fit_old_step(window, -1.0, accounts[SYSTEMATIC], accounts[SYSTEMATIC])
        _fit_old_trend(window, track.count - track.began + RECENT, accounts)
    ceiling = _explained(window, accounts[_leader(accounts)])
    floor = accounts[_leader(accounts)].evidence - FAR_BEHIND - NEGLIGIBLE - LOGS[n]
    _fit_spreads(window, floor, accounts[INSTABILITY], accounts[STRATIFICATION], accounts[MIXTURE])
    _fit_spike(window, track.order, accounts[SPIKE])
    if not _is_plain_level(window, accounts):
        cycles.fit_cycle(window, ceiling, accounts[CYCLE])
    leader = _leader(accounts)
    if gauge.is_stuck(track):
        # No account of a continuous signal can match that of exactly equal values.
        stuck = accounts[STUCK]
        stuck.evidence = max(accounts[leader].evidence, 0) + 50
        stuck.size, stuck.onset, leader = window.z[-1], max(n - track.run, 0), STUCK
    return leader
