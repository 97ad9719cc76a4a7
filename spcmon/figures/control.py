"""The control chart: a channel's values over its zones or expected band, with its alarms named."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from itertools import groupby

import numpy as np

from spcmon.figures.plot import Plot
from spcmon.figures.series import Series
from spcmon.figures.theme import LIGHT, Figure, Theme, tint
from spcmon.figures.wording import literal
from spcmon.records import Alarm, Baseline, Changeover

MOST_CHANGES = 40  # Plotly lays out each mark by itself, so only the latest are drawn
LABEL_ROOM = 0.05  # of the plot's height, between two levels that are both named


def control_chart(
    series: Series,
    baselines: Sequence[Baseline] = (),
    alarms: Sequence[Alarm] = (),
    *,
    changeovers: Sequence[Changeover] = (),
    zone: tzinfo | None = None,
    unit: str = "",
    spec: tuple[float | None, float | None] = (None, None),
    span: tuple[int, int] | None = None,
    theme: Theme = LIGHT,
    buckets: int = 800,
) -> Figure:
    """Draws one channel.

    With a `zone`, `series.x` and `span` are times, shown in that zone; without, they are rows.
    `baselines` are in the order in which they came into force. `spec` is (lower, upper).
    """
    start, end = span or ((int(series.x[0]), int(series.x[-1])) if len(series) else (0, 1))
    chart = Plot(start, max(end, start + 1), zone, theme)
    shown = series.thin(buckets)
    gaps = shown.gaps(at_least=2 * (end - start) / buckets) if zone else np.empty(0, np.int64)
    levels = [*shown.value[shown.usable], *(limit for limit in spec if limit is not None)]
    usable = [baseline for baseline in baselines if baseline.sigma > 0 or baseline.band]
    _draw_baselines(chart, list(_in_force(usable, changeovers)), levels, buckets)
    chart.draw_spec(*spec)
    chart.draw_missing(shown, gaps)
    chart.draw_values(shown, gaps, unit)
    chart.draw_alarms(shown, alarms)
    layout = theme.layout(
        xaxis=theme.axis(
            range=chart.place([chart.start, chart.end]),
            **chart.axis("Row"),
        ),
        yaxis=theme.axis(title={"text": literal(unit)}, exponentformat="none"),
        yaxis2={"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True},
        margin=chart.margin(),
        shapes=chart.shapes,
        annotations=chart.notes,
        hovermode="closest",
        meta={"offset": chart.times.offset if chart.times else ""},
    )
    return {"data": chart.traces, "layout": layout}


def _in_force(
    baselines: Sequence[Baseline], changeovers: Sequence[Changeover]
) -> Iterator[Baseline]:
    """A product's last baseline comes into force again each time that the product returns."""
    latest, product = dict[str, Baseline](), None
    both: list[Changeover | Baseline] = [*changeovers, *baselines]
    for each in sorted(both, key=lambda each: each.row):
        if isinstance(each, Baseline):
            latest[each.product] = each
            if product is None or each.product in (product, ""):
                yield each
        elif each.product != product:
            product = each.product
            if product in latest:
                yield replace(latest[product], row=each.row, time=each.time)


@dataclass(frozen=True)
class _Stretch:
    """The part of the plot in which one version of the baseline was in force."""

    start: int
    end: int
    baseline: Baseline


def _draw_baselines(
    chart: Plot, baselines: Sequence[Baseline], others: Sequence[float], buckets: int
) -> None:
    """`others` are the other levels that the plot must have room for."""
    if not baselines:
        return
    starts = [chart.at(b.row, b.time, chart.start) for b in baselines]
    if not baselines[0].band:  # a stated baseline reaches back over the points that it is made of
        starts[0] = chart.start
    bounds = np.clip([*starts, chart.end], chart.start, chart.end).tolist()
    seen = [i for i in range(len(baselines)) if bounds[i] < bounds[i + 1]]
    stretches = [_Stretch(bounds[i], bounds[i + 1], baselines[i]) for i in seen]
    for learned, run in groupby(stretches, key=lambda stretch: bool(stretch.baseline.band)):
        if learned:
            _draw_band(chart, list(run), buckets)
        else:
            _draw_zones(chart, list(run))
    if stretches:
        _name_levels(chart, stretches[-1].baseline, others)
    changes = [(i, words) for i in seen[1:] if (words := _change(*baselines[i - 1 : i + 1]))]
    for i, words in changes[-MOST_CHANGES:]:
        chart.mark_change(bounds[i], words)


def _draw_zones(chart: Plot, stretches: Sequence[_Stretch]) -> None:
    x = chart.place([end for each in stretches for end in (each.start, each.end)])

    def level(sigmas: int) -> list[float]:
        levels = [each.baseline.centre + sigmas * each.baseline.sigma for each in stretches]
        return [y for y in levels for _ in range(2)]

    fill = tint(chart.theme.muted, 0.06)
    for sigmas in (3, 2, 1):
        outline = level(sigmas) + level(-sigmas)[::-1]
        chart.add("zone", x + x[::-1], outline, mode="none", fill="toself", fillcolor=fill)
    for name, sigmas, dash in (("+3σ", 3, "dash"), ("Centre", 0, "solid"), ("−3σ", -3, "dash")):
        chart.add(name, x, level(sigmas), line=chart.theme.pen(chart.theme.muted, 1, dash))


def _draw_band(chart: Plot, stretches: Sequence[_Stretch], buckets: int) -> None:
    """Of the versions that begin within one bucket, the last is drawn for all."""
    starts = np.array([each.start for each in stretches])
    bucket = (starts - chart.start) // max((chart.end - chart.start) // buckets, 1)
    firsts = np.flatnonzero(np.diff(bucket, prepend=-1)).tolist()
    lasts = np.flatnonzero(np.diff(bucket, append=-1)).tolist()
    ends = [(stretches[i].start, stretches[j].end) for i, j in zip(firsts, lasts, strict=True)]
    x = chart.place(np.ravel(ends))
    low, high = np.repeat([stretches[i].baseline.band for i in lasts], 2, axis=0).T.tolist()
    fill = tint(chart.theme.muted, 0.12)
    chart.add("band", x + x[::-1], high + low[::-1], mode="none", fill="toself", fillcolor=fill)
    for name, edge in (("High", high), ("Low", low)):
        chart.add(name, x, edge, line=chart.theme.pen(tint(chart.theme.muted, 0.6), 1))


def _name_levels(chart: Plot, baseline: Baseline, others: Sequence[float]) -> None:
    """At the right of the plot, as far as there is room."""
    centre, sigma, colour = baseline.centre, baseline.sigma, chart.theme.muted
    if baseline.band:  # each name keeps to its own side, so they never overlap
        chart.name_level("Low", baseline.band[0], colour, sigma, yanchor="top")
        chart.name_level("High", baseline.band[1], colour, sigma, yanchor="bottom")
        return
    levels = [*map(float, others), centre + 3 * sigma, centre - 3 * sigma]
    crowded = 3 * sigma < LABEL_ROOM * (max(levels) - min(levels))
    for name, sigmas in (("+3σ", 3), ("Centre", 0), ("−3σ", -3)):
        if not (crowded and sigmas):
            chart.name_level(name, centre + sigmas * sigma, colour, sigma)


def _change(before: Baseline, now: Baseline) -> str:
    """What to call a change of baseline. One that has merely learned more is not worth a mark."""
    if now.product != before.product:
        return now.product
    if now.version == before.version:
        return ""
    if now.band:
        if not before.is_learning:
            return "" if now.frozen else "Learning"
        return "Frozen" if now.frozen else ""
    grown = not (before.frozen or before.band) and now.points > before.points
    return "" if grown else f"Baseline {now.version}"
