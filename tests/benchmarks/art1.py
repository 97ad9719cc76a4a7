"""Rows a second of `spcmon.ART1` beside artlib's C++ back ends, on the same rows of 256 bits."""

import time

import numpy as np
from artlib.optimized.backends.cpp.ART1 import ART1
from artlib.optimized.backends.cpp.BinaryFuzzyART import BinaryFuzzyART

import spcmon

ROWS, REPEATS, VIGILANCE = 20_000, 5, 0.875


def noisy_copies(categories):
    """Random prototypes, with 8 of their 128 bits redrawn in each copy, and their complements."""
    random = np.random.default_rng(0)
    bits = (random.random((categories, 128)) < 0.5)[random.integers(categories, size=ROWS)]
    bits[:, :8] = random.random((ROWS, 8)) < 0.5
    return np.hstack([bits, ~bits])


def rate(call, rows):
    """The best of a few calls, in processor time, so that other work on the machine counts less."""
    seconds = []
    for _ in range(REPEATS):
        start = time.process_time()
        call(rows)
        seconds.append(time.process_time() - start)
    return len(rows) / min(seconds)


def main():
    for categories in (64, 512):
        rows = noisy_copies(categories)
        ours = spcmon.ART1(VIGILANCE).fit(rows)
        assert ours.n_categories_ == categories
        peers = {
            "ART1": ART1(rho=VIGILANCE / 2, L=2.0),  # It divides the match by 256, not 128.
            "BinaryFuzzyART": BinaryFuzzyART(rho=VIGILANCE),
        }
        for method in ("fit", "predict"):
            theirs = {name: rate(getattr(peer, method), rows) for name, peer in peers.items()}
            fastest = max(theirs, key=theirs.get)
            speed = rate(getattr(ours, method), rows)
            print(
                f"{categories:3} categories, {method:7} {speed:10,.0f} rows/s; artlib's {fastest} "
                f"{theirs[fastest]:,.0f}: {speed / theirs[fastest]:.1f} times"
            )
        assert all(np.array_equal(peer.labels_, ours.labels_) for peer in peers.values())


if __name__ == "__main__":
    main()
