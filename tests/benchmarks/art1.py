"""`spcmon.ART1` beside the faster of artlib's two C++ back ends, on the same rows of 256 bits."""

from functools import partial

import numpy as np
from artlib.optimized.backends.cpp.ART1 import ART1
from artlib.optimized.backends.cpp.BinaryFuzzyART import BinaryFuzzyART

import spcmon
from tests.benchmarks.rows import Row
from tests.benchmarks.timing import side_by_side

ROWS, VIGILANCE = 20_000, 0.875


def noisy_copies(categories):
    """Random prototypes, with 8 of their 128 bits redrawn in each copy, and their complements."""
    random = np.random.default_rng(0)
    bits = (random.random((categories, 128)) < 0.5)[random.integers(categories, size=ROWS)]
    bits[:, :8] = random.random((ROWS, 8)) < 0.5
    return np.hstack([bits, ~bits])


def measure(full):
    for categories in (64, 512):
        rows, ours = noisy_copies(categories), spcmon.ART1(VIGILANCE)
        peers = {
            "artlib ART1": ART1(rho=VIGILANCE / 2, L=2.0),  # It divides the match by 256, not 128.
            "artlib BinaryFuzzyART": BinaryFuzzyART(rho=VIGILANCE),
        }
        for method in ("fit", "predict"):
            calls = [partial(getattr(net, method), rows) for net in (ours, *peers.values())]
            mine, *theirs = side_by_side(*calls, rounds=5 if full else 2)
            least, peer = min(zip(theirs, peers, strict=True))
            work = f"{method}, {categories} categories"
            yield Row(work, ROWS / mine, "rows/s", peer, ROWS / least, at_least=20)
        assert ours.n_categories_ == categories
        assert all(np.array_equal(peer.labels_, ours.labels_) for peer in peers.values())
