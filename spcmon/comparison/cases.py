"""What the contenders are tried on: labelled episodes and quiet stretches, dealt into folds."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from spcmon.errors import InputError
from spcmon.patterns.model import NORMAL
from spcmon.records import Floats

FOLDS = 3
FEWEST_OF_A_PATTERN, FEWEST_EPISODES = 2, 6
MOST_EPISODES, MOST_QUIET, MOST_PATTERNS = 900, 200, 50
SHORTEST_WINDOW, LONGEST_WINDOW = 16, 256  # of a window that is not asked for
QUIET_POINTS = 256
MOST_BASELINE = 5000  # points that each case starts from


@dataclass(frozen=True, eq=False)
class Channel:
    name: str
    baseline: Floats
    values: Floats  # the good ones that follow it

    @cached_property
    def scale(self) -> tuple[float, float]:
        return float(self.baseline.mean()), float(self.baseline.std(ddof=1))

    def standardised(self, values: Floats) -> Floats:
        centre, sigma = self.scale
        return np.clip((values - centre) / sigma, -1e6, 1e6)


class Span(NamedTuple):
    """Positions in a channel's values, without `end`."""

    start: int
    end: int
    pattern: str


@dataclass(frozen=True, eq=False)
class Case:
    """An episode from its onset, or a quiet stretch. Each contender meets it afresh."""

    pattern: str
    channel: Channel
    lead_in: Floats  # a window of normal points
    values: Floats
    labelled: int  # how many of the values the label covers; 0 for a quiet stretch
    fold: int = 0

    @cached_property
    def windows(self) -> Floats:
        """The window that ends on each of the values, in baseline standard deviations."""
        z = self.channel.standardised(np.concatenate([self.lead_in[1:], self.values]))
        return np.lib.stride_tricks.sliding_window_view(z, len(self.lead_in))


@dataclass(frozen=True)
class Course:
    title: str
    window: int
    episodes: list[Case]
    quiet: list[Case]
    notes: list[str]

    @property
    def patterns(self) -> list[str]:
        return list(dict.fromkeys(case.pattern for case in self.episodes))

    @property
    def normal_points(self) -> int:
        """On which false alarms are counted."""
        return sum(len(c.values) for c in self.episodes + self.quiet if c.pattern == NORMAL)

    def folds(self) -> Iterator[tuple[list[Case], list[Case]]]:
        """The cases to learn from, and those that are held out."""
        cases = self.episodes + self.quiet
        for fold in range(FOLDS):
            yield [c for c in cases if c.fold != fold], [c for c in cases if c.fold == fold]


def lay_out(title: str, labels: Mapping[Channel, Sequence[Span]], window: int | None) -> Course:
    """A channel's spans are in order and apart. No point lands in the values of two cases."""
    counts = Counter(span.pattern for spans in labels.values() for span in spans)
    patterns = [name for name, count in counts.items() if count >= FEWEST_OF_A_PATTERN]
    _check_enough(title, counts, patterns)
    lengths = [s.end - s.start for spans in labels.values() for s in spans if s.pattern in patterns]
    window = window or int(np.clip(np.median(lengths), SHORTEST_WINDOW, LONGEST_WINDOW))

    episodes: dict[str, list[Case]] = {name: [] for name in patterns}
    quiet: list[Case] = []
    for channel, spans in labels.items():
        for case in _cut(channel, spans, window):
            if not case.labelled:
                quiet.append(case)
            elif case.pattern in episodes:
                episodes[case.pattern].append(case)
    each = MOST_EPISODES // len(patterns) if len(lengths) > MOST_EPISODES else MOST_EPISODES
    kept = [case for cases in episodes.values() for case in _evenly(cases, each)]

    notes = []
    if rare := [name for name in counts if name not in episodes]:
        notes.append(f"Left out, as each is labelled only once: {', '.join(rare[:10])}.")
    if len(kept) < len(lengths):
        notes.append(f"Of {len(lengths):,} episodes, at most {each} of each pattern were used.")
    return Course(title, window, _dealt(kept), _dealt(_evenly(quiet, MOST_QUIET)), notes)


def _check_enough(title: str, counts: Counter[str], patterns: list[str]) -> None:
    if len(patterns) < 2 or sum(counts[name] for name in patterns) < FEWEST_EPISODES:
        found = ", ".join(f"{count} of {name}" for name, count in counts.most_common(5)) or "none"
        remedy = (
            f"label at least {FEWEST_EPISODES} episodes after the baseline: two or more patterns, "
            f"each {FEWEST_OF_A_PATTERN} times or more, so that some can be held out"
        )
        raise InputError(title, f"there are too few labels to compare on ({found})", remedy)
    if len(patterns) > MOST_PATTERNS:
        problem = f"there are {len(patterns)} patterns"
        raise InputError(title, problem, f"compare on at most {MOST_PATTERNS} at a time")


def _cut(channel: Channel, spans: Sequence[Span], window: int) -> Iterator[Case]:
    """Where labels lie too close for a whole window, the baseline's points fill it up."""
    values, spare = channel.values, np.resize(channel.baseline, window)
    free = 0  # the first point that no case has taken
    next_starts = [*(span.start for span in spans[1:]), len(values)]
    for span, limit in zip(spans, next_starts, strict=False):
        yield from _quiet(channel, values[free : max(span.start - window, free)], window)
        before = np.concatenate([channel.baseline[-window:], values[free : span.start][-window:]])
        lead_in = np.concatenate([spare, before])[-window:]
        own = values[span.start : min(span.start + window, limit)]
        labelled = min(span.end - span.start, window)
        yield Case(span.pattern, channel, lead_in, np.concatenate([own, spare])[:window], labelled)
        free = max(span.end, span.start + len(own))
    yield from _quiet(channel, values[free:], window)


def _quiet(channel: Channel, values: Floats, window: int) -> Iterator[Case]:
    for start in range(0, len(values) - window - SHORTEST_WINDOW + 1, window + QUIET_POINTS):
        piece = values[start : start + window + QUIET_POINTS]
        yield Case(NORMAL, channel, piece[:window], piece[window:], labelled=0)


def _evenly(cases: list[Case], most: int) -> list[Case]:
    count = min(most, len(cases))
    return [cases[at * len(cases) // count] for at in range(count)]


def _dealt(cases: list[Case]) -> list[Case]:
    return [replace(case, fold=at % FOLDS) for at, case in enumerate(cases)]
