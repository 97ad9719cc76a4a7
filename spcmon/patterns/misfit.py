"""What the leading pattern leaves unexplained. A window that leaves much is a new pattern."""

from typing import Any

import numpy as np

from spcmon.compiled import part
from spcmon.patterns import cycles, noise
from spcmon.patterns.shape import autocorrelations, repeats
from spcmon.patterns.tracks import Track
from spcmon.patterns.window import (
    CYCLE,
    INSTABILITY,
    MIXTURE,
    SHIFT_DOWN,
    SPIKE,
    STRATIFICATION,
    SYSTEMATIC,
    TREND_DOWN,
)
from spcmon.records import Floats

LEVEL_LENIENCE = 0.25
SHORTEST = 10  # readings that can show any structure


@part
def _remainder(z: Floats, pattern: int, account: Any) -> Floats:
    """The readings since a pattern's onset, less the pattern."""
    n, rest = len(z), z.copy()
    if pattern <= TREND_DOWN:
        mean, slope = noise.line(z)
        for at in range(n):
            rest[at] -= mean + (slope * (at - (n - 1) / 2) if pattern > SHIFT_DOWN else 0.0)
    elif pattern == CYCLE:
        wave = cycles.fit_wave(z, 1 / account.detail, np.empty(n))
        turn = cycles.turn_of(1 / account.detail)
        for at in range(n - 1, -1, -1):
            rest[at], wave = z[at] - wave.real, wave * turn
    elif pattern == SYSTEMATIC:
        for at in range(n):
            rest[at] -= account.size * (1 - 2 * (at & 1))
    elif pattern == MIXTURE:
        for at in range(n):
            rest[at] -= account.size if z[at] > 0 else -account.size
    return rest


@part
def _dependence(values: Floats) -> float:
    """Autocorrelation, on a scale where 1 is both beyond chance and large."""
    n = len(values)
    lags = min(n // 3, 32)
    correlations, total, worst = autocorrelations(values, lags), 0.0, 0.0
    for lag in range(1, lags + 1):
        total += correlations[lag] ** 2 * (n + 2) / (n - lag)
        beyond_chance = (np.sqrt(2 * n * total) - np.sqrt(2 * lag - 1)) / 4.4
        worst = max(worst, min(beyond_chance, (total - lag / n) / 0.2))
    return worst


@part
def _lopsidedness(track: Track, values: Floats) -> float:
    """Skewness or heavy tails beyond the channel's own, on the same scale."""
    n, scores = len(values), values.copy()
    if track.bent:
        mean, sd, _, _ = noise.moments(values)
        for at in range(n):
            scores[at] = noise.normal_score(track, (values[at] - mean) / (sd + 1e-12))
    _, _, skewness, kurtosis = noise.moments(scores)
    skewed = abs(skewness) / max(4 * np.sqrt(6 / n), 0.7)
    return float(max(skewed, (kurtosis - 3) / max(6.5 * np.sqrt(24 / n), 2.0)))


@part
def misfit(track: Track, z: Floats, pattern: int, account: Any) -> tuple[float, float]:
    """The structure that a pattern leaves, and that as a share of the whole departure.

    `z` runs from the pattern's onset. Structure is 0 for noise, and plain from 1 up.
    """
    if len(z) < SHORTEST + track.order or pattern >= SPIKE:
        return 0.0, 0.0
    rest = _remainder(z, pattern, account)
    spread_only = pattern in (INSTABILITY, STRATIFICATION, MIXTURE)
    whole, left = noise.dot(z, z) - len(z), noise.dot(rest, rest) - len(z)
    by_chance = np.sqrt(2 * len(z) * (1 + track.order))
    share = 1.0 if spread_only else min(max(left - by_chance, 0.0) / max(whole, 0.5 * len(z)), 1.0)
    if share == 0:
        return 0.0, 0.0
    unordered = z if spread_only else rest
    dependence, lopsidedness = _dependence(unordered), _lopsidedness(track, rest)
    if track.order:
        # More noise may have passed through the process's own lag, or not.
        dependence = min(dependence, _dependence(noise.whiten(track, unordered)))
        lopsidedness = min(lopsidedness, _lopsidedness(track, noise.whiten(track, rest)))
    # Noise that comes in bursts shows in the sizes of what is left.
    sizes = noise.whiten(track, rest)
    for at in range(len(sizes)):
        sizes[at] = abs(sizes[at])
    dependence = max(dependence, 0.85 * _dependence(sizes))
    if pattern == CYCLE:
        # The strongest wave in any repeating shape leads, and leaves the other waves over.
        dependence = max(dependence, min(left / by_chance / 6, share / 0.3))
    if pattern <= TREND_DOWN and dependence > 0.5 and not repeats(rest):
        # A real level settles, overshoots and wanders, and is still a shift or a trend.
        share *= LEVEL_LENIENCE
    return max(dependence, lopsidedness), share
