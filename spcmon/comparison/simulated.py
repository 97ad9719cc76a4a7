"""A labelled run for those who bring none: the simulator's faults, at many sizes and phases."""

from typing import cast

import numpy as np
from numpy.random import Generator

from spcmon.comparison.cases import (
    MOST_BASELINE,
    MOST_QUIET,
    QUIET_POINTS,
    Channel,
    Course,
    Span,
    lay_out,
)
from spcmon.records import Floats, Ints
from spcmon.simulation.faults import FAULTS, UNKNOWN, Stretch
from spcmon.simulation.noises import Noise, NoiseStream

EPISODES = 30  # of each fault, each on a channel of its own
LENGTH = 64
BASELINE = 500
SIZES = 0.4, 1.2  # as multiples of the simulator's
NOISES = (Noise(), Noise(), Noise(), Noise("skewed"), Noise("heavy"), Noise(memory=0.4))


def simulated_course(seed: int, baseline: int | None, window: int | None) -> Course:
    random, length = np.random.default_rng(seed), window or LENGTH
    first = min(baseline or BASELINE, MOST_BASELINE)
    quiet = (MOST_QUIET // EPISODES + 1) * (length + QUIET_POINTS)
    labels = {}
    for number in range(EPISODES):
        noise = NoiseStream(NOISES[random.integers(len(NOISES))], random)
        reference, values = noise.draw(first), noise.draw(2 * length * len(FAULTS) + quiet)
        starts = range(length, 2 * length * len(FAULTS), 2 * length)
        spans = [Span(at, at + length, name) for at, name in zip(starts, FAULTS, strict=True)]
        for start, end, pattern in spans:
            values[start:end] = _fault(random, pattern, values[start:end])
        spans = [s._replace(end=s.start + 1) if s.pattern == "spike" else s for s in spans]
        labels[Channel(f"sensor {number + 1}", reference, values)] = spans
    return lay_out(f"a simulated run (seed {seed})", labels, length)


def _fault(random: Generator, pattern: str, noise: Floats) -> Floats:
    size, age = random.uniform(*SIZES), np.arange(len(noise), dtype=np.float64)
    if pattern in ("cycle", "systematic", *UNKNOWN):
        age += random.integers(240)
    if pattern == "cycle":
        age *= random.uniform(0.6, 2)
    return size * FAULTS[pattern](Stretch(cast(Ints, age), noise / size, random.random(len(age))))
