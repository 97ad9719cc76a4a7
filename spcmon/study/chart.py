"""Reads what a chart needs of a run, and makes a study of it."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np

from spcmon.charts.settings import OF_COUNTS, Subgrouping
from spcmon.errors import InputError
from spcmon.study import joint, single
from spcmon.study.columns import Columns, read_columns
from spcmon.study.request import GROUP_TYPES, Request
from spcmon.study.result import Study
from spcmon.tables.hints import checked_hints
from spcmon.tables.run import Recorded

_OF_SINGLES = ("i", "mr", "ewma", "cusum")
_ONE_COLUMN = ("i", "mr", *OF_COUNTS)


def make_study(
    source: Recorded, options: dict[str, Any], progress: Callable[[float], None] | None = None
) -> Study:
    """Options that are neither `config` nor a `Request`'s are hints for reading the file."""
    stated = {name: option for name, option in options.items() if option is not None}
    stated["type"] = str(stated["type"]).strip().lower().replace("_", "-")
    request = Request(**{f.name: stated.pop(f.name) for f in fields(Request) if f.name in stated})
    plant = None
    if config := stated.pop("config", None):
        from spcmon.config.load import load_config  # slow to import

        plant = load_config(config)
        stated = plant.hints.model_dump(exclude_defaults=True, exclude={"keep"}) | stated
    hints = checked_hints(stated)

    def read(sizes: str | None, ids: str | None) -> Columns:
        columns = read_columns(source, request.values, sizes, ids, hints, progress)
        if plant:
            columns.follow(plant.settings())
        return columns

    if request.type in GROUP_TYPES:
        return joint.study_of(request, read(None, None))

    subgroup, size = request.subgrouping, request.sample_size
    if request.type not in _ONE_COLUMN and isinstance(size, float) and size % 1 == 0:
        subgroup, size = subgroup or Subgrouping(count=int(size)), None
    columns = read(size if isinstance(size, str) else None, subgroup.by if subgroup else None)
    if len(columns.names) > 1:
        if request.type in _ONE_COLUMN or not request.values:
            listed = ", ".join(f'"{name}"' for name in columns.names[:20])
            raise InputError(
                columns.run.place, "it has several columns", f"give --value one of {listed}"
            )
        subgroup = subgroup or Subgrouping(by="row")
    elif request.type in _OF_SINGLES and columns.ids is not None and np.diff(columns.ids).all():
        subgroup = None  # the ids only label the values
    return single.study_of(request, request.chart(subgroup, size), columns)
