"""The inbox of commands for the monitor, and the outbox of its notifications."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import TypeAlias

import sqlalchemy as sa

from spcmon.engine import inputs
from spcmon.store.database import Database
from spcmon.store.entries import Approve, Outcome
from spcmon.store.schema import inbox, outbox

Command: TypeAlias = inputs.Entry | Approve


class Inbox:
    """Any process may submit. The monitor marks a command as done in the commit that applies it."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def submit(self, *commands: Command) -> list[int]:
        """Queues all of the commands or none, and returns their tickets."""
        insert = inbox.insert().returning(inbox.c.id, sort_by_parameter_order=True)
        rows = [{"body": _to_json(command)} for command in commands]
        with self._database.writing() as connection:
            return list(connection.scalars(insert, rows)) if rows else []

    def outcome(self, ticket: int) -> Outcome | None:
        """None while the command still waits."""
        query = sa.select(inbox.c.done, inbox.c.refusal).where(inbox.c.id == ticket)
        with self._database.reading() as connection:
            row = connection.execute(query.where(inbox.c.done.is_not(None))).first()
        return Outcome(*row) if row else None

    def waiting(self, limit: int = 1000) -> dict[int, Command]:
        query = sa.select(inbox.c.id, inbox.c.body).where(inbox.c.done.is_(None))
        with self._database.reading() as connection:
            rows = connection.execute(query.order_by(inbox.c.id).limit(limit))
            return {ticket: _from_json(body) for ticket, body in rows}


class Outbox:
    """The notifier's side of the outbox. Letters are added by the monitor's commit."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def due(self, route: str, now: int, limit: int) -> dict[int, str]:
        query = sa.select(outbox.c.id, outbox.c.notice).order_by(outbox.c.id).limit(limit)
        with self._database.reading() as connection:
            rows = connection.execute(query.where(outbox.c.route == route, outbox.c.due <= now))
            return {row.id: row.notice for row in rows}

    def remove(self, ids: Sequence[int]) -> None:
        with self._database.writing() as connection:
            connection.execute(outbox.delete().where(outbox.c.id.in_(ids)))

    def waiting(self) -> dict[str, int]:
        query = sa.select(outbox.c.route, sa.func.count().label("letters"))
        with self._database.reading() as connection:
            rows = connection.execute(query.group_by(outbox.c.route))
            return {row.route: row.letters for row in rows}


def _to_json(command: Command) -> str:
    if isinstance(command, Approve):
        return json.dumps({"Approve": asdict(command)})
    return inputs.to_json(command)


def _from_json(text: str) -> Command:
    if fields := json.loads(text).get("Approve"):
        return Approve(**fields | {"channels": tuple(fields["channels"])})
    return inputs.from_json(text)
