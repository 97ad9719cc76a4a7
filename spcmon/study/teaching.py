"""Teaches a group of sensors its faults, from labelled spans of a recorded run."""

from pathlib import Path

import numpy as np

from spcmon.charts import faults
from spcmon.charts.multivariate import Space
from spcmon.charts.settings import Group
from spcmon.charts.standard import UnchartableError
from spcmon.config.plant import Config
from spcmon.engine.group_categories import GroupCategories
from spcmon.errors import InputError
from spcmon.patterns.catalogue import Catalogue
from spcmon.patterns.model import Model, check_name
from spcmon.records import Ints
from spcmon.study.columns import Columns, read_columns
from spcmon.tables.run import Recorded
from spcmon.tables.side import read_side_table

MOST_WINDOWS = 2000  # of one span, evenly spaced


def teach_groups(source: Recorded, config: Config, labels: Path, model: Model) -> tuple[Model, int]:
    """The model with a box more for each label, whose `channel` is a group, and their number."""
    groups, site = config.settings().groups, Catalogue(model.categories)
    runs: dict[str, tuple[Columns, Space]] = {}
    spans = read_side_table(labels, required=("channel", "start_row", "end_row", "pattern"))
    for line, label in spans:
        place, name = f"{labels}:{line}", label["channel"].removeprefix("group:")
        if name not in groups:
            remedy = f"use one of {', '.join(groups)}" if groups else "add it under groups"
            raise InputError(place, f'the config has no group "{name}"', remedy)
        if name not in runs:
            runs[name] = _with_baseline(source, config, groups[name])
        windows = _windows(*runs[name], label["start_row"], label["end_row"], place)
        known = GroupCategories(site, name, groups[name].channels)
        known.teach(check_name(label["pattern"], place), windows)
    return site.model, len(spans)


def _with_baseline(source: Recorded, config: Config, group: Group) -> tuple[Columns, Space]:
    columns = read_columns(source, group.channels, None, None, config.hints)
    complete = columns.values[~np.isnan(columns.values).any(axis=1)]
    try:
        if len(complete) < group.baseline:
            raise UnchartableError(f"it has {len(complete):,} of {group.baseline:,} complete rows")
        return columns, Space.of(complete[: group.baseline], columns.names, group.components)
    except UnchartableError as error:
        remedy = "use a run that starts with a whole baseline in control"
        raise InputError(columns.run.place, f"there is no baseline: {error}", remedy) from None


def _windows(columns: Columns, space: Space, start: str, end: str, place: str) -> Ints:
    rows = len(columns.values)
    whole = all(text.isdecimal() and len(text) < 19 for text in (start, end))
    if not (whole and int(start) <= int(end) < rows):
        problem = f"{start[:20]} to {end[:20]} is no span of the run"
        raise InputError(place, problem, f"give rows in order, from 0 to {rows - 1:,}")
    values = columns.values[int(start) : int(end) + 1]
    values = values[~np.isnan(values).any(axis=1)]
    if len(values) < faults.FEWEST:
        problem = f"the span has {len(values)} complete rows"
        raise InputError(place, problem, f"label at least {faults.FEWEST}")
    stride = 1 + len(values) // MOST_WINDOWS
    return faults.describe(space, values, min(len(values), faults.WINDOW), stride)
