"""The classical charts, with their signals marked, and the figures that go beside them."""

from collections.abc import Mapping, Sequence
from datetime import tzinfo
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from spcmon.charts.settings import RULES
from spcmon.figures.plot import MARKED_POINTS, Plot
from spcmon.figures.series import Series
from spcmon.figures.theme import LIGHT, Figure, Theme, tint
from spcmon.figures.wording import literal, reading
from spcmon.records import Alarm, Flags, Ints

if TYPE_CHECKING:
    from spcmon.charts.capability import Capability

MOST_MARKS = 2000
MOST_LABELLED = 40
_TAGS = [rule.removeprefix("nelson").replace("we", "W") for rule in RULES]
_TIER = 0.36  # of the height, for the lower of two panels


def classical_chart(
    x: Ints,
    panels: Mapping[str, NDArray[np.void]],
    *,
    zone: tzinfo | None = None,
    x_title: str = "Point",
    excluded: Flags | None = None,
    changes: Sequence[tuple[int, str]] = (),
    alarms: Sequence[Alarm] = (),
    spec: tuple[float | None, float | None] = (None, None),
    span: tuple[int, int] | None = None,
    theme: Theme = LIGHT,
    buckets: int = 800,
) -> Figure:
    """Draws one or two panels of PLOT records, by title. With a `zone`, `x` holds times.

    `changes` are captions for places such as the end of the baseline.
    """
    start, end = span or ((int(x[0]), int(x[-1])) if len(x) else (0, 1))
    charts = [Plot(start, max(end, start + 1), zone, theme) for _ in panels]
    axes = {"yaxis2": {"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True}}
    for number, (chart, (title, plots)) in enumerate(zip(charts, panels.items(), strict=True)):
        shown = _draw_panel(chart, x, plots, buckets)
        if number == 0:
            chart.draw_spec(*spec)
            chart.draw_alarms(shown, alarms)
            if excluded is not None and excluded.any():
                _cross_out(chart, x[excluded], plots["value"][excluded])
        for trace in chart.traces if number else ():
            trace["yaxis"] = "y3"
        for note in chart.notes if number else ():
            note["yref"] = "y3"
        domain = [0, _TIER - 0.06] if number else [_TIER * (len(panels) - 1), 1]
        axes["yaxis3" if number else "yaxis"] = theme.axis(
            title={"text": literal(title)}, domain=domain, exponentformat="none"
        )
    for at, words in changes:
        if start <= at <= end:
            charts[0].mark_change(at, words)
            charts[0].notes[-1]["y"] = 1  # above the plot, clear of the lowest limit
    layout = theme.layout(
        xaxis=theme.axis(
            **charts[0].axis(x_title),
            anchor="y3" if len(panels) > 1 else "y",
            **({"range": charts[0].place(span)} if span else {}),
        ),
        margin=charts[0].margin(),
        shapes=charts[0].shapes,
        annotations=[note for chart in charts for note in chart.notes],
        hovermode="closest",
        **axes,
    )
    return {"data": [trace for chart in charts for trace in chart.traces], "layout": layout}


def _draw_panel(chart: Plot, x: Ints, plots: NDArray[np.void], buckets: int) -> Series:
    theme = chart.theme

    def thinned(column: str) -> Series:
        return Series(x, plots[column], np.isfinite(plots[column])).thin(buckets)

    limited = plots[np.isfinite(plots["ucl"])]
    for name, column, dash in (
        ("UCL", "ucl", "dash"),
        ("CL", "centre", "solid"),
        ("LCL", "lcl", "dash"),
    ):
        if not len(limited) or (name != "UCL" and np.isnan(limited["centre"][-1])):
            continue
        level = thinned(column)
        steps = np.flatnonzero(level.value[1:] != level.value[:-1])
        level = level.take(np.unique([0, *steps, *(steps + 1), len(level) - 1]))
        pen = theme.pen(theme.muted, 1, dash if len(steps) < MARKED_POINTS else "solid") | {
            "shape": "hvh"
        }
        chart.add(name, chart.place(level.x), _listed(level.value), line=pen)
        last = limited[-1]
        chart.name_level(name, float(last[column]), theme.muted, (last["ucl"] - last["lcl"]) / 60)
    shown = thinned("value")
    chart.draw_values(shown, np.empty(0, np.int64), "")
    values = plots["value"]
    if np.isfinite(plots["lower"]).any():
        chart.draw_values(thinned("lower"), np.empty(0, np.int64), "")
        values = np.where(plots["downward"] > 0, plots["lower"], values)
    _mark_signals(chart, x, values, plots["signals"])
    return shown


def _mark_signals(chart: Plot, x: Ints, values: Any, signals: Any) -> None:
    marked = np.flatnonzero(signals)
    if not len(marked):
        return
    marked = marked[:: -(-len(marked) // MOST_MARKS)]
    bits = [[b for b in range(len(RULES)) if mask >> b & 1] for mask in signals[marked].tolist()]
    names, theme = list(RULES), chart.theme
    size = (8 if len(x) <= 4 * MARKED_POINTS else 5) * theme.scale
    chart.add(
        "signals",
        chart.place(x[marked]),
        values[marked].tolist(),
        mode="markers+text" if len(marked) <= MOST_LABELLED else "markers",
        marker={"color": theme.alarm, "size": size, "symbol": "square"},
        text=[_TAGS[broken[0]] for broken in bits],
        textposition="top center",
        textfont={"color": theme.alarm, "size": 11 * theme.scale},
        hovertext=[", ".join(names[bit] for bit in broken) for broken in bits],
        hoverinfo=None,
        hovertemplate="%{y}<br>%{x}<br>%{hovertext}<extra></extra>",
        cliponaxis=False,
    )


def _cross_out(chart: Plot, x: Ints, values: Any) -> None:
    marker = {"symbol": "circle-x-open", "size": 15 * chart.theme.scale, "color": chart.theme.bad}
    places, heights = chart.place(x[:MOST_MARKS]), _listed(values[:MOST_MARKS])
    chart.add("excluded", places, heights, mode="markers", marker=marker, hoverinfo="name")


def _listed(values: Any) -> list[float | None]:
    return [value if value == value else None for value in values.tolist()]


def histogram(study: "Capability", unit: str = "", theme: Theme = LIGHT) -> Figure:
    """The values against their specification, under the curves that the indices assume."""
    edges = np.array(study.edges)
    middles, width = ((edges[1:] + edges[:-1]) / 2).tolist(), float(edges[1] - edges[0])
    bars = {"type": "bar", "name": "Values", "x": middles, "y": study.frequencies, "width": width}
    traces: list[dict[str, Any]] = [
        bars
        | {"marker": {"color": tint(theme.muted, 0.3), "line": {"color": theme.paper, "width": 1}}}
    ]
    for name, sigma, dash in (
        ("Overall", study.sigma_overall, "solid"),
        ("Within", study.sigma_within, "dash"),
    ):
        x = (study.mean + sigma * np.linspace(-4, 4, 81)).tolist()
        y = [study.count * width * NormalDist(study.mean, sigma).pdf(at) for at in x]
        traces.append(_curve(name, x, y, theme.pen(theme.line, 1.5, dash)))
    if study.percentiles and study.fitted:
        pen = theme.pen(theme.new, 2) | {"shape": "spline"}
        traces.append(_curve(study.percentiles.distribution.title(), middles, study.fitted, pen))
    stated = {"LSL": study.lsl, "Target": study.target, "USL": study.usl}
    marks = {name: at for name, at in stated.items() if at is not None}
    layout = theme.layout(
        xaxis=theme.axis(ticksuffix=f" {literal(unit)}".rstrip(), exponentformat="none"),
        yaxis=theme.axis(title={"text": "Values"}, rangemode="tozero"),
        margin={"l": 56, "r": 40, "t": 28, "b": 36},
        shapes=[
            {"type": "line", "x0": at, "x1": at, "yref": "paper", "y0": 0, "y1": 1}
            | {"line": theme.pen(theme.text, 1.5, "dot" if name == "Target" else "longdashdot")}
            for name, at in marks.items()
        ],
        annotations=[
            {"text": f"{name} {reading(at)}", "x": at, "yref": "paper", "y": 1}
            | {"yanchor": "bottom", "showarrow": False, "font": {"color": theme.text}}
            for name, at in marks.items()
        ],
        showlegend=True,
        legend={"orientation": "h", "y": -0.25, "x": 0.5, "xanchor": "center"},
    )
    return {"data": traces, "layout": layout}


def _curve(name: str, x: list[float], y: list[float], pen: dict[str, Any]) -> dict[str, Any]:
    trace = {"type": "scatter", "mode": "lines", "hoverinfo": "skip"}
    return trace | {"name": name, "x": x, "y": y, "line": pen}


def contributions(shares: Mapping[str, float], title: str, theme: Theme = LIGHT) -> Figure:
    """The channels that count most towards a statistic, the greatest on top."""
    most = sorted(shares, key=shares.__getitem__)[-12:]
    bars = {"type": "bar", "orientation": "h", "marker": {"color": theme.muted}}
    layout = theme.layout(
        xaxis=theme.axis(title={"text": literal(title)}),
        yaxis=theme.axis(type="category"),
        margin={"l": 56, "r": 24, "t": 8, "b": 36},
    )
    trace = bars | {"y": list(map(literal, most)), "x": [shares[name] for name in most]}
    return {"data": [trace], "layout": layout}
