"""The classical charts and the groups of a replay, gathered in bounded memory as it goes."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import TYPE_CHECKING, Any

import numpy as np

from spcmon.charts import review
from spcmon.charts.history import ChartBaseline, Contributions, group_key, latest
from spcmon.engine.settings import Settings
from spcmon.engine.step import Status, Step
from spcmon.figures import Figure
from spcmon.figures.classical import classical_chart, contributions, histogram
from spcmon.report.results import moments

if TYPE_CHECKING:
    from spcmon.charts.capability import Capability

MOST_CHARTS = 30
MOST_POINTS = 30_000  # of one chart
MOST_VALUES = 200_000  # of one channel
MOST_VERSIONS = MOST_PRODUCTS = 12
MOST_BLAMED = 4  # alarms of one group whose contributions are drawn
_BUCKETS_IN_ALL = 3600  # keeps the page small however many charts it has
VALUE = np.dtype([("row", "<i8"), ("value", "<f8")])


@dataclass
class Tail:
    """The last so many records."""

    most: int
    parts: list[Any] = field(default_factory=list)

    def add(self, part: Any) -> None:
        self.parts.append(part)
        if sum(map(len, self.parts)) > 2 * self.most or len(self.parts) > 100:
            self.parts = [np.concatenate(self.parts)[-self.most :].copy()]


@dataclass(frozen=True)
class Section:
    """One chart as the report shows it. Figures are places in the report's list of them."""

    title: str
    about: str
    figure: int
    versions: list[list[str]]
    rules: list[list[str]]
    capabilities: list[tuple[str, "Capability", int]]  # with the product and the histogram
    contributions: list[int]


def products_watched(statuses: Sequence[Status]) -> list[str]:
    products = dict.fromkeys(status.product for status in statuses if status.mode == "watched")
    return list(products)[:MOST_PRODUCTS]


def while_making(product: str, records: Any, statuses: Sequence[Status]) -> Any:
    """The records whose rows came while a channel was being watched on this product."""
    statuses = sorted(statuses, key=lambda status: status.row)
    made = np.array([s.product == product and s.mode in ("watched", "bad") for s in statuses])
    return records[made[np.searchsorted([s.row for s in statuses], records["row"], "right") - 1]]


class Gallery:
    def __init__(self, settings: Settings, names: tuple[str, ...]) -> None:
        self._settings = settings
        entries = ((name, settings.of(name)) for name in names if name not in settings.tags)
        charted = [name for name, entry in entries if entry.chart and not entry.ignore]
        keys = [*map(group_key, settings.groups), *charted]
        self.omitted = max(len(keys) - MOST_CHARTS, 0)
        self._points = {key: Tail(MOST_POINTS) for key in keys[:MOST_CHARTS]}
        self._values = {name: Tail(MOST_VALUES) for name in charted if name in self._points}
        self._statuses = defaultdict[str, list[Status]](list)
        self._blamed = defaultdict[str, list[Contributions]](list)
        self.limits = defaultdict[str, list[ChartBaseline]](list)

    def add(self, step: Step) -> None:
        if not self._points:
            return
        for key, points in (each for plotted in step.plotted for each in plotted.by_chart()):
            if key in self._points:
                self._points[key].add(points[-MOST_POINTS:].copy())
        for limits in step.limits:
            self.limits[limits.channel].append(limits)
        for each in step.contributions:
            self._blamed[each.chart] = [*self._blamed[each.chart], each][:MOST_BLAMED]
        for status in step.statuses:
            if status.channel in self._values:
                self._statuses[status.channel].append(status)
        samples = step.samples
        for name, tail in self._values.items():
            entry = self._settings.of(name)
            if name in samples.names and (
                entry.products or any(s is not None for s in vars(entry.spec).values())
            ):
                own = np.flatnonzero((samples.channel == samples.names.index(name)) & samples.good)
                values = np.empty(len(own), VALUE)
                values["row"], values["value"] = step.rows[own], samples.value[own]
                tail.add(values)

    def absorb(self, other: "Gallery", channels: Collection[str]) -> None:
        """Takes these channels' charts, and their groups', from one that was given their steps."""
        groups = self._settings.groups.items()
        keys = {*channels, *(group_key(n) for n, group in groups if group.channels[0] in channels)}
        for key in keys.intersection(self._points):
            self._points[key], self.limits[key] = other._points[key], other.limits[key]
            self._statuses[key], self._blamed[key] = other._statuses[key], other._blamed[key]
            if key in self._values:
                self._values[key] = other._values[key]

    @property
    def checks(self) -> list[str]:
        """The charts that end without limits, or with limits that deserve a look."""
        notes = []
        for key in self._points:
            last = self.limits[key][-1] if self.limits[key] else None
            if last is None or last.problem:
                why = last.problem if last else "the run is too short to fill its baseline"
                notes.append(f"the chart of {key} has no limits: {why}")
            elif last.caution:
                notes.append(f"the baseline of the chart of {key}: {last.caution}")
        return notes

    def points(self, key: str) -> Any:
        """The PLOTTED records of a channel, or of `group:NAME`."""
        return latest(self._points[key].parts)[-MOST_POINTS:]

    def sections(
        self, zone: tzinfo | None, axis_zone: tzinfo | None, figures: list[Figure]
    ) -> list[Section]:
        """Adds their figures to the list. Without an `axis_zone` those go by rows."""

        def moment(time: int) -> str:
            return moments([time], zone)[0].strftime("%Y-%m-%d %H:%M:%S")

        sections = []
        for key in self._points:
            chart = self._settings.of(key).chart if key in self._values else None
            points, limits = self.points(key), self.limits[key]
            starts = [(b.time if axis_zone else b.row, b) for b in limits[-MOST_VERSIONS:]]
            drawn = classical_chart(
                points["time" if axis_zone else "row"],
                review.panels_of(chart, points),
                zone=axis_zone,
                x_title="Row",
                excluded=review.left_out(limits, points),
                changes=[(at, f"Limits {b.product} {b.version}") for at, b in starts if at],
                buckets=min(400, _BUCKETS_IN_ALL // len(self._points)),
            )
            figures.append(drawn)
            figure, studies = len(figures) - 1, []
            for product, study in self._capabilities(key, points):
                studies.append((product, study, len(figures)))
                figures.append(histogram(study, self._settings.of(key).watch.unit))
            first_blame = len(figures)
            for each in self._blamed[key]:
                at = f"row {each.row:,}" if each.time is None else moment(each.time)
                figures.append(
                    contributions(each.shares, f"Contributions to {each.statistic}, {at}")
                )
            about = f"{'the last ' * (len(points) == MOST_POINTS)}{len(points):,} points"
            sections.append(
                Section(
                    f"{chart.title} of {key}"
                    if chart
                    else f"T² and Q of {key.replace(':', ' ', 1)}",
                    about + ", too few to fill a baseline" * (not limits),
                    figure,
                    review.version_rows(limits[-MOST_VERSIONS:], moment),
                    review.rule_rows(chart, points) if chart else [],
                    studies,
                    list(range(first_blame, len(figures))),
                )
            )
        return sections

    def _capabilities(self, name: str, points: Any) -> list[tuple[str, "Capability"]]:
        """One for each product, from the values that came while it was being watched."""
        entry, statuses = self._settings.of(name), self._statuses[name]
        if name not in self._values or not (
            self._values[name].parts and len(points) and entry.chart
        ):
            return []
        values = np.concatenate(self._values[name].parts)[-MOST_VALUES:]
        values = values[
            (values["row"] >= points["first_row"][0]) & (values["row"] <= points["row"][-1])
        ]
        studies = []
        for product in products_watched(statuses):
            own, seen = (while_making(product, each, statuses) for each in (points, values))
            spec = entry.spec_for(product)
            if study := review.capability_of(entry.chart, own, seen["value"], spec.low, spec.high):
                studies.append((product, study))
        return studies
