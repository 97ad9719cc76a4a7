"""Answers questions about a store, from any process, while its monitor runs or not."""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias, TypeVar

import sqlalchemy as sa
from pydantic import ConfigDict, SecretStr, TypeAdapter

from spcmon.engine.inputs import Entry, from_json
from spcmon.engine.settings import Settings
from spcmon.engine.step import Status
from spcmon.errors import InputError
from spcmon.records import NO_TIME, Alarm, Baseline, Category
from spcmon.store import schema
from spcmon.store.database import Database, StoreError, revealed
from spcmon.store.entries import (
    AlarmState,
    Audit,
    Channel,
    Pulse,
    Readings,
    Reject,
    SourceHealth,
    StoredAlarm,
    Vitals,
)
from spcmon.store.journal import Journal
from spcmon.store.mail import Inbox
from spcmon.store.samples import Samples
from spcmon.store.traces import Traces

Record = TypeVar("Record")
Query: TypeAlias = "sa.Select[*tuple[Any, ...]]"
FOREVER = 2**62
_LOSSLESS = ConfigDict(ser_json_bytes="hex", val_json_bytes="hex", ser_json_inf_nan="constants")
CATEGORY = TypeAdapter(tuple[Category], config=_LOSSLESS)  # a bare dataclass would take no config
_ALARM_FIELDS = len(fields(Alarm))


class Reader:
    """Share one among a process's threads: it remembers what it has read.

    Any method raises `StoreError` while the store cannot be reached.
    """

    def __init__(self, database: Database) -> None:
        self.database, self.inbox = database, Inbox(database)
        self._lock = threading.RLock()
        self._traces = Traces()
        self._revision = -1
        self._settings: tuple[int | None, Settings] = None, Settings()
        self._statuses: dict[str, Status] = {}
        self._baselines: dict[tuple[str, str], Baseline] = {}
        self._approvals: dict[tuple[str, str, int], str] = {}
        self._channels: dict[str, Channel] = {}

    @classmethod
    def open(cls, place: str | Path) -> Self:
        """`place` is the path of a SQLite store, or a PostgreSQL URL."""
        database = Database(place)
        database.open()
        return cls(database)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()

    def pulse(self) -> Pulse:
        with self.database.reading() as connection:
            row = connection.execute(_select(Pulse, schema.monitor)).one()._asdict()
        row["vitals"] = Vitals(**row["vitals"] or {})
        return Pulse(**row)

    def journal(self) -> Journal:
        return Journal(self.database, self.pulse().position)

    def last_input(self, kind: type[Entry]) -> Entry | None:
        """Such as the settings or the model that the monitor was last given."""
        with self.database.reading() as connection:
            position = _last_position(connection, kind)
            return None if position is None else _input_at(connection, position)

    def settings(self) -> Settings:
        with self._lock:
            self._refresh()
            return self._settings[1]

    def channels(self) -> list[Channel]:
        """Every channel, tags and ignored ones too. One that has not changed is the same object."""
        with self._lock:
            self._refresh()
            return list(self._channels.values())

    def readings(self, channels: Sequence[str]) -> Readings:
        with self._lock, self.database.reading() as connection:
            self._traces.refresh(connection)
            return self._traces.readings(channels)

    def recent(self, channels: Sequence[str], count: int = 60) -> dict[str, Samples]:
        """The last samples of each channel, for its sparkline."""
        with self._lock, self.database.reading() as connection:
            self._traces.refresh(connection)
            return self._traces.recent(connection, channels, count)

    def samples(
        self,
        channel: str,
        start: int | None = None,
        end: int | None = None,
        *,
        by: Literal["time", "row"] = "time",
        detail: int | None = None,
    ) -> Samples:
        """A channel's samples from `start` to `end`, both included, in the order of their rows.

        With `detail`, a stretch that is narrower than that fraction of the whole and has no bad
        sample may be given by its lowest and highest samples alone.
        """
        span = NO_TIME if start is None else start, FOREVER if end is None else end
        with self._lock, self.database.reading() as connection:
            self._traces.refresh(connection)
            return self._traces.between(connection, channel, span, by, detail)

    def baselines(self, channel: str | None = None) -> list[Baseline]:
        table = schema.baselines
        query = _select(Baseline, table)
        if channel is not None:
            query = query.filter_by(channel=channel)
        return self._records(Baseline, query.order_by(table.c.row, table.c.version))

    def alarms(
        self,
        *,
        ids: Collection[int] | None = None,
        key: tuple[str, str, int] | None = None,
        channel: str | None = None,
        category: str | None = None,
        start: int | None = None,
        end: int | None = None,
        open_only: bool = False,
        noted_only: bool = False,
        limit: int | None = None,
    ) -> list[StoredAlarm]:
        """The last raised first. `start` and `end` select the alarms that stood in between,
        `open_only` those whose state is not normal, and `noted_only` those with a cause or action.
        """
        alarms, states = schema.alarms.c, schema.states.c
        state = sa.func.coalesce(states.state, "normal")
        notes = (sa.func.coalesce(note, "") for note in (alarms.cause, alarms.action))
        filed = alarms.priority, alarms.area, alarms.line, *notes, alarms.stored
        same = sa.and_(*(alarms[name] == states[name] for name in schema.ALARM_KEY))
        query = _select(Alarm, schema.alarms).add_columns(alarms.id, state, states.until, *filed)
        query = query.join(schema.states, same, isouter=not open_only)
        if open_only:
            query = query.where(states.state != "normal")
        # Given the plain id, SQLite would walk every alarm to spare itself a short sort.
        order = alarms.id + 0 if open_only else alarms.id
        if noted_only:
            query = query.where((alarms.cause != "") | (alarms.action != ""))
        if ids is not None:
            query = query.where(alarms.id.in_(ids))
        if key is not None:
            query = query.where(sa.tuple_(*alarms[schema.ALARM_KEY]) == key)
        if channel is not None:
            query = query.where(alarms.channel == channel)
        if category is not None:
            query = query.where(alarms.category == category)
        if start is not None:
            query = query.where(alarms.end_row.is_(None) | (alarms.end_time >= start))
        if end is not None:
            query = query.where(sa.func.coalesce(alarms.onset_time, alarms.time) <= end)
        with self.database.reading() as connection:
            rows = connection.execute(query.order_by(order.desc()).limit(limit)).all()
        return [
            StoredAlarm(row.id, Alarm(*row[:_ALARM_FIELDS]), *row[_ALARM_FIELDS + 1 :])
            for row in rows
        ]

    def states(self, but: Collection[str] = ()) -> list[AlarmState]:
        """Every detector that is neither in its normal state nor in one of those named."""
        other = schema.states.c.state.not_in(["normal", *but])
        return self._records(AlarmState, _select(AlarmState, schema.states).where(other))

    def annunciations(self, limit: int) -> list[tuple[int, tuple[str, str]]]:
        """When an alarm called for an operator, with its channel and detector, newest first."""
        audit = schema.audit.c
        query = sa.select(audit.time, audit.channel, audit.detector).where(
            audit.after == "unacknowledged",
            audit.before != "unacknowledged",
            audit.time.is_not(None),
            audit.detector.is_not(None),
        )
        with self.database.reading() as connection:
            rows = connection.execute(query.order_by(audit.id.desc()).limit(limit))
            return [(time, (channel, detector)) for time, channel, detector in rows]

    def audit(self, limit: int | None = None, **where: str | int) -> list[Audit]:
        """The newest lines first. For one alarm's, give its `channel`, `detector` and `row`."""
        query = _select(Audit, schema.audit).filter_by(**where)
        return self._records(Audit, query.order_by(schema.audit.c.id.desc()).limit(limit))

    def categories(self) -> list[Category]:
        query = sa.select(schema.categories.c.body).order_by(schema.categories.c.id)
        with self.database.reading() as connection:
            return [CATEGORY.validate_json(body)[0] for body in connection.scalars(query)]

    def sources(self) -> list[SourceHealth]:
        rejects = schema.rejects.c
        totals = sa.select(rejects.source, rejects.reason, sa.func.max(rejects.total))
        query = sa.select(schema.sources).order_by(schema.sources.c.name)
        with self.database.reading() as connection:
            found = {row.name: SourceHealth(*row) for row in connection.execute(query)}
            counted = connection.execute(totals.group_by(rejects.source, rejects.reason)).all()
        for source, reason, total in counted:
            if source in found:
                found[source].rejected[reason] = total
        return list(found.values())

    def rejects(self) -> list[Reject]:
        """The last few examples of each source and reason, newest first."""
        query = _select(Reject, schema.rejects).order_by(schema.rejects.c.time.desc())
        return self._records(Reject, query)

    def positions(self, source: str) -> dict[str, Any]:
        """How far each part of a source has been read."""
        query = sa.select(schema.positions).filter_by(source=source)
        with self.database.reading() as connection:
            return {row.part: row.value for row in connection.execute(query)}

    def _records(self, kind: Callable[..., Record], query: Query) -> list[Record]:
        with self.database.reading() as connection:
            return [kind(*row) for row in connection.execute(query)]

    def _refresh(self) -> None:
        """Reads only the statuses, baselines and approvals that changed since the last time."""
        with self.database.reading() as connection:
            revision = connection.execute(sa.select(schema.monitor.c.revision)).scalar_one()
            if revision == self._revision:
                return

            def changed(query: Query, table: sa.Table) -> Sequence[Any]:
                return connection.execute(query.where(table.c.revision > self._revision)).all()

            position = _last_position(connection, Settings)
            statuses = changed(_select(Status, schema.statuses), schema.statuses)
            oldest_first = schema.baselines.c["version", "row"]
            baselines = changed(
                _select(Baseline, schema.baselines).order_by(*oldest_first), schema.baselines
            )
            approvals = changed(sa.select(schema.approvals), schema.approvals)
            names = dict.fromkeys(row.channel for row in (*statuses, *baselines, *approvals))
            if position is not None and position != self._settings[0]:
                settings = _input_at(connection, position)
                assert isinstance(settings, Settings)
                self._settings = position, settings
                names |= dict.fromkeys(self._statuses)
        self._statuses.update({row.channel: Status(*row) for row in statuses})
        self._baselines.update({(row.channel, row.context): Baseline(*row) for row in baselines})
        self._approvals.update({(a.channel, a.context, a.version): a.who for a in approvals})
        self._channels.update({n: self._describe(n) for n in names if n in self._statuses})
        self._revision = revision

    def _describe(self, name: str) -> Channel:
        status = self._statuses[name]
        baseline = self._baselines.get((name, status.context))
        approver = self._approvals.get((name, status.context, baseline.version if baseline else -1))
        return Channel(name, self._settings[1].of(name), status, baseline, approver)


@contextmanager
def reading(place: str | Path | SecretStr) -> Iterator[Reader]:
    """For a command that cannot wait for a store to come back."""
    with Reader.open(revealed(place)) as reader:
        try:
            yield reader
        except StoreError as error:
            problem = f"the store cannot be read ({error})"
            raise InputError(reader.database.name, problem, "try again") from None


def _select(kind: type, table: sa.Table) -> Query:
    """The columns that are named after a record's fields, in their order."""
    return sa.select(*(table.c[field.name] for field in fields(kind)))


def _last_position(connection: sa.Connection, kind: type) -> int | None:
    query = sa.select(sa.func.max(schema.inputs.c.position))
    position: int | None = connection.scalar(query.where(schema.inputs.c.kind == kind.__name__))
    return position


def _input_at(connection: sa.Connection, position: int) -> Entry:
    query = sa.select(schema.inputs.c.body).filter_by(position=position)
    return from_json(connection.execute(query).scalar_one())
