"""Simulated channels from which the built-in templates are learned: healthy noise, then a fault."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

from spcmon.records import Floats


def _scale(random: Generator, low: float, high: float) -> float:
    """Between the two, with every order of magnitude as likely."""
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def _lagged(values: Floats, memory: float) -> Floats:
    return np.asarray(lfilter([1], [1, -memory], values))


def _correlated(random: Generator, points: int, memory: float) -> Floats:
    shocks = random.standard_normal(points)
    shocks[1:] *= np.sqrt(1 - memory**2)
    return _lagged(shocks, memory)


def _white(random: Generator, points: int) -> Floats:
    match random.choice(4, p=(0.7, 0.1, 0.1, 0.1)):
        case 0:
            return random.standard_normal(points)
        case 1:
            return random.standard_t(6, points)
        case 2:
            return random.random(points)
    return random.gamma(4, size=points)


def _autocorrelated(random: Generator, points: int) -> Floats:
    return _correlated(random, points, random.uniform(0.3, 0.9))


def _wandering(random: Generator, points: int) -> Floats:
    slow = _correlated(random, points, 1 - _scale(random, 0.002, 0.05))
    slow = _lagged(slow - slow[0], random.choice((0, random.uniform(0.5, 0.9))))
    return np.asarray(slow / slow.std() + _scale(random, 0.01, 1) * random.standard_normal(points))


def _seasonal(random: Generator, points: int) -> Floats:
    angle = 2 * np.pi * (np.arange(points) / _scale(random, 20, 300) + random.random())
    season = np.sin(angle) + random.uniform(0, 0.5) * np.sin(2 * angle + random.uniform(0, 6))
    noise = _correlated(random, points, random.uniform(0, 0.95))
    return np.asarray(season + _scale(random, 0.03, 0.7) * noise)


def _on_and_off(random: Generator, points: int) -> Floats:
    on = np.cumsum(random.random(points) < 1 / _scale(random, 8, 150)) % 2
    load = 1 + _scale(random, 0.01, 0.3) * _correlated(random, points, random.uniform(0, 0.9))
    values = on * load + _scale(random, 0.003, 0.1) * random.standard_normal(points)
    return _lagged(values, random.choice((0, 0.5)))


def _bursty(random: Generator, points: int) -> Floats:
    gusts = random.uniform(0.4, 1.2) * _correlated(random, points, random.uniform(0.7, 0.98))
    return _lagged(random.standard_normal(points) * np.exp(gusts), random.choice((0, 0.7, 0.98)))


def _coarse(random: Generator, points: int) -> Floats:
    values = _wandering(random, points) if random.random() < 0.6 else _white(random, points)
    return np.asarray(np.round(values / values.std() * _scale(random, 0.8, 6) + random.random()))


def _compressed(random: Generator, points: int) -> Floats:
    """A historian keeps some readings, and draws lines between them."""
    values = (_wandering, _seasonal, _on_and_off)[random.integers(3)](random, points)
    kept = np.flatnonzero(random.random(points) < random.uniform(0.2, 0.6))
    return np.asarray(np.interp(np.arange(points), kept, values[kept]))


Noise = Callable[[Generator, int], Floats]
STEADY: dict[Noise, float] = {_white: 0.85, _autocorrelated: 0.15}  # with the share of each
RESTLESS: dict[Noise, float] = {
    _wandering: 0.24,
    _seasonal: 0.16,
    _on_and_off: 0.22,
    _bursty: 0.16,
    _coarse: 0.12,
    _compressed: 0.1,
}


def _unfamiliar(random: Generator, points: int) -> Floats:
    """What no built-in pattern should take: random switching or events, or a random outline."""
    if random.random() < 0.12:
        switches = random.random(points) < random.uniform(0.08, 0.25)
        switches[random.integers([0, 5, 20, 35, 50], [1, 20, 35, 50, 60])] = True
        return np.asarray(2.0 * (switches.cumsum() % 2))
    if random.random() < 0.3:
        starts = random.random(points) < random.uniform(0.03, 0.08)
        starts[random.integers([0, 10, 30], [1, 30, 60])] = True
        on = np.convolve(starts, np.ones(random.integers(1, 9)))[:points] > 0
        bursts = random.random() < 0.4
        return np.asarray(2 * on * (random.standard_normal(points) if bursts else 1.0))
    while True:
        corners = np.sort(random.random(random.integers(2, 7)))
        heights, phases = random.standard_normal(len(corners)), np.arange(64) / 64
        if random.random() < 0.5:
            outline = np.interp(phases, corners, heights, period=1)
        else:
            outline = heights[np.searchsorted(corners, phases) % len(corners)]
        power = abs(np.fft.rfft(outline)[1:]) ** 2
        if power.max() < 0.82 * power.sum() and outline.std() > 0.01:  # or it is a cycle
            break
    turns = np.arange(points) / _scale(random, 8, 36) + random.random()
    outline = (outline - outline.mean()) / outline.std() + random.uniform(-0.7, 0.7)
    return np.asarray(outline[(turns % 1 * len(outline)).astype(int)])


def faulty(
    random: Generator, pattern: str | None, steady: bool, before: int, length: int
) -> Floats:
    """Healthy readings, and then `length` with a built-in pattern, or an unfamiliar one for None.

    A fault on a restless channel is sized by what the channel does anyway. A long one is slow.
    """
    noises = STEADY if steady else RESTLESS
    noise = list(noises)[random.choice(len(noises), p=list(noises.values()))]
    healthy = noise(random, before + length)
    healthy = (healthy - healthy.mean()) / (healthy.std() or 1)
    usual, age, changes = healthy[before:], np.arange(1, length + 1), np.diff(healthy)
    size = (
        _scale(random, 1, 3)
        if random.random() < (0.7 if steady else 0.4)
        else _scale(random, 3, 30)
    )
    size *= _scale(random, 1, 1000) if random.random() < 0.05 else 1
    level = jump = swing = 1.0
    if not steady:
        level, jump = np.ptp(healthy) / 3, abs(changes).max()
        swing = max(np.sqrt(2) * changes.std(), jump / 3)
    kind, _, direction = (pattern or "").partition("_")
    sign = {"up": 1, "down": -1}.get(direction) or random.choice((-1, 1))
    slow = length > 200
    fault: Any
    match kind:
        case "shift":
            settling = np.exp(-age / random.choice((1e-3, 1e-3, 1e-3, 1, 2.5))) * (size > 3)
            fault = 1.1 * size * max(level, min(jump, 2 * level))
            fault = fault * (1 + random.choice((-1, 0.5)) * settling)
            usual = usual * (_scale(random, 1, size) if steady and random.random() < 0.2 else 1)
        case "trend":
            bend = random.uniform(0.8, 1.3) if size > 3 else 1
            fault = size * (3 if steady else level) * (age / (length if slow else 50)) ** bend
        case "cycle":
            period = _scale(random, 4, 200) if slow else _scale(random, 2.5, 40)
            fault = 1.3 * size * swing * np.sin(2 * np.pi * (age / period + random.random()))
        case "systematic":
            fault = size * swing * (-1.0) ** age
        case "instability" if steady and random.random() < 0.7:
            fault = sign * usual * (size - 0.3)
        case "instability":
            fault = (0.5 + size) * swing * random.standard_normal(length)
        case "stratification":
            fault = sign * (usual - (0 if steady else usual[0])) * (1 / (1 + size) - 1)
        case "mixture":
            fault = (0.6 + size) * jump * random.choice((-1, 1), length)
            usual = usual * (random.uniform(0.3, 1) if steady else 1)
        case "spike":
            fault = (
                (4 + 2 * size)
                * max(swing * 0.75, jump / 4, steady)
                * (age <= random.choice((1, 1, 1, 2)))
            )
        case "stuck":
            return np.concatenate([healthy[:before], np.full(length, usual[0])])
        case _:
            fault = _scale(random, 2.5, 20) * swing * _unfamiliar(random, length)
    return np.concatenate([healthy[:before], usual + sign * fault])
