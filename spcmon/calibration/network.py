"""A 1-7-3-1 network of tanh units, trained by Levenberg-Marquardt."""

import numpy as np
from scipy.optimize import leastsq

from spcmon.calibration.curve import FIRST, SECOND, WEIGHTS
from spcmon.records import Floats

STARTS = 4
TRIAL_STEPS, STEPS = 60, 400  # for every start, and then for the most promising one
LEAST_DECAY = 1e-6
MOST_POINTS = 300  # that it is trained on, evenly chosen


def fit_network(x: Floats, y: Floats) -> Floats:
    """The weights. Their decay follows the misfit, so a noisy table gets a smoother curve."""
    chosen = np.unique(np.linspace(0, len(x) - 1, MOST_POINTS).round().astype(int))
    x, y, random = x[chosen], y[chosen], np.random.default_rng(0)

    def misfit(weights: Floats) -> float:
        return float(np.sqrt(np.mean((_forward(weights, x)[-1] - y) ** 2)))

    def train(weights: Floats, decay: float, steps: int) -> Floats:
        trained, *_ = leastsq(
            lambda w: np.concatenate([_forward(w, x)[-1] - y, decay * w]),
            weights,
            Dfun=lambda w: np.vstack([_jacobian(w, x), decay * np.eye(WEIGHTS)]),
            diag=np.ones(WEIGHTS),
            maxfev=steps,
            full_output=True,  # so that running out of steps is no warning
        )
        return np.asarray(trained)

    starts = (train(_start(random, x, y), 1e-4, TRIAL_STEPS) for _ in range(STARTS))
    weights = min(starts, key=misfit)
    for _ in range(2):
        weights = train(weights, max(0.3 * misfit(weights), LEAST_DECAY), STEPS)
    return weights


def _start(random: np.random.Generator, x: Floats, y: Floats) -> Floats:
    """The first layer's units are put where the curve bends, and are as narrow as its bends."""
    turning = np.abs(np.gradient(np.arctan(np.gradient(y, x))))
    share = np.cumsum(turning + turning.mean() + 1e-12)
    places = (np.arange(FIRST) + random.uniform(0, 1, FIRST)) / FIRST
    centres = np.interp(places, share / share[-1], x)
    gains = random.uniform(0.5, 1, FIRST) / np.maximum(np.gradient(centres), 0.05)
    first = np.column_stack([gains, -gains * centres]).ravel()
    return np.concatenate([first, random.normal(0, 0.3, WEIGHTS - len(first))])


def _layers(weights: Floats) -> tuple[Floats, Floats, Floats]:
    lower, upper = weights[: 2 * FIRST], weights[2 * FIRST : -SECOND - 1]
    return lower.reshape(FIRST, 2), upper.reshape(SECOND, FIRST + 1), weights[-SECOND - 1 :]


def _forward(weights: Floats, x: Floats) -> tuple[Floats, Floats, Floats]:
    lower, upper, output = _layers(weights)
    first = np.tanh(x[:, None] * lower[:, 0] + lower[:, 1])
    second = np.tanh(first @ upper[:, :-1].T + upper[:, -1])
    return first, second, second @ output[:-1] + output[-1]


def _jacobian(weights: Floats, x: Floats) -> Floats:
    _, upper, output = _layers(weights)
    first, second, _ = _forward(weights, x)
    at_second = output[:-1] * (1 - second**2)
    at_first = at_second @ upper[:, :-1] * (1 - first**2)
    ones = np.ones((len(x), 1))
    layers = (at_first, x[:, None]), (at_second, first), (ones, second)
    blocks = (slope[:, :, None] * np.hstack([fed, ones])[:, None] for slope, fed in layers)
    return np.hstack([block.reshape(len(x), -1) for block in blocks])
