"""The control chart: a channel's values over its baseline's zones, with its alarms named."""

from collections.abc import Sequence
from datetime import tzinfo

import numpy as np

from spcmon.figures.plot import Plot
from spcmon.figures.series import Series
from spcmon.figures.theme import LIGHT, Figure, Theme, tint
from spcmon.figures.wording import literal
from spcmon.records import Alarm, Baseline

MOST_CHANGES = 40  # Plotly lays out each mark by itself, so only the latest are drawn
LABEL_ROOM = 0.05  # of the plot's height, between two levels that are both named


def control_chart(
    series: Series,
    baselines: Sequence[Baseline] = (),
    alarms: Sequence[Alarm] = (),
    *,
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
    _draw_zones(chart, [baseline for baseline in baselines if baseline.sigma > 0], levels)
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


def _draw_zones(chart: Plot, baselines: Sequence[Baseline], others: Sequence[float]) -> None:
    """`others` are the other levels that the plot must have room for."""
    # The first baseline reaches back over the points that it was learned from.
    starts = [chart.start, *(chart.at(b.row, b.time, chart.start) for b in baselines[1:])]
    bounds = np.clip([*starts, chart.end], chart.start, chart.end)
    seen = [i for i in range(len(baselines)) if bounds[i] < bounds[i + 1]]
    if not seen:
        return
    x = chart.place([bounds[i + side] for i in seen for side in (0, 1)])

    def level(sigmas: int) -> list[float]:
        levels = [baselines[i].centre + sigmas * baselines[i].sigma for i in seen]
        return [y for y in levels for _ in range(2)]

    sigma, levels = baselines[seen[-1]].sigma, [*others, *level(3), *level(-3)]
    crowded = 3 * sigma < LABEL_ROOM * (float(max(levels)) - float(min(levels)))
    fill = tint(chart.theme.muted, 0.06)
    for sigmas in (3, 2, 1):
        outline = level(sigmas) + level(-sigmas)[::-1]
        chart.add("zone", x + x[::-1], outline, mode="none", fill="toself", fillcolor=fill)
    for name, sigmas, dash in (("+3σ", 3, "dash"), ("Centre", 0, "solid"), ("−3σ", -3, "dash")):
        chart.add(name, x, level(sigmas), line=chart.theme.pen(chart.theme.muted, 1, dash))
        if not (crowded and sigmas):
            chart.name_level(name, level(sigmas)[-1], chart.theme.muted, sigma)
    changes = [(i, words) for i in seen[1:] if (words := _change(*baselines[i - 1 : i + 1]))]
    for i, words in changes[-MOST_CHANGES:]:
        chart.mark_change(int(bounds[i]), words)


def _change(before: Baseline, now: Baseline) -> str:
    """What to call a change of baseline. One that has merely grown is not worth a mark."""
    if now.product != before.product:
        return now.product
    grown = not before.frozen and now.points > before.points
    return "" if grown or now.version == before.version else f"Baseline {now.version}"
