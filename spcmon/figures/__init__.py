"""Plotly figures, shared by the dashboard and the report.

A figure is a plain dictionary of lists, which is built far sooner than a `go.Figure`.
Show one with `plotly.io.to_html(figure, config=CONFIG, validate=False)`.
"""

from spcmon.figures.category import bits_figure, shape_figure
from spcmon.figures.control import control_chart
from spcmon.figures.series import Series
from spcmon.figures.theme import CONFIG, DARK, LIGHT, Figure, Theme
from spcmon.figures.wording import pattern_title

__all__ = [
    "CONFIG",
    "DARK",
    "LIGHT",
    "Figure",
    "Series",
    "Theme",
    "bits_figure",
    "control_chart",
    "pattern_title",
    "shape_figure",
]
