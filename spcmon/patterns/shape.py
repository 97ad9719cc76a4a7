"""What a window looks like, whatever its size and phase. Site patterns are told apart by this."""

import numpy as np

from spcmon.compiled import part, summing, unsigned
from spcmon.patterns.noise import extremes, moments
from spcmon.records import Floats

SHAPE = (
    "offset",
    "skew",
    "peakedness",
    "step skew",
    "step peakedness",
    "smoothness",
    "slowness",
    "mirroring",
    "repetition",
    "period",
    "drift",
    "fading",
)
REPETITION = SHAPE.index("repetition")
SIZE = ("highest", "lowest", "recent level", "recent spread")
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
