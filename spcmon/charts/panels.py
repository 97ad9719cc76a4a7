"""Plots subgroups: each one's statistic, its limits, and the rules that it breaks.

A chart is one panel, or two where one for the spread goes with it. The state is a row a track,
so one call serves a long recorded run or one point from each of many channels.
"""

import numpy as np

from spcmon.charts import rules
from spcmon.charts.constants import RANGES, c4, remembered_moments
from spcmon.charts.history import PLOT
from spcmon.charts.settings import RULES, Chart
from spcmon.charts.standard import MEAN_MOVING_RANGE, Standard
from spcmon.charts.subgroups import POINT, Record, Records
from spcmon.compiled import inline, kernel
from spcmon.records import Floats

STATISTICS = ("", "mean", "mr", "r", "s", "p", "np", "c", "u", "ewma", "cusum")
NOTHING, MEAN, MOVING_RANGE, RANGE, SD, P, NP, C, U, EWMA, CUSUM = range(len(STATISTICS))
_MOVING_RANGE_SD = (2 - MEAN_MOVING_RANGE**2) ** 0.5  # d3 for two values

PANEL = np.dtype(
    [
        ("statistic", "<i2"),
        ("fixed_limits", "<i2"),
        ("rules", "<i4"),
        ("lengths", "<i2", len(RULES)),
        ("sigmas", "<f8"),
        ("weight", "<f8"),
        ("slack", "<f8"),
        ("decision", "<f8"),
        ("centre", "<f8"),  # NaN until there is a baseline
        ("sigma", "<f8"),
        # What the next point carries on from.
        ("last", "<f8"),
        ("smoothed", "<f8"),
        ("variance", "<f8"),
        ("high_sum", "<f8"),
        ("low_sum", "<f8"),
        *rules.MEMORY,
    ]
)


def panels(chart: Chart, standard: Standard | None) -> Records:
    """A chart's two rows, of which the second may plot NOTHING."""
    rows = np.zeros(2, PANEL)
    rows["statistic"][: len(chart.panels)] = [STATISTICS.index(name) for name in chart.panels]
    tune(rows, chart)
    rows["centre"] = rows["smoothed"] = standard.centre if standard else np.nan
    rows["sigma"] = standard.sigma if standard else np.nan
    rows["last"] = rows["previous"] = np.nan
    return rows


def tune(rows: Records, chart: Chart) -> None:
    """Takes the settings that can change while the baseline stays."""
    for setting in ("sigmas", "weight", "slack", "decision", "fixed_limits"):
        rows[setting] = getattr(chart, setting)
    rows["lengths"] = [chart.length(rule) for rule in RULES]
    for panel in range(len(chart.panels)):
        rows["rules"][panel] = rules.mask_of(chart.rules_of(panel))


@inline
def _shewhart(state: Record, subgroup: Record, d2: float, d3: float) -> tuple[float, float, float]:
    """The statistic, and the mean and the sigma that it has in control."""
    statistic, size, sigma = state.statistic, subgroup.size, state.sigma
    if statistic == MOVING_RANGE:
        moved, state.last = abs(subgroup.mean - state.last), subgroup.mean
        return moved, MEAN_MOVING_RANGE * sigma, _MOVING_RANGE_SD * sigma
    if RANGE <= statistic <= SD and size < 2:
        return np.nan, np.nan, np.nan
    if statistic == RANGE:
        return subgroup.range, d2 * sigma, d3 * sigma
    if statistic == SD:
        share = c4(size)
        return subgroup.sd, share * sigma, np.sqrt(1 - share**2) * sigma
    if NP <= statistic <= C:
        return subgroup.mean, state.centre * size, sigma * np.sqrt(size)
    value = subgroup.mean / size if P <= statistic <= U else subgroup.mean
    return value, state.centre, sigma / np.sqrt(size)


@inline
def _smooth(state: Record, value: float, error: float) -> tuple[float, float]:
    """The EWMA (Roberts 1959), with a sigma that is exact for subgroups of any sizes."""
    weight = state.weight
    state.smoothed += weight * (value - state.smoothed)
    state.variance = (weight * error) ** 2 + (1 - weight) ** 2 * state.variance
    if state.fixed_limits:
        return state.smoothed, error * np.sqrt(weight / (2 - weight))
    return state.smoothed, np.sqrt(state.variance)


@inline
def _accumulate(state: Record, score: float, out: Record) -> None:
    """The tabular CUSUM (Page 1954), in standard errors. A signal does not reset it."""
    out.value = state.high_sum = max(state.high_sum + score - state.slack, 0.0)
    out.lower = state.low_sum = min(state.low_sum + score + state.slack, 0.0)
    out.centre, out.lcl, out.ucl = 0.0, -state.decision, state.decision
    if max(out.value, -out.lower) > state.decision + 1e-9:
        out.signals = rules.BEYOND & state.rules
        out.downward = out.signals * (-out.lower > out.value)


@kernel
def _plot(table: Records, panel: int, subgroups: Records, ranges: Floats, plots: Records) -> None:
    for at in range(len(subgroups)):
        subgroup, out = subgroups[at], plots[at]
        state = table[subgroup.track, panel]
        out.value = out.lower = out.centre = out.lcl = out.ucl = np.nan
        out.signals = out.downward = 0
        if subgroup.kind != POINT or state.statistic == NOTHING:
            continue
        if subgroup.fresh:
            rules.forget(state)
            state.last, state.smoothed = np.nan, state.centre
            state.variance = state.high_sum = state.low_sum = 0.0
        d2 = d3 = np.nan
        if state.statistic == RANGE and subgroup.size > 1:
            d2, d3 = remembered_moments(ranges, subgroup.size)
        value, centre, error = _shewhart(state, subgroup, d2, d3)
        if state.statistic == CUSUM:
            if error > 0:
                _accumulate(state, (value - centre) / error, out)
            continue
        if state.statistic == EWMA:
            value, error = _smooth(state, value, error)
        out.value, out.centre = value, centre
        out.lcl, out.ucl = centre - state.sigmas * error, centre + state.sigmas * error
        if not error > 0:
            continue
        if MOVING_RANGE <= state.statistic <= U:
            out.lcl = max(out.lcl, 0.0)
        if P <= state.statistic <= NP:
            out.ucl = min(out.ucl, 1.0 if state.statistic == P else subgroup.size)
        if value == value:
            tie = 1e-9 * error + 2e-15 * abs(state.centre)
            signals, downward = rules.broken(state, value, value - centre, error, tie)
            out.signals = signals & state.rules
            out.downward = downward & out.signals


def plot(table: Records, panel: int, subgroups: Records) -> Records:
    """One panel's points. `table` has a row for each track and a column for each panel."""
    plots = np.empty(len(subgroups), PLOT)
    _plot(table, panel, np.ascontiguousarray(subgroups), RANGES, plots)
    return plots


def plot_run(chart: Chart, standard: Standard, subgroups: Records) -> list[Records]:
    """Each panel's points, for subgroups of track 0."""
    table = panels(chart, standard)[None]
    return [plot(table, panel, subgroups) for panel in range(len(chart.panels))]
