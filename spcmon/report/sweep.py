"""How many alarms one run gives under each budget and minimum effect."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from spcmon.figures import LIGHT, Figure
from spcmon.records import SECOND
from spcmon.report.frame import fill
from spcmon.report.outcome import Outcome
from spcmon.report.summary import aligned

RATES = {"alarms_a_day": "Alarms a day", "alarms_per_1000_rows": "Alarms per 1,000 rows"}
_COLOURS = ("#1b2027", "#1460c4", "#0b8a6f", "#b36b00", "#8a3fb0", "#c22a1d")
_DASHES = ("solid", "dash", "dot", "dashdot")


def sweep_table(outcomes: Iterable[Outcome]) -> pd.DataFrame:
    """Data alarms are not counted, since neither setting bears on them."""
    rows = []
    for outcome in outcomes:
        alarms, watch, table = (
            outcome.process_alarms,
            outcome.settings.defaults.watch,
            outcome.channels,
        )
        first, last = outcome.run.span
        if last > first:
            rate = {"alarms_a_day": len(alarms) * 86_400 * SECOND / (last - first)}
        else:
            rate = {
                "alarms_per_1000_rows": 1000 * len(alarms) / max((table.good + table.bad).max(), 1)
            }
        counts = {"alarms": len(alarms), "channels_alarmed": len({a.channel for a in alarms})}
        counts["channels_watched"] = int(table.not_watched.isna().sum())
        rows.append({"arl0": watch.budget, "min_effect": watch.min_effect} | counts | rate)
    return pd.DataFrame(rows)


def _grid(table: pd.DataFrame) -> list[tuple[str, ...]]:
    """A heading, then a row for each budget with a cell for each minimum effect."""
    rate = table.columns[-1]
    rows = [("Budget in points", *(f"at least {size:g}σ" for size in table.min_effect.unique()))]
    for budget, part in table.groupby("arl0"):
        cells = (
            f"{each:,.1f} ({count:,})" for each, count in zip(part[rate], part.alarms, strict=True)
        )
        rows.append((f"{budget:,.0f}", *cells))
    return rows


def in_words(table: pd.DataFrame) -> str:
    lines = [f"{RATES[table.columns[-1]]} on all channels together (and in the run)"]
    unwatched = ["No channel could be watched; spcmon replay says why"]
    return "\n".join(lines + aligned(_grid(table)) + unwatched * (not table.channels_watched.any()))


def render(table: pd.DataFrame, title: str) -> str:
    rate = RATES[table.columns[-1]]
    return fill("sweep.html", [_figure(table)], {}, title=title, rate=rate, grid=_grid(table))


def _figure(table: pd.DataFrame) -> Figure:
    rate = table.columns[-1]
    lines: list[dict[str, Any]] = [
        {
            "type": "scatter",
            "name": f"At least {size:g}σ",
            "x": part.arl0.tolist(),
            "y": part[rate].tolist(),
            "mode": "lines+markers",
            "line": {"color": _COLOURS[at % len(_COLOURS)], "dash": _DASHES[at % len(_DASHES)]},
        }
        for at, (size, part) in enumerate(table.groupby("min_effect"))
    ]
    budgets = {"type": "log", "tickvals": table.arl0.unique().tolist(), "tickformat": ",d"}
    layout = LIGHT.layout(
        xaxis=LIGHT.axis(title={"text": "Budget, in points per false alarm"}, **budgets),
        yaxis=LIGHT.axis(title={"text": RATES[rate]}, rangemode="tozero", hoverformat=",.1f"),
        margin={"l": 56, "r": 16, "t": 16, "b": 48},
        showlegend=True,
        hovermode="x unified",
    )
    return {"data": lines, "layout": layout}
