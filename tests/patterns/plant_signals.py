"""Simulated signals that behave as real plant sensors do while nothing is wrong."""

import numpy as np

from tests.patterns.bench import carried, white

DAY = 288  # points


def _slow(random, shape, points):
    """Wander with a standard deviation of 1, which lasts about so many points."""
    return carried(1 - 1 / points)(random, shape) * np.sqrt(2 / points)


def _wander(random, shape):
    return white(random, shape) + sum(_slow(random, shape, points) for points in (10, 100, 1000))


def _rhythm(random, shape):
    days = np.arange(shape[1]) / DAY + random.random((shape[0], 1))
    weekday = days % 7 < 5
    return white(random, shape) + (4 + 6 * weekday) * np.sin(2 * np.pi * days)


def _held_for(random, shape, mean_points):
    """For each point, the index at which its stretch began."""
    starts = random.random(shape) < 1 / mean_points
    return np.maximum.accumulate(starts * np.arange(shape[1]), axis=1)


def _levels(random, shape, levels, mean_points):
    chosen = random.choice(levels, shape)
    return np.take_along_axis(chosen, _held_for(random, shape, mean_points), axis=1)


def _on_and_off(random, shape):
    running = _levels(random, shape, [0, 1], 60)
    return running * (50 + 3 * white(random, shape) + 3 * _slow(random, shape, 50))


def _compressed(random, shape):
    """A historian's straight lines between the few values that it kept."""
    values, rows = _wander(random, shape), np.arange(shape[1])
    kept = (np.unique([*each, rows[-1]]) for each in _held_for(random, shape, 15))
    return np.array([np.interp(rows, at, row[at]) for at, row in zip(kept, values, strict=True)])


SIGNALS = {
    "wander at every scale": _wander,
    "random walk": lambda r, shape: white(r, shape) + 0.2 * white(r, shape).cumsum(1),
    "daily rhythm": _rhythm,
    "on and off": _on_and_off,
    "several levels": lambda r, shape: white(r, shape) + _levels(r, shape, [0, 30, 45, 80], 300),
    "warm-up": lambda r, shape: white(r, shape) + 60 * (1 - np.exp(-np.arange(shape[1]) / 400)),
    "bursts": lambda r, shape: white(r, shape) * _levels(r, shape, [1] * 9 + [8], 30),
    "dropouts": lambda r, shape: (40 + white(r, shape)) * (r.random(shape) > 0.003),
    "compressed": _compressed,
    "held": lambda r, shape: np.take_along_axis(_wander(r, shape), _held_for(r, shape, 12), 1),
    "coarse and slow": lambda r, shape: np.round(2 * _slow(r, shape, 300) + 0.1 * white(r, shape)),
    "counter": lambda r, shape: r.poisson(3, shape).cumsum(1).astype(float),
}
