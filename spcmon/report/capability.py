"""The capability of channels that have specification limits, but no classical chart to show it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from spcmon.engine.settings import ChannelSettings, Limits, Settings
from spcmon.engine.step import Status, Step
from spcmon.records import Alarm
from spcmon.report.classical import VALUE, Tail, products_watched, while_making

if TYPE_CHECKING:
    from spcmon.charts.capability import Capability

MOST_CHANNELS = 60
MOST_VALUES = 50_000  # of one channel
_D2 = 1.128  # the mean range of two normal values, in standard deviations


@dataclass(frozen=True)
class CapabilityStudy:
    channel: str
    product: str
    capability: "Capability"
    partial: bool  # of the channel's last values only

    @property
    def least_index(self) -> float:
        return min(index.value for index in self.capability.indices.values())


class CapabilityStudies:
    def __init__(self, settings: Settings, names: tuple[str, ...]) -> None:
        self._settings = settings
        limited = [
            number
            for number, name in enumerate(names)
            if name not in settings.tags and _needs_a_study(settings.of(name))
        ]
        self.omitted, limited = max(len(limited) - MOST_CHANNELS, 0), limited[:MOST_CHANNELS]
        self._values = {names[number]: Tail(MOST_VALUES) for number in limited}
        self._places = np.full(len(names), len(limited), np.uint8)
        self._places[limited] = range(len(limited))
        self._statuses = defaultdict[str, list[Status]](list)

    def add(self, step: Step) -> None:
        """Its samples must be numbered by the `names` above."""
        if not self._values:
            return
        for status in step.statuses:
            if status.channel in self._values:
                self._statuses[status.channel].append(status)
        place = np.where(step.samples.good, self._places[step.samples.channel], len(self._values))
        ends = np.cumsum(np.bincount(place, minlength=len(self._values)))
        groups = np.split(np.argsort(place, kind="stable"), ends)
        for tail, at in zip(self._values.values(), groups, strict=False):
            values = np.empty(len(at), VALUE)
            values["row"], values["value"] = step.rows[at], step.samples.value[at]
            tail.add(values)

    def absorb(self, other: "CapabilityStudies", channels: Collection[str]) -> None:
        """Takes these channels from one that was given their steps."""
        for name in self._values.keys() & channels:
            self._values[name], self._statuses[name] = other._values[name], other._statuses[name]

    def worst_first(self, alarms: Sequence[Alarm]) -> list[CapabilityStudy]:
        alarmed = Counter(alarm.channel for alarm in alarms if alarm.detector == "art1")
        studies = (study for name in self._values for study in self._of(name, alarmed[name]))
        return sorted(studies, key=lambda study: study.least_index)

    def _of(self, name: str, alarms: int) -> list[CapabilityStudy]:
        """One for each product, from the values that came while it was being watched."""
        from spcmon.charts.capability import capability  # slow to import

        values = np.concatenate(self._values[name].parts)[-MOST_VALUES:]
        unstable = f"it had {alarms:,} pattern alarm{'s' * (alarms > 1)}" if alarms else None
        studies = []
        for product in products_watched(self._statuses[name]):
            own = while_making(product, values, self._statuses[name])["value"]
            spec = self._settings.of(name).spec_for(product)
            if spec != Limits() and len(own) > 1 and np.ptp(own) > 0:
                within = float(np.abs(np.diff(own)).mean()) / _D2
                found = capability(own, within, spec.low, spec.high, unstable=unstable)
                studies.append(CapabilityStudy(name, product, found, len(values) == MOST_VALUES))
        return studies


def _needs_a_study(entry: ChannelSettings) -> bool:
    specs = (entry.spec_for(product) for product in ("", *entry.products))
    return not (entry.ignore or entry.chart) and any(spec != Limits() for spec in specs)
