"""The user's own labelled run."""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from spcmon.comparison.cases import MOST_BASELINE, Channel, Course, Span, lay_out
from spcmon.engine.settings import Settings
from spcmon.errors import InputError
from spcmon.patterns.tracks import FIRST_BASELINE, FULL_BASELINE
from spcmon.records import Floats
from spcmon.runtime.labelled import read_labels
from spcmon.tables.labels import Label
from spcmon.tables.run import Run


def recorded_course(
    run: Run, path: Path, baseline: int | None, window: int | None, settings: Settings | None = None
) -> Course:
    """Only channels with a label take part, as nothing says that the others are in control."""
    labels, values = read_labels(path, run, settings)
    by_channel = defaultdict[str, list[Label]](list)
    for label in sorted(labels, key=lambda label: label.start):
        by_channel[label.channel].append(label)
    spans = dict(_spans(own, values[name], baseline) for name, own in by_channel.items())
    course = lay_out(str(path), spans, window)
    notes = course.notes
    if empty := len(labels) - sum(map(len, spans.values())):
        notes = [
            *notes,
            f"Labels left out, as they hold no good value after the baseline: {empty}.",
        ]
    return replace(course, title=run.title, notes=notes)


def _spans(labels: list[Label], values: Floats, baseline: int | None) -> tuple[Channel, list[Span]]:
    """By default the baseline is the good values before the channel's first label, up to 500."""
    for earlier, later in pairwise(labels):
        if later.start <= earlier.end:
            problem = f"it overlaps the label at {earlier.place}"
            raise InputError(later.place, problem, "label each episode once, so it can be held out")
    name, place, rows = labels[0].channel, labels[0].place, np.flatnonzero(~np.isnan(values))
    count = min(
        baseline or min(FULL_BASELINE, int(np.searchsorted(rows, labels[0].start))), len(rows)
    )
    if count < (baseline or FIRST_BASELINE):
        problem = f'"{name}" has {count} good values for its baseline'
        raise InputError(
            place, problem, f"it needs {baseline or FIRST_BASELINE} before its first label"
        )
    reference = values[rows[:count]][-MOST_BASELINE:]
    if np.ptp(reference) == 0:
        problem = f'the baseline of "{name}" has no spread'
        raise InputError(place, problem, "give a longer --baseline")
    rows = rows[count:]
    ends = np.searchsorted(rows, [(label.start, label.end + 1) for label in labels]).tolist()
    spans = [Span(a, b, label.pattern) for (a, b), label in zip(ends, labels, strict=True)]
    return Channel(name, reference, values[rows]), [s for s in spans if s.end > s.start]
