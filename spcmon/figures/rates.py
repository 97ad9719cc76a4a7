"""Alarms in each interval, against the rate that makes a flood."""

from collections.abc import Sequence

from spcmon.figures.theme import LIGHT, Figure, Theme


def rate_figure(
    starts: Sequence[str], counts: Sequence[int], seconds: int, flood: int, *, theme: Theme = LIGHT
) -> Figure:
    """`starts` are wall times in ISO 8601, and each interval lasts `seconds`."""
    bars = {
        "type": "bar",
        "x": list(starts),
        "y": list(counts),
        "offset": 0,
        "width": 900 * seconds,  # nine tenths of it, in milliseconds
        "marker": {"color": [theme.alarm if count > flood else theme.muted for count in counts]},
        "hovertemplate": "%{y} from %{x|%H:%M}<extra></extra>",
    }
    level = {"xref": "paper", "x0": 0, "x1": 1, "y0": flood, "y1": flood}
    name = {"text": "Flood", "xref": "paper", "x": 0, "y": flood, "showarrow": False}
    layout = theme.layout(
        xaxis=theme.axis(type="date", fixedrange=True),
        yaxis=theme.axis(range=[0, 1.25 * max(flood, *counts)], fixedrange=True),
        margin={"l": 36, "r": 8, "t": 4, "b": 36},
        shapes=[{"type": "line", "line": theme.pen(theme.muted, 1, "dash")} | level],
        annotations=[name | {"xanchor": "left", "yanchor": "bottom"}],
    )
    return {"data": [bars], "layout": layout}
