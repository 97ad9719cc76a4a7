"""What signals mean: how often a process in control gives them, and when there are too many."""

import math
from dataclasses import replace

import numpy as np

from spcmon.charts import rules
from spcmon.charts.panels import plot_run
from spcmon.charts.settings import Chart, Subgrouping
from spcmon.charts.standard import Standard
from spcmon.charts.subgroups import Records, gather_run

_SIMULATED = 400_000  # points, which puts an interval of 370 within 3 %
_USUAL_SUBGROUP, _LARGEST_SIMULATED = 5, 10
_BEYOND_SHARE, _MARKED_SHARE = 0.005, 0.04  # of the points of a chart in control, at most


def points_per_false_alarm(chart: Chart, clear_after: int) -> float:
    """For the rules that alarm, by running the chart on normal data with known limits.

    Counts are taken to be large enough to be normal, as their limits also assume.
    """
    size = min(chart.subgroup.count or _USUAL_SUBGROUP, _LARGEST_SIMULATED) if chart.subgroup else 1
    model = replace(chart, subgroup=Subgrouping(size) if size > 1 else None)
    if chart.counts:
        model, size = replace(model, type="i", subgroup=None, size=None), 1
    values = np.random.default_rng(0).standard_normal(_SIMULATED * size)
    plots = plot_run(model, Standard(0, 1), gather_run(model, values))[: len(chart.panels)]
    signals = np.bitwise_or.reduce([panel["signals"] for panel in plots])
    marked = np.flatnonzero(signals & rules.mask_of(chart.alarm_on))
    episodes = np.count_nonzero(np.diff(marked) > clear_after) + 1
    return _SIMULATED / episodes


def instability(chart: Chart, plots: list[Records]) -> str | None:
    """Why these points are not those of a stable process, if they are not.

    In a short study any point beyond the limits counts. A long one is allowed what chance gives.
    """
    count = len(plots[0])
    # A moving range is beyond its limit in one point of a hundred, and a run repeats its signal.
    telling = [p["signals"] for p, name in zip(plots, chart.panels, strict=True) if name != "mr"]
    beyond = sum(np.count_nonzero(signals & rules.BEYOND) for signals in telling)
    expected = _BEYOND_SHARE * count * len(telling) * (4 if chart.type in ("ewma", "cusum") else 1)
    if beyond > (0 if count < 300 else expected + 3 * math.sqrt(expected)):
        are = "is" if beyond == 1 else "are"
        return f"{beyond:,} of {count:,} points {are} beyond the control limits"
    marked = np.count_nonzero(np.bitwise_or.reduce([panel["signals"] for panel in plots]))
    if marked > _MARKED_SHARE * count + 4 * math.sqrt(_MARKED_SHARE * count):
        return f"{marked:,} of {count:,} points break a rule"
    return None
