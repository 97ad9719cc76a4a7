"""Rebuilds the built-in categories from a seeded simulation: `python -m spcmon.patterns.training`.

Each pattern is shown at many sizes and ages, on several kinds of noise, and with the blemishes
that real faults have. Its template is the union of the codes in which it leads, less the rare
misfits.
"""

import json
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

from spcmon.patterns import classifier, encoding
from spcmon.patterns.causes import PATTERNS
from spcmon.patterns.lookout import rehearse
from spcmon.patterns.settings import Watch
from spcmon.records import Floats

SEED = 1987
EXAMPLES = 300  # of each pattern
BASELINE, QUIET, LENGTH = 300, 40, 120
SUPPORT = 0.98  # the share of a pattern's misfits that its template spans


def _noise(random: Generator) -> Floats:
    points = BASELINE + QUIET + LENGTH
    kinds = (random.standard_normal(points), random.standard_t(8, points), random.random(points))
    shocks = kinds[random.choice(3, p=(0.7, 0.15, 0.15))]
    values = lfilter([1], [1, -random.choice((0, 0, 0, 0.4, 0.7))], shocks - shocks.mean())
    return np.asarray(values / values.std())


def _fault(random: Generator, pattern: str, noise: Floats) -> Floats:
    age, size = np.arange(1, LENGTH + 1), float(np.exp(random.uniform(0, 3)))
    sign = -1 if pattern.endswith("down") else 1
    settling = np.exp(-age / random.choice((1e-3, 1e-3, 1.0, 2.0)))
    turns = age / np.exp(random.uniform(np.log(3), np.log(60))) + random.random()
    wave = np.sin(2 * np.pi * turns) + random.uniform(0, 0.12) * np.sin(6 * np.pi * turns)
    faults = {
        "shift": noise + sign * size * (1 + random.choice((-1, 0.5)) * settling),
        "trend": noise + sign * size * (age / 50) ** random.uniform(0.8, 1.4),
        "cycle": noise + 1.3 * size * wave,
        "systematic": noise + size * (-1.0) ** age,
        "instability": noise * (0.7 + size),
        "stratification": noise / (0.7 + size),
        "mixture": noise * random.uniform(0.3, 1) + (1 + size) * random.choice((-1, 1), LENGTH),
        "spike": noise + (5 + 2 * size) * (age == 1) * random.choice((-1, 1)),
        "stuck": np.full(LENGTH, noise[0]),
    }
    return np.asarray(faults[pattern.partition("_")[0]])


def _levels(random: Generator, pattern: str) -> Iterator[Floats]:
    for _ in range(EXAMPLES):
        before, during = np.split(_noise(random), [-LENGTH])
        looks = rehearse(Watch(BASELINE, budget=1000), before, _fault(random, pattern, during))
        yield encoding.levels(looks["bits"][looks["leader"] == PATTERNS.index(pattern)])


def train() -> str:
    """The text of the built-in categories' file."""
    random, lines = np.random.default_rng(SEED), []
    for pattern in PATTERNS:
        levels = np.concatenate(list(_levels(random, pattern)))[:, : classifier.WORDS]
        low, high = levels.min(0), levels.max(0)
        # A rival may lie any way behind, however far this simulation happened to leave it.
        rivals = np.flatnonzero(high[encoding.EVIDENCE_FIELD])
        low[rivals], high[rivals] = 1, encoding.STEPS
        usual = np.quantile(levels[:, encoding.MISFIT], SUPPORT, method="higher")
        high[encoding.MISFIT] = np.clip(usual, *classifier.MISFIT_RANGE)
        box = dict(
            zip(encoding.FEATURES, zip(low.tolist(), high.tolist(), strict=True), strict=False)
        )
        lines.append(f'  "{pattern}": {json.dumps(box)}')
    return "{\n" + ",\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    classifier.FILE.write_text(train(), "utf-8")
