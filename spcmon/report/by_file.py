"""Which of a run's files its alarms were raised in."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from pathlib import PurePath
from typing import Protocol, runtime_checkable

from spcmon.records import Alarm
from spcmon.report.outcome import Outcome


@runtime_checkable
class _OfFiles(Protocol):
    @property
    def periods(self) -> list[tuple[str, int, int]]: ...


@dataclass(frozen=True)
class AlarmedFile:
    name: str
    start: int
    end: int
    alarms: list[Alarm]  # the process alarms


def alarmed_files(outcome: Outcome) -> list[AlarmedFile]:
    """The most alarms first. Empty unless there are several files, which follow each other."""
    periods = outcome.run.periods if isinstance(outcome.run, _OfFiles) else []
    if len(periods) < 2:
        return []
    starts, alarms = [start for _, start, _ in periods], defaultdict(list)
    for alarm in outcome.process_alarms:
        alarms[max(bisect_right(starts, alarm.time or 0) - 1, 0)].append(alarm)
    names = [PurePath(place).name for place, _, _ in periods]
    if len(set(names)) < len(names):
        names = [place for place, _, _ in periods]
    files = (AlarmedFile(names[n], *periods[n][1:], alarms[n]) for n in sorted(alarms))
    return sorted(files, key=lambda file: -len(file.alarms))
