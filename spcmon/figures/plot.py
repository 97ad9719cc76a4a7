"""What every chart of samples is drawn with: its axis, values, limits, marks and alarms."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from spcmon.figures.series import Series, runs
from spcmon.figures.theme import Theme, tint
from spcmon.figures.wall_time import TimeAxis
from spcmon.figures.wording import alarm_title, literal, reading
from spcmon.records import Alarm

LABEL_ROWS = 3
CHARACTER_WIDTH = 0.008  # as a share of the plot's width
MARKED_POINTS = 150  # up to this many, each sample gets a marker


@dataclass
class Plot:
    """Gathers the traces, shapes and notes of one panel."""

    start: int
    end: int
    zone: tzinfo | None
    theme: Theme
    traces: list[dict[str, Any]] = field(default_factory=list)
    shapes: list[dict[str, Any]] = field(default_factory=list)
    notes: list[dict[str, Any]] = field(default_factory=list)
    label_ends: list[float] = field(default_factory=list)  # how far each row of labels is filled

    @cached_property
    def times(self) -> TimeAxis | None:
        return TimeAxis.over(self.start, self.end, self.zone) if self.zone else None

    def axis(self, title: str) -> dict[str, Any]:
        """`title` says what is counted where there are no times."""
        return self.times.look if self.times else {"type": "linear", "title": {"text": title}}

    def margin(self) -> dict[str, int]:
        top = 14 + 20 * max(1, len(self.label_ends))
        return {"l": 56, "r": 112, "t": top, "b": self.times.room if self.times else 36}

    def place(self, x: ArrayLike) -> list[Any]:
        return self.times.place(x) if self.times else list(np.asarray(x, np.int64).tolist())

    def hover(self, words: str, x: ArrayLike) -> dict[str, Any]:
        """Says `words`, and then the row, or the time as the plant's clocks showed it."""
        read = self.times.as_read(x) if self.times and self.times.changes else None
        template = f"{words}%{{{'customdata' if read else 'x'}}}<extra></extra>"
        return {"hoverinfo": None, "hovertemplate": template, "customdata": read}

    def at(self, row: int | None, time: int | None, otherwise: int) -> int:
        x = time if self.zone else row
        return otherwise if x is None else x

    def mark_change(self, x: int, words: str) -> None:
        (where,) = self.place([x])
        self.shapes.append(
            {"type": "line", "x0": where, "x1": where, "yref": "paper", "y0": 0, "y1": 1}
            | {"line": self.theme.pen(self.theme.muted, 1, "dot")}
        )
        self.note(literal(words), self.theme.muted, x=where, yref="paper", y=0, yanchor="bottom")

    def draw_spec(self, lower: float | None, upper: float | None) -> None:
        for name, limit in (("LSL", lower), ("USL", upper)):
            if limit is not None:
                x = self.place([self.start, self.end])
                self.add(
                    name,
                    x,
                    [limit, limit],
                    line=self.theme.pen(self.theme.text, 1.5, "longdashdot"),
                )
                self.note(
                    f"{name} {limit:g}",
                    self.theme.text,
                    xref="paper",
                    x=0,
                    y=limit,
                    yanchor="bottom",
                )

    def draw_missing(self, series: Series, gaps: ArrayLike) -> None:
        x = series.x.tolist()
        silent = [(x[i], x[i + 1]) for i in np.asarray(gaps)]
        bad = [(x[max(a - 1, 0)], x[min(b + 1, len(x) - 1)]) for a, b in runs(~series.usable)]
        for name, spans, hatch in (("No data", silent, "/"), ("Bad data", bad, "x")):
            pattern = {"shape": hatch, "fgcolor": tint(self.theme.bad, 0.45), "solidity": 0.12}
            self.bands(name, spans, self.theme.bad, 0.05, fillpattern=pattern)

    def draw_values(self, series: Series, gaps: ArrayLike, unit: str) -> None:
        after = np.asarray(gaps) + 1
        x = np.insert(series.x, after, series.x[after])
        y = np.insert(np.where(series.usable, series.value, np.nan), after, np.nan)
        drawn = np.pad(~np.isnan(y), 1)
        alone = drawn[1:-1] & ~drawn[:-2] & ~drawn[2:]  # a line cannot show these
        places, values = self.place(x), [None if v != v else v for v in y.tolist()]
        words = f"%{{y}} {literal(unit)}<br>"
        dots = {"color": self.theme.line, "size": 4 * self.theme.scale}
        mode = "lines+markers" if len(x) <= MARKED_POINTS else "lines"
        line = self.theme.pen(self.theme.line, 1.3)
        self.add("value", places, values, mode=mode, line=line, marker=dots, **self.hover(words, x))
        if alone.any():
            self.add(
                "lone value",
                self.place(x[alone]),
                y[alone].tolist(),
                mode="markers",
                marker=dots,
                **self.hover(words, x[alone]),
            )

    def draw_alarms(self, series: Series, alarms: Sequence[Alarm]) -> None:
        spans: dict[str, list[tuple[int, int]]] = {}
        marks: list[tuple[int, str, str]] = []
        for alarm in sorted(alarms, key=lambda alarm: alarm.onset_row):
            raised = self.at(alarm.row, alarm.time, self.start)
            first = self.at(alarm.onset_row, alarm.onset_time, raised)
            last = self.at(alarm.end_row, alarm.end_time, self.end)
            if last < self.start or first > self.end:
                continue
            colour = self.theme.bad if alarm.detector == "data" else self.theme.alarm
            colour = self.theme.new if alarm.pattern == "new" else colour
            spans.setdefault(colour, []).append((max(first, self.start), min(last, self.end)))
            marks.append((raised, colour, literal(alarm_title(alarm))))
            self.label(max(first, self.start), alarm_title(alarm), colour)
        for colour, shaded in spans.items():
            self.bands("alarm", shaded, colour, 0.13)
        usable = series.take(series.usable)
        marks = [mark for mark in marks if self.start <= mark[0] <= self.end]
        if marks and len(usable):
            x, colours, words = (list(column) for column in zip(*marks, strict=True))
            self.add(
                "raised",
                self.place(x),
                np.interp(x, usable.x, usable.value).tolist(),
                mode="markers",
                marker={"symbol": "diamond", "size": 11 * self.theme.scale, "color": colours}
                | {"line": {"color": self.theme.paper, "width": 1.5}},
                text=words,
                **self.hover("%{text}<br>raised at ", x),
            )

    def label(self, x: int, words: str, colour: str) -> None:
        """Names an alarm above the plot, in the first row that has room. Hovering names all."""
        left = (x - self.start) / (self.end - self.start)
        row = next((i for i, end in enumerate(self.label_ends) if end <= left), None)
        if row is None:
            if len(self.label_ends) == LABEL_ROWS:
                return
            row = len(self.label_ends)
            self.label_ends.append(0)
        self.label_ends[row] = left + CHARACTER_WIDTH * (len(words) + 2)
        place = {"x": self.place([x])[0], "yref": "paper", "y": 1, "yanchor": "bottom"}
        self.note(f"<b>{literal(words)}</b>", colour, yshift=20 * row * self.theme.scale, **place)

    def bands(
        self, name: str, spans: Sequence[tuple[int, int]], colour: str, opacity: float, **more: Any
    ) -> None:
        """Shades spans over the plot's whole height, as one trace however many they are."""
        if spans:
            x = self.place([x for left, right in spans for x in (left, left, right, right, left)])
            y = [0, 1, 1, 0, None] * len(spans)
            style = {"fill": "toself", "fillcolor": tint(colour, opacity), "yaxis": "y2"}
            if name != "alarm":
                style |= {"hoveron": "fills", "hoverinfo": "text", "text": name}
            self.add(name, x, y, line=self.theme.pen(tint(colour, 0.3), 1), **style, **more)

    def name_level(self, name: str, y: float, colour: str, sigma: float, **place: Any) -> None:
        self.note(f"{name} {reading(y, sigma)}", colour, xref="paper", x=1, y=y, xshift=4, **place)

    def add(self, name: str, x: list[Any], y: Sequence[float | None], **style: Any) -> None:
        trace = {"type": "scatter", "name": name, "mode": "lines", "hoverinfo": "skip"} | style
        self.traces.append({"x": x, "y": y} | {k: v for k, v in trace.items() if v is not None})

    def note(self, text: str, colour: str, **place: Any) -> None:
        font = {"color": colour, "size": 12 * self.theme.scale}
        self.notes.append(
            {"text": text, "showarrow": False, "font": font, "xanchor": "left"} | place
        )
