"""False alarms, delay, naming and learning on simulated streams.

python -m tests.benchmarks.accuracy.recognition [SEED]
"""

import sys
from collections import Counter

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from spcmon.patterns.model import Model
from spcmon.patterns.teaching import teach
from tests.patterns.bench import (
    BASELINE,
    FAULTS,
    NOISES,
    ONSET,
    SITE,
    Run,
    examples,
    faulty,
    run_length,
    white,
)
from tests.patterns.plant_signals import SIGNALS

WATCHED = 200  # points after the onset; a fault that is missed counts as this late


def _wave(size):
    return lambda s: s.noise + size * np.cos(2 * np.pi * s.turns(6, 20))


DELAYED = {
    **{f"shift {d}": lambda s, d=d: s.noise + d for d in (0.75, 1, 2)},
    **{f"trend {d}": lambda s, d=d: s.noise + d * s.age for d in (0.03, 0.1)},
    **{f"cycle {d}": _wave(d) for d in (1.2, 2)},
    **{f"systematic {d}": lambda s, d=d: s.noise + d * np.cos(np.pi * s.age) for d in (1, 1.5)},
    **{f"spread {d}": lambda s, d=d: s.noise * d for d in (0.3, 0.5, 1.6, 2.5)},
    **{f"mixture {d}": lambda s, d=d: s.noise / 2 + d * s.sides() for d in (1.5, 2)},
}


def _recursion(step, z, width):
    """The largest of `width` running statistics at each point."""
    state, path = np.zeros((width, len(z))), np.empty_like(z)
    for t in range(z.shape[1]):
        state = step(state, z[:, t])
        path[:, t] = np.abs(state).max(0)
    return path


def _page(z):
    """The two-sided tabular CUSUM with k = 0.5."""
    return _recursion(lambda sums, x: np.maximum(sums + np.array([x, -x]) - 0.5, 0), z, 2)


def _charts(streams):
    """Each standard chart's statistic after the baseline. The scale CUSUM is Hawkins'."""
    head = streams[:, :BASELINE]
    z = (streams[:, BASELINE:].T - head.mean(1)).T / head.std(1, ddof=1)[:, None]
    level = _page(z)
    combined = np.maximum(level, np.abs(z) * 6 / 3.5)
    return {
        "Shewhart": np.abs(z),
        "EWMA": _recursion(lambda mean, x: 0.8 * mean + 0.2 * x, z, 1),
        "CUSUM": level,
        "CUSUM+Shewhart": combined,
        "mean+scale CUSUM": np.maximum(combined, _page((np.abs(z) ** 0.5 - 0.822) / 0.349)),
    }


def _first_beyond(path, limit):
    calm_points = (np.maximum.accumulate(path, 1) <= limit).sum(1).astype(float)
    return np.where(calm_points < path.shape[1], calm_points, np.inf)


def budget(random):
    cases = [(500, 1000), (500, 10_000), (100, 1000), (25, 1000)]
    table = {}
    for name, noise in NOISES.items():
        for baseline, asked in cases:
            start, points = baseline, min(2 * asked, 6000)
            run = Run(noise(random, (300, start + points)), baseline=baseline, budget=asked)
            ratio = run_length(run.first_rows() - start, points) / asked
            table.setdefault(name, {})[f"{baseline} at {asked:,}"] = round(ratio, 1)
        streams, _ = faulty(random, {"": lambda s: s.noise + 2.5}, 200, 60, noise=noise)
        ends = Run(streams, budget=1000).last("end_row", otherwise=0)
        table[name]["caught"] = np.mean([end is None or end >= ONSET for end in ends]).round(2)
    print("Measured run length over the budget, by baseline; and 2.5 sigma shifts caught")
    print(pd.DataFrame(table).T.to_string(), end="\n\n")


def learned(random):
    """The default, over 15 budget periods; and its delay on a gauge that has been steady."""
    table = {}
    for name, signal in ({"white": white, "heavy tails": NOISES["heavy tails"]} | SIGNALS).items():
        alarms = Run(signal(random, (100, 30_000)), baseline=None, budget=2000).alarms
        rows = sum((alarm.end_row or 30_000) - alarm.row for alarm in alarms)
        table[name] = {"over budget": len(alarms) / 1500, "in alarm": rows / 3e6}
    print(pd.DataFrame(table).T.round(3).to_string(), end="\n\n")
    streams, kinds = faulty(random, DELAYED, 200, WATCHED)
    streams = np.hstack([white(random, (len(streams), 3000)), streams])
    for asked in (1000, None):
        for baseline in (None, BASELINE):
            alarms = Run(streams, baseline=baseline, budget=asked).alarms
            first = {a.channel: a.row - 2999 - ONSET for a in alarms[::-1] if a.row >= 3000 + ONSET}
            waits = pd.Series([first.get(f"c{n}", WATCHED) for n in range(len(streams))])
            mean = np.exp(np.log(waits.groupby(kinds).mean()).mean())
            print(f"Baseline {baseline}, budget {asked}: {mean:.1f} points to an alarm")


def delay(random):
    calm = white(random, (1500, BASELINE + 2000))
    arl0 = run_length(Run(calm, budget=1000).first_rows() - BASELINE, 2000)
    streams, kinds = faulty(random, DELAYED, 400, WATCHED)
    first = {"spcmon": Run(streams, budget=1000).first_rows() - BASELINE}
    for (name, quiet), path in zip(_charts(calm).items(), _charts(streams).values(), strict=True):
        limit = brentq(
            lambda h, q=quiet: run_length(_first_beyond(q, h), 2000) - arl0, 0.1, 20, xtol=1e-3
        )
        first[name] = _first_beyond(path, limit)
    waits = pd.DataFrame(first) - (ONSET - BASELINE) + 1
    means = waits[waits > 0].clip(upper=WATCHED).groupby(kinds, sort=False).mean()
    means.loc["geometric mean"] = np.exp(np.log(means).mean())
    print(f"Points to an alarm, with every chart at {arl0:.0f} points a false alarm")
    print(means.round(1).to_string())
    print((means.iloc[-1] / means.iloc[-1, 0]).round(2).to_dict(), end="\n\n")


def short_baselines(random):
    streams, _ = faulty(random, {"": lambda s: s.noise + 1.5}, 400, WATCHED)
    for baseline in (25, 100, 500):
        start = BASELINE - baseline
        waits = Run(streams[:, start:], baseline=baseline).first_rows() + start - ONSET + 1
        print(f"A 1.5 sigma shift, baseline {baseline}: {np.median(waits[waits > 0]):.0f} points")


def naming(random):
    streams, kinds = faulty(random, FAULTS | {"normal": lambda s: s.noise}, 1000, 32)
    names = Run(streams).last()
    print(f"\nNamed rightly after 32 points: {np.mean(names == kinds):.3f}")
    print(pd.Series(names == kinds).groupby(kinds).mean().round(3).to_dict(), end="\n\n")


def learning(random):
    streams, kinds = faulty(random, SITE, 100, 96)
    run = Run(streams)
    found = run.last("category").astype(str)
    pure = sum(max(Counter(kinds[found == category]).values()) for category in set(found))
    print(f"Unknown patterns called new: {np.mean(run.last() == 'new'):.3f}")
    print(f"Categories for each: {len(set(found)) / len(SITE):.1f}, purity {pure / len(kinds):.3f}")
    model, _ = teach(Model(), examples(*faulty(random, SITE, 5, 96)))
    print(
        f"Recognised after five examples: {np.mean(Run(streams, model=model).last() == kinds):.3f}"
    )
    known, truth = faulty(random, FAULTS, 200, 32)
    lost = np.mean(Run(known).last() == truth) - np.mean(Run(known, model=model).last() == truth)
    print(f"Built-in accuracy lost by that: {lost:.3f}")


if __name__ == "__main__":
    generator = np.random.default_rng(int(sys.argv[1]) if sys.argv[1:] else 0)
    for measure in (budget, learned, delay, short_baselines, naming, learning):
        measure(generator)
