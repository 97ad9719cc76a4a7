"""What a window looks like, whatever its size and phase. Site patterns are told apart by this."""

from typing import Any

import numpy as np

from spcmon.art.bits import Words
from spcmon.compiled import part, summing, unsigned
from spcmon.patterns import fits, noise
from spcmon.patterns.causes import (
    CYCLE,
    INSTABILITY,
    KINDS,
    MIXTURE,
    SHIFT_DOWN,
    SPIKE,
    STRATIFICATION,
    SYSTEMATIC,
    TREND_DOWN,
)
from spcmon.patterns.encoding import (
    MISFIT,
    PLAIN_SHARE,
    SHAPE_FROM,
    SIZE_FROM,
    UNEXPLAINED,
    WORDS,
    to_word,
)
from spcmon.patterns.fits import FAR_BEHIND
from spcmon.patterns.noise import extremes, moments
from spcmon.patterns.tracks import Track
from spcmon.records import Floats

LATELY = 32
LONGEST_PERIOD = 200
_ROUND = 16  # terms that the processor sums at a time; zeros fill the last round


@summing
def autocorrelations(values: Floats, lags: int) -> Floats:
    """At lags 0 to `lags`, each summed over the pairs that there are and divided as for lag 0."""
    n, mean = len(values), moments(values)[0]
    centred, sums = np.zeros(n + _ROUND), np.empty(lags + 1)
    for at in range(n):
        centred[at] = values[at] - mean
    for lag in range(lags + 1):
        total = 0.0
        for at in range((n - lag + _ROUND) // _ROUND * _ROUND):
            total += centred[at] * centred[unsigned(at + lag)]
        sums[lag] = total
    squares = sums[0] + 1e-300
    for lag in range(lags + 1):
        sums[lag] /= squares
    return sums


@part
def _skew_and_peakedness(values: Floats, noise: float) -> tuple[float, float, float]:
    """Those of the signal under noise of this variance, from 0 to 1; and the signal's share."""
    _, sd, skewness, kurtosis = moments(values)
    share = max(1 - noise / (sd**2 + 1e-12), 0.55)
    kurtosis = max(3 + (kurtosis - 3) / share**2, 1.0)
    return 0.5 + np.arcsinh(skewness / share**1.5) / 4.4, np.log(kurtosis) / 3.2, share


@part
def _repetition(correlations: Floats, n: int) -> tuple[float, int]:
    """The height and lag of the first high peak that follows a dip."""
    dipped, highest, period = False, 0.0, 0
    for lag in range(1, len(correlations)):
        dipped = dipped or correlations[lag] < 0.1
        height = correlations[lag] * n / (n - lag)
        same_peak = lag < 1.4 * period
        if dipped and height > highest + (0 if same_peak else 0.2):
            highest, period = height, lag
    return highest, period


@part
def repeats(values: Floats) -> bool:
    n = len(values)
    return _repetition(autocorrelations(values, min(int(0.6 * n), LONGEST_PERIOD)), n)[0] > 0.4


@summing
def _drift_and_fading(z: Floats, mean: float, sd: float) -> tuple[float, float]:
    """How far the level rises with time, and how far the power falls."""
    n, rise, growth = len(z), 0.0, 0.0
    for at in range(n):
        time = np.int32(at) - (n - 1) / 2
        rise, growth = rise + time * (z[at] - mean), growth + time * z[at] ** 2
    return 12**0.5 * rise / n**2 / (sd + 1e-12), -2 * growth / n**2 / (mean**2 + sd**2 + 1e-12)


@part
def describe_shape(z: Floats, features: Floats) -> None:
    """Writes the SHAPE of the readings since an onset, each feature from 0 to 1."""
    n = len(z)
    features[:] = 0.5
    mean, sd, _, _ = moments(z)
    offset = mean / np.sqrt(mean**2 + sd**2 + 1e-12)
    features[0] = (1 + offset) / 2
    if n < 6:
        return
    steps = np.empty(n - 1)
    for at in range(n - 1):
        steps[at] = z[at + 1] - z[at]
    skew, peakedness, signal = _skew_and_peakedness(z, 1.0)
    step_skew, step_peakedness, _ = _skew_and_peakedness(steps, 2.0)
    correlations = autocorrelations(z, min(int(0.6 * n), LONGEST_PERIOD))
    height, period = _repetition(correlations, n)
    repetition = min(height / signal, 1.0)
    drift, fading = _drift_and_fading(z, mean, sd)
    described = (
        (1 + offset) / 2,
        skew,
        peakedness,
        step_skew,
        step_peakedness,
        (1 + correlations[1] / signal) / 2,
        (1 + correlations[3] / signal) / 2,
        -extremes(correlations)[0] / signal * 0.7,
        repetition * 0.7,
        # A weak peak's lag is chance, so it fades toward the middle. Shape counts for more.
        0.5
        + (np.log(max(period, 2)) / np.log(LONGEST_PERIOD) - 0.5)
        * min(repetition / 0.6, 1) ** 3
        / 2,
        (1 + drift * abs(drift)) / 2,
        (1 + fading * abs(fading)) / 2,
    )
    for at, feature in enumerate(described):
        features[at] = feature


@part
def describe_size(z: Floats, features: Floats) -> None:
    """Writes the SIZE of the readings since an onset, on a scale that is logarithmic far out."""
    recent = z[-LATELY:]
    mean, sd, _, _ = moments(recent)
    lowest, highest = extremes(z)
    features[0] = np.arcsinh(max(highest, 0.0) / 2) / 5
    features[1] = np.arcsinh(max(-lowest, 0.0) / 2) / 5
    features[2] = 0.5 + np.arcsinh(mean / 2) / 4
    features[3] = np.arcsinh(sd * 2) / 6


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
        wave = fits.fit_wave(z, 1 / account.detail, np.empty(n))
        turn = fits.turn_of(1 / account.detail)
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
    if track.reference.bent:
        mean, sd, _, _ = noise.moments(values)
        for at in range(n):
            scores[at] = noise.normal_score(track.reference, (values[at] - mean) / (sd + 1e-12))
    _, _, skewness, kurtosis = noise.moments(scores)
    skewed = abs(skewness) / max(4 * np.sqrt(6 / n), 0.7)
    return float(max(skewed, (kurtosis - 3) / max(6.5 * np.sqrt(24 / n), 2.0)))


@part
def misfit(track: Track, z: Floats, pattern: int, account: Any) -> tuple[float, float]:
    """The structure that a pattern leaves, and that as a share of the whole departure.

    `z` runs from the pattern's onset. Structure is 0 for noise, and plain from 1 up.
    """
    if len(z) < SHORTEST + track.reference.order or pattern >= SPIKE:
        return 0.0, 0.0
    rest = _remainder(z, pattern, account)
    spread_only = pattern in (INSTABILITY, STRATIFICATION, MIXTURE)
    whole, left = noise.dot(z, z) - len(z), noise.dot(rest, rest) - len(z)
    by_chance = np.sqrt(2 * len(z) * (1 + track.reference.order))
    share = 1.0 if spread_only else min(max(left - by_chance, 0.0) / max(whole, 0.5 * len(z)), 1.0)
    if share == 0:
        return 0.0, 0.0
    unordered = z if spread_only else rest
    dependence, lopsidedness = _dependence(unordered), _lopsidedness(track, rest)
    if track.reference.order:
        # More noise may have passed through the process's own lag, or not.
        dependence = min(dependence, _dependence(noise.whiten(track.reference, unordered)))
        lopsidedness = min(lopsidedness, _lopsidedness(track, noise.whiten(track.reference, rest)))
    # Noise that comes in bursts shows in the sizes of what is left.
    sizes = noise.whiten(track.reference, rest)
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


@part
def encode(
    accounts: Any, leader: int, structure: float, share: float, z: Floats, bits: Words
) -> None:
    """Writes the code of a window, whose readings since the onset are `z`."""
    features = np.empty(WORDS)
    for pattern in range(KINDS):
        behind = accounts[leader].evidence - accounts[pattern].evidence
        features[pattern] = behind / FAR_BEHIND
    features[MISFIT] = min(structure, share / PLAIN_SHARE) / 2
    features[UNEXPLAINED] = 0.7 * np.sqrt(share) * min(structure, 1.0)
    describe_shape(z, features[SHAPE_FROM:SIZE_FROM])
    describe_size(z, features[SIZE_FROM:])
    for at in range(WORDS):
        bits[at] = to_word(features[at])
