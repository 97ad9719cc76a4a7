"""The words for charts and their figures, on screens and pages alike."""

import math
from typing import TYPE_CHECKING

from spcmon.charts.settings import Chart

if TYPE_CHECKING:
    from spcmon.charts.capability import Capability

_STATISTICS = {
    "mean": "Mean",
    "mr": "Moving range",
    "r": "Range",
    "s": "Standard deviation",
    "p": "Share defective",
    "np": "Defectives",
    "c": "Defects",
    "u": "Defects per unit",
    "ewma": "EWMA",
    "cusum": "CUSUM",
}


def statistics(chart: Chart) -> list[str]:
    """What each panel plots."""
    names = [_STATISTICS[panel] for panel in chart.panels]
    return ["Value", *names[1:]] if chart.type == "i" else names


def number(value: float, scale: float = 0.0) -> str:
    """With the digits that show `scale` to four figures, and five of its own at least."""
    if not math.isfinite(value):
        return ""
    above = math.log10(abs(value) / scale) if value and scale > 0 else 0
    return f"{value:.{min(max(5, math.ceil(above) + 3), 15)}g}"


def index_rows(study: "Capability") -> list[list[str]]:
    """A table of the indices, with its header."""
    rows = [["Index", "Value", f"{100 * study.confidence:g} % interval"]]
    rows += [
        [name, f"{index.value:.3f}", f"{index.lower:.3f} to {index.upper:.3f}"]
        for name, index in study.indices.items()
    ]
    if found := study.percentiles:
        how = f"percentiles, {found.distribution}"
        rows += [[f"{name} ({how})", f"{ratio:.3f}", ""] for name, ratio in found.indices.items()]
    return rows


def ppm_rows(study: "Capability") -> list[list[str]]:
    """A table of the parts per million out of specification, with its header."""
    rows = [["ppm", "Below LSL", "Above USL", "Total"]]
    for model, sides in study.ppm.items():
        name = "Observed" if model == "observed" else f"Expected, {model}"
        cells = [f"{ppm:,.0f}" if ppm >= 100 else f"{ppm:.2f}" for ppm in sides.values()]
        rows.append(
            [name, cells[0] * (study.lsl is not None), cells[1] * (study.usl is not None), cells[2]]
        )
    return rows


def basis(study: "Capability") -> str:
    return (
        f"{study.count:,} values, mean {number(study.mean, study.sigma_overall)}, "
        f"sigma {number(study.sigma_within)} within and {number(study.sigma_overall)} overall"
    )
