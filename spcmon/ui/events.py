"""Which alarm matters most, and which alarms are one event."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

from spcmon.alarms.lifecycle import Priority
from spcmon.records import SECOND
from spcmon.store.entries import StoredAlarm

EVENT_SPAN = 30 * SECOND
EVENT_CHANNELS = 3
PRIORITIES: tuple[Priority, ...] = get_args(Priority)[::-1]  # the most urgent first
ACTIVE = ("unacknowledged", "acknowledged", "returned_unacknowledged")
WAITING = ("unacknowledged", "returned_unacknowledged")  # for an operator


def urgency(stored: StoredAlarm) -> tuple[int, int, int]:
    """Sorts active alarms by state, then by priority, then the newest first."""
    return ACTIVE.index(stored.state), PRIORITIES.index(stored.priority), -stored.id


@dataclass(frozen=True)
class Event:
    """One active alarm, or several that began together, in the order in which they were raised."""

    alarms: tuple[StoredAlarm, ...]

    @property
    def first_out(self) -> StoredAlarm:
        return self.alarms[0]

    @cached_property
    def worst(self) -> StoredAlarm:
        return min(self.alarms, key=urgency)

    @cached_property
    def waiting(self) -> list[int]:
        return [stored.id for stored in self.alarms if stored.state in WAITING]


def events(active: Iterable[StoredAlarm]) -> list[Event]:
    """The most urgent first. Three or more channels of a line that alarm within 30 s are one."""
    bursts: list[list[StoredAlarm]] = []
    for stored in sorted(active, key=lambda s: (s.area, s.line, _raised(s), s.id)):
        first = bursts[-1][0] if bursts else None
        same_line = first and stored.line and (first.area, first.line) == (stored.area, stored.line)
        if first and same_line and _raised(stored) - _raised(first) <= EVENT_SPAN:
            bursts[-1].append(stored)
        else:
            bursts.append([stored])
    found: list[Event] = []
    for burst in bursts:
        together = len({stored.alarm.channel for stored in burst}) >= EVENT_CHANNELS
        found += [Event(tuple(burst))] if together else [Event((stored,)) for stored in burst]
    return sorted(found, key=lambda event: urgency(event.worst))


def _raised(stored: StoredAlarm) -> int:
    return stored.stored if stored.alarm.time is None else stored.alarm.time
