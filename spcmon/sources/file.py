"""Follows a file, or the files of a folder, through rotation and truncation.

No file is held open between two looks, because Windows would then refuse to rename it.
"""

import logging
import math
import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from spcmon.errors import InputError
from spcmon.records import NO_SAMPLES, NO_TIME, SECOND, Batch
from spcmon.sources import newest_first
from spcmon.sources.bookmark import LATE, Bookmark, checksum
from spcmon.sources.lines import HEAD, LONG_WAIT, LONGEST_LINE, Lines
from spcmon.sources.link import Link
from spcmon.sources.pace import Pace
from spcmon.sources.protocol import WAIT, Delivery, now
from spcmon.sources.settings import FileSettings
from spcmon.tables.hints import matches

TABLES = ("*.csv", "*.tsv", "*.txt", "*.dat", "*.log", "*.prn", "*.asc", "*.jsonl", "*.ndjson")
NOT_TABLES = (".*", "~*", "readme*", "alarms.csv", "channels.csv")
CHUNK = 1 << 18
FEWEST_LINES = 4  # to read at a time, however long they are
LOOK_EVERY = 0.05
STILL = 1.0  # seconds without a change, after which a rewrite or a last line is taken as complete
BEGAN = "/began"  # a part of the position that no file can be named like
BREAKS = b"\r\n\0"  # the bytes of a line break, in any encoding

log = logging.getLogger(__name__)


@dataclass
class Followed:
    mark: Bookmark = field(default_factory=Bookmark)
    lines: Lines | None = None  # kept only while the file is in use
    status: tuple[int, int] = (0, 0)  # its size and time of change at the last look
    changed: float = 0.0  # when that was first seen
    exhausted: bool = False  # no whole line is left
    lost: float | None = None  # since when the bookmark has not been found
    patience: float | None = None  # with a last line that has no break, once that is judged
    above: list[bytes] = field(default_factory=list)  # the unread rows of a newest-first file
    gathered: tuple[int, int] = (0, 0)  # its status when they were found
    remarked: bool = False  # the log has spoken of such a line
    sought: float | None = None  # since when the rows last read from that have not been found


class FileSource:
    def __init__(self, settings: FileSettings, link: Link) -> None:
        self._settings, self._link, self._collector = settings, link, link.collector
        self._pace, self._behind = Pace(LOOK_EVERY), False

    def open(self) -> None:
        path = self._settings.path
        self._single = not (path.is_dir() or "*" in path.name or "?" in path.name)
        self._folder = path if path.is_dir() else path.parent
        self._patterns = TABLES if path.is_dir() else (path.name,)
        positions = self._link.positions()
        self._began = positions.get(BEGAN) or now()
        self._collector.positions[BEGAN] = self._began
        self._files = {name: Followed(mark) for name, mark in Bookmark.stored(positions).items()}
        if not (self._folder if self._files or not self._single else path).exists():
            raise InputError(path, "it does not exist", "check the path, or wait for its writer")

    def read(self) -> Delivery | None:
        if not self._behind:
            if not self._pace.due():
                return None
            started = time.thread_time()
            self._look()
            self._pace.seconds = max(LOOK_EVERY, 20 * (time.thread_time() - started))
        batch = None
        with suppress(FileNotFoundError):  # renamed just now; the next look will find it
            batch = self._read_next()
        self._behind = batch is not None and any(not f.exhausted for f in self._files.values())
        return self._collector.deliver(batch, behind=self._behind)

    def acknowledge(self, delivery: Delivery) -> None:
        """The bookmarks are in the store, and the files are never written to."""

    def close(self) -> None:
        """Nothing is held open."""

    def _look(self) -> None:
        """Bring the table of followed files up to date with the folder."""
        listing = self._list()
        for name, file in self._files.items():
            if listing.get(name) != file.status or file.lost:
                file.status, file.changed = listing.get(name, (0, 0)), time.monotonic()
                file.exhausted, file.patience = file.status[0] == file.mark.offset, None
                found = name in listing and file.mark.is_in(self._folder / name)
                file.lost = None if found else file.lost or time.monotonic()
        if any(file.lost for file in self._files.values()):
            self._search(listing)
        if not any(file.lost for file in self._files.values()):
            for name in listing.keys() - self._files.keys():
                if self._is_ours(name, listing[name]):
                    self._files[name] = Followed(status=listing[name], changed=time.monotonic())

    def _list(self) -> dict[str, tuple[int, int]]:
        """The files that are followed, and those that they may have been renamed to."""
        stem, listing = self._settings.path.stem.casefold(), {}
        with os.scandir(self._folder) as entries:
            for entry in entries:
                if self._single and not entry.name.casefold().startswith(stem):
                    continue
                with suppress(FileNotFoundError):
                    if entry.is_file():  # Windows' listing lags behind a file that is open
                        status = Path(entry).stat()
                        listing[entry.name] = status.st_size, status.st_mtime_ns // 1000
        return listing

    def _search(self, listing: dict[str, tuple[int, int]]) -> None:
        """Move each lost bookmark to the file that now holds its rows, or give it up."""
        lost = {name: file for name, file in self._files.items() if file.lost}
        files = {name: file for name, file in self._files.items() if name not in lost}
        fresh = {name for name, file in files.items() if not file.mark.begun}
        waiting = {}
        for name, file in lost.items():
            free = (n for n in listing if n not in files or n in fresh)
            large = (n for n in free if listing[n][0] >= file.mark.offset > 0)
            if moved := next((n for n in large if file.mark.is_in(self._folder / n)), None):
                file.mark.ended |= not matches(moved, self._patterns)
                files[moved] = Followed(file.mark, None, listing[moved], file.changed)
                fresh.discard(moved)
                self._forget(name)
                self._collector.positions |= file.mark.parts(moved)
            elif name in listing and self._has_turned(name, file):
                files[name] = file
            elif file.mark.begun and time.monotonic() - (file.lost or 0) < STILL:
                waiting[name] = file  # it may be half way through being saved anew
            else:
                self._forget(name)
                if file.mark.offset and name in listing and matches(name, self._patterns):
                    self._collector.gap(
                        f"{name} was truncated or replaced, and is read again from its header; "
                        "any rows that were written just before are missing"
                    )
        self._files = waiting | files

    def _forget(self, name: str) -> None:
        """Unless another bookmark has just moved to that name."""
        for part in (name, name + LATE):
            self._collector.positions.setdefault(part, None)

    def _has_turned(self, name: str, file: Followed) -> bool:
        """Whether a file that had one row has gained others above it."""
        if not 0 < file.status[0] <= HEAD:
            return False
        with suppress(FileNotFoundError, InputError):
            lines = Lines(data := (self._folder / name).read_bytes(), self._settings, name)
            if lines.reader and (newest := newest_first.turned(data, lines, file.mark)):
                file.mark = Bookmark(head=lines.head_length, time=file.mark.time, newest=newest)
                file.lines = file.lost = None
                return True
        return False

    def _is_ours(self, name: str, status: tuple[int, int]) -> bool:
        if matches(name, self._patterns):
            return self._single or not matches(name, NOT_TABLES)
        rotated = re.fullmatch(rf"{re.escape(self._settings.path.name)}[-._][-_\d]+", name)
        downwards = all(file.mark.newest is None for file in self._files.values())
        if not (self._single and rotated and downwards and status[1] > self._began):
            return False
        # It came and went between two looks, unless it is a copy of what is still to be truncated.
        with (
            suppress(FileNotFoundError),
            (self._folder / name).open("rb") as copy,
            self._settings.path.open("rb") as live,
        ):
            return not live.read(CHUNK).startswith(copy.read(CHUNK))
        return True

    def _read_next(self) -> Batch | None:
        """The next rows of the file whose rows are oldest."""
        usable = {name: file for name, file in self._files.items() if not file.lost}
        deadline = time.monotonic() + 5 * WAIT
        for name, file in usable.items():
            if not (file.mark.head or file.exhausted):
                if time.monotonic() > deadline:
                    return NO_SAMPLES  # the oldest file may be among those still to be met
                self._meet(name, file)
        unread = [item for item in usable.items() if item[1].mark.offset < item[1].status[0]]
        for name, file in sorted(unread, key=lambda item: (_age(item[1]), item[0])):
            if file.mark.newest is not None:
                if file.exhausted:
                    continue
                return self._read_upwards(name, file)
            finished = file.exhausted and self._is_superseded(file)
            if finished and time.monotonic() - file.changed < STILL:
                return None  # its last line must come before the rows of the next file
            finished = finished or (file.exhausted and self._has_rested(name, file))
            if finished or not file.exhausted:
                with (self._folder / name).open("rb") as stream:
                    if (batch := self._read(name, file, stream, finished)) is not None:
                        return batch
                return None
        return None

    def _is_superseded(self, file: Followed) -> bool:
        """Whether the writer has moved on, so that a last line without a break will get none."""
        later = (other for other in self._files.values() if not other.mark.begun)
        return bool(file.mark.head) and (
            file.mark.ended or any(f.mark.head and _age(f) >= _age(file) for f in later)
        )

    def _has_rested(self, name: str, file: Followed) -> bool:
        """Whether a last line without a break looks whole, and has stayed so for long enough."""
        mark, still = file.mark, time.monotonic() - file.changed
        if file.patience is None and mark.offset and still > STILL:
            with (self._folder / name).open("rb") as stream:
                lines = file.lines or Lines(stream.read(mark.head), self._settings, name)
                stream.seek(max(mark.offset - CHUNK, lines.start))
                file.patience = lines.patience(stream.read(CHUNK + LONGEST_LINE)) or math.inf
        if file.patience == math.inf and still > LONG_WAIT and not file.remarked:
            file.remarked = True
            log.warning("%s ends in a line that looks half written; it is read once it ends", name)
        return still > (file.patience or math.inf)

    def _meet(self, name: str, file: Followed) -> None:
        """Learn when a new file's rows begin. Without a data row, it has to wait."""
        with (self._folder / name).open("rb") as stream:
            head = stream.read(HEAD)
            if len(head) == HEAD and head.count(b"\n") < FEWEST_LINES:
                head += stream.read(2 * LONGEST_LINE - HEAD)
        try:
            lines = Lines(head, self._settings, name)
        except InputError as error:
            if self._single:
                raise
            self._collector.reject("malformed", name, f"{error.problem}; {error.remedy}", head)
            file.exhausted = True  # the folder's other files go on, and this is tried as it grows
            return
        file.exhausted = lines.reader is None
        if lines.reader is not None:
            top = head[lines.start : lines.head_length]
            times = lines.batch(top[: lines.whole(top[:4096]) or len(top)]).time
            if (times == times[:1]).all() and NO_TIME not in times:  # which shows no order yet
                times = lines.batch(top).time
            file.mark.head = lines.head_length
            file.mark.time = next((int(each) for each in times if each != NO_TIME), None)
            if newest_first.runs_backwards(times):
                file.mark.newest = []

    def _read_upwards(self, name: str, file: Followed) -> Batch | None:
        mark = file.mark
        if not file.above and not self._gather_above(name, file):
            return None
        assert file.lines
        rows, size = [], 0
        while file.above and size < CHUNK:
            rows.append(file.above.pop())
            size += len(rows[-1])
        file.exhausted = not file.above and file.gathered == file.status
        batch = file.lines.batch(b"".join(rows), self._collector)
        mark.newest = newest_first.remembered(rows[::-1], mark.newest or [])
        return self._moved_on(name, file, batch)

    def _gather_above(self, name: str, file: Followed) -> bool:
        """Finds the new rows at the top of a file, and says whether there are any."""
        mark, largest = file.mark, newest_first.MOST_BYTES
        if file.status[0] > largest:
            problem = f"it has its newest row first, and more than {largest >> 20} MB"
            raise InputError(name, problem, "have its writer append rows, or keep fewer")
        data = (self._folder / name).read_bytes()
        file.lines = lines = Lines(data[:HEAD], self._settings, name)
        if lines.reader is None:
            file.exhausted = True
            return False
        if mark.state is not None:
            lines.reader.state = mark.state
        above, found = newest_first.rows_above(data, lines, mark.newest or [])
        if found and not above and (downwards := newest_first.appended_to(data, lines, mark)):
            file.mark, file.lines = downwards, None
            return False
        if not found:
            file.sought = file.sought or time.monotonic()
            old = not mark.newest and now() - file.status[1] > STILL * SECOND
            if not old and time.monotonic() - file.sought < STILL:
                return False  # it may be half way through being saved
            if mark.newest:
                self._collector.gap(f"{name} has lost the rows last read, and perhaps later ones")
            mark.newest = []
        file.above, file.sought, file.exhausted = above, None, not above
        file.gathered, mark.size = file.status, lines.whole(data)
        return bool(above)

    def _read(self, name: str, file: Followed, stream: BinaryIO, finished: bool) -> Batch | None:
        mark = file.mark
        if file.lines is None:
            file.lines = Lines(stream.read(mark.head), self._settings, name)
            if file.lines.reader is None:  # replaced since it was met
                self._files[name] = Followed(mark) if mark.offset else Followed()
                return None
            if mark.state is not None:
                file.lines.reader.state = mark.state
        lines, start = file.lines, mark.offset or file.lines.start
        stream.seek(start)
        size = min(max(CHUNK, FEWEST_LINES * lines.start), LONGEST_LINE)
        data = stream.read(size)
        if len(data) == size and not lines.whole(data):
            data += stream.read(LONGEST_LINE - size)
        skipping = mark.skipping or (len(data) == LONGEST_LINE and not lines.whole(data))
        end = lines.after_break(data) if skipping else len(data) if finished else lines.whole(data)
        new_checksum = checksum(stream, start + end)
        if checksum(stream, mark.offset) != mark.checksum:  # it changed under our hands
            file.status = (0, 0)
            return None
        file.exhausted = len(data) < size and (not skipping or end == len(data))
        if not end:
            return None
        if skipping and not mark.skipping:
            problem = f"a line is longer than {LONGEST_LINE:,} bytes"
            self._collector.reject("oversized", name, problem, data)
        if mark.unended and data[:end].strip(BREAKS):
            self._collector.gap(
                f"a line of {name} went on after a long pause, and was read cut short"
            )
        batch = lines.batch(b"" if skipping else data[:end], self._collector)
        mark.offset, mark.checksum = start + end, new_checksum
        mark.skipping = (skipping or finished) and lines.ended(data[:end]) != data[:end]
        mark.unended = mark.skipping and not skipping
        return self._moved_on(name, file, batch)

    def _moved_on(self, name: str, file: Followed, batch: Batch) -> Batch:
        assert file.lines
        earlier, file.mark.state = file.mark.state, file.lines.state
        if len(batch) and batch.time[-1] != NO_TIME:
            file.mark.time = int(batch.time[-1])
        self._collector.positions |= file.mark.parts(name, earlier)
        if file.exhausted and file.status[1] < self._began:
            file.lines = None  # an old file is unlikely to grow, and a folder may hold thousands
        return batch


def _age(file: Followed) -> int:
    return file.status[1] if file.mark.time is None else file.mark.time
