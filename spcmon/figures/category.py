"""What a category looks like, and why a window was given to it."""

from collections.abc import Sequence

import numpy as np

from spcmon.figures.theme import LIGHT, Figure, Theme, tint


def shape_figure(
    shape: Sequence[float], examples: Sequence[Sequence[float]] = (), *, theme: Theme = LIGHT
) -> Figure:
    """A typical window over fainter examples, all in baseline standard deviations."""
    lines = [(example, tint(theme.muted, 0.4), 1) for example in examples]
    traces = [
        {
            "type": "scatter",
            "mode": "lines",
            "y": [float(value) for value in window],
            "line": theme.pen(colour, width),
            "hovertemplate": "%{y:.1f}σ<extra></extra>",
        }
        for window, colour, width in [*lines, (shape, theme.line, 2)]
    ]
    normal = {"type": "rect", "xref": "paper", "x0": 0, "x1": 1, "y0": -3, "y1": 3}
    normal |= {"fillcolor": tint(theme.muted, 0.1), "line": {"width": 0}, "layer": "below"}
    layout = theme.layout(
        xaxis=theme.axis(title={"text": "Points", "standoff": 4}, fixedrange=True),
        yaxis=theme.axis(ticksuffix="σ", fixedrange=True),
        margin={"l": 40, "r": 8, "t": 8, "b": 36},
        shapes=[normal],
    )
    return {"data": traces, "layout": layout}


def bits_figure(bits: bytes, template: bytes, *, theme: Theme = LIGHT) -> Figure:
    """A window's code above the winning template. Its bits that the template lacks stand out."""
    size = max(len(bits), len(template))
    window, winner = (
        np.unpackbits(np.frombuffer(code.ljust(size, b"\0"), np.uint8), bitorder="little")
        for code in (bits, template)
    )
    unmatched = window & (1 - winner)
    rows = {"Template": winner, "Window": window, "Not matched": 2 * unmatched}
    width = int(np.flatnonzero(window | winner).max(initial=0)) + 1
    cells = {
        "type": "heatmap",
        "y": list(rows),
        "z": [row[:width].tolist() for row in rows.values()],
        "zmin": 0,
        "zmax": 2,
        "colorscale": [[0, tint(theme.muted, 0.12)], [0.5, theme.line], [1, theme.alarm]],
        "showscale": False,
        "ygap": 6,
        "hovertemplate": "%{y}, bit %{x}<extra></extra>",
    }
    layout = theme.layout(
        xaxis=theme.axis(title={"text": "Bit", "standoff": 4}, fixedrange=True),
        yaxis=theme.axis(autorange="reversed", showline=False, ticks="", fixedrange=True),
        margin={"l": 88, "r": 8, "t": 4, "b": 36},
    )
    return {"data": [cells], "layout": layout}
