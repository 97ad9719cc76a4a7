"""A store of the first version, in SQLite and in PostgreSQL."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from spcmon.store import schema
from spcmon.store.backup import back_up
from spcmon.store.database import VERSION_TABLE, Database
from spcmon.store.reader import Reader

FIRST = Path(__file__).parents[1] / "fixtures" / "v0001" / "store.sqlite"


@pytest.fixture
def old(place, tmp_path):
    if isinstance(place, Path):
        return shutil.copy(FIRST, place)
    tables, kept = sa.MetaData(), shutil.copy(FIRST, tmp_path)
    with (
        closing(Database(kept)) as file,
        closing(Database(place)) as server,
        file.reading() as source,
        server.writing() as target,
    ):
        tables.reflect(source)
        for table in tables.tables.values():
            for column in table.c if table.name != VERSION_TABLE else ():
                column.type = schema.metadata.tables[table.name].c[column.name].type
            table.create(target)
            if stored := [*map(dict, source.execute(table.select()).mappings())]:
                target.execute(table.insert(), stored)
    return place


def contents(reader):
    channels = {channel.name: channel for channel in reader.channels()}
    return reader.alarms(), set(reader.baselines()), channels, reader.audit(), reader.shards()


def version(database):
    with database.reading() as connection:
        return connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))


def test_an_upgraded_store_has_the_tables_of_a_new_one(old):
    with closing(Database(old)) as database:
        database.claim()
        with database.reading() as connection:
            context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
            assert compare_metadata(context, schema.metadata) == []


def test_an_older_store_is_read_and_backed_up_unchanged_and_followed_through_its_upgrade(
    old, tmp_path
):
    with Reader.open(old) as reader:
        before = contents(reader)
        assert len(reader.alarms()) == 6 and reader.adaptations() == []
        back_up(reader.database, tmp_path / "backup.db")
        assert version(reader.database) == "0001"
        with closing(Database(old)) as database:
            database.claim()
            assert contents(reader) == before
            with database.monitoring() as connection:
                connection.execute(schema.baselines.update().values(low=1.5))
        assert {baseline.low for baseline in reader.baselines()} == {1.5}
    with Reader.open(tmp_path / "backup.db") as backup:
        assert contents(backup) == before
