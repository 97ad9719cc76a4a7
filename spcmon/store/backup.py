"""Copies a store, as it was at one moment, to a SQLite file."""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from spcmon.errors import InputError
from spcmon.store import schema
from spcmon.store.database import Database, StoreError


def back_up(database: Database, target: Path) -> None:
    """The monitor may go on writing meanwhile. `target` appears only once it is complete."""
    if target.exists():
        raise InputError(target, "it exists already", "name a new file, so that none is lost")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".spcmon-", dir=target.parent) as folder:
            copy = Path(folder, "backup.db")
            if database.path:
                database.vacuum_into(copy)
            else:
                _copy_tables(database, copy)
            copy.replace(target)
    except (OSError, StoreError) as error:
        problem = f"the backup could not be made ({error})"
        raise InputError(target, problem, "check the folder and its free space") from None


def _copy_tables(database: Database, path: Path) -> None:
    with closing(Database(path)) as copy:
        copy.claim()
        with database.reading() as source, copy.monitoring() as target:
            for table in schema.metadata.sorted_tables:
                for rows in _rows(source, table):
                    schema.put(target, table, rows)
            partitions = sa.select(schema.monitor.c.id).where(schema.monitor.c.id != schema.MAIN)
            for shard in source.scalars(partitions).all():
                database.turn(source, shard)
                for table in schema.JOURNAL:
                    renamed = table.to_metadata(sa.MetaData(), name=schema.in_backup(table, shard))
                    target.execute(sa.schema.CreateTable(renamed))
                    for rows in _rows(source, table):
                        target.execute(renamed.insert(), rows)


def _rows(source: sa.Connection, table: sa.Table) -> Iterator[list[dict[str, Any]]]:
    stream = source.execute(sa.select(table), execution_options={"yield_per": 200})
    return ([*map(dict, rows)] for rows in stream.mappings().partitions())
