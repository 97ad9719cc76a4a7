"""What passes between the player of a recorded run and the dashboard's process."""

from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path
from typing import Literal

SPEEDS = (1, 3, 10, 30, 100, 300, 1000, 3000, 10_000, 100_000, 1_000_000)  # times real time


@dataclass(frozen=True)
class Position:
    """Where a playback stands. Times are the run's own."""

    store: Path  # another one after each step back
    title: str
    about: tuple[str, ...]  # what was understood, and what deserves a second look
    zone: tzinfo
    start: int
    end: int
    alarms: int  # in the whole run
    marks: tuple[int, ...]  # where they are, in thousandths of the run
    now: int
    speed: int
    next_alarm: int | None = None
    playing: bool = True
    busy: str = ""  # such as "Seeking"
    problem: str = ""  # why the last upload could not be used


@dataclass(frozen=True)
class Order:
    """`number` is a speed, or for a seek thousandths of the run."""

    verb: Literal["play", "pause", "speed", "seek", "next", "load"]
    number: int = 0
    file: Path | None = None
