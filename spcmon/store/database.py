"""Opens a store, be it a SQLite file or a PostgreSQL database, and checks its version."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import sqlalchemy as sa
from filelock import FileLock, Timeout
from pydantic import SecretStr

from spcmon.errors import InputError
from spcmon.store import schema

VERSION = "0002"  # the last migration; versions sort as text
VERSION_TABLE = "spcmon_version"
BUSY_SECONDS = 5.0  # how long a write waits for another program's lock
_MIGRATIONS = Path(__file__).with_name("migrations")
_MONITOR_LOCK = int.from_bytes(b"spcmon")
_PRAGMAS = (
    "synchronous = FULL",  # senders forget what we acknowledge, so it must outlast a power cut
    "journal_size_limit = 67108864",
    "wal_autocheckpoint = 4000",
)
_STORED_VERSION = sa.text(f"SELECT version_num FROM {VERSION_TABLE}")
_TURN = sa.func.set_config("search_path", sa.bindparam("path"), True)
_FENCE = (
    sa.select(_TURN)
    .where(*(schema.monitor.c[key] == sa.bindparam(key) for key in ("id", "tenure")))
    .with_for_update()
)


class StoreError(Exception):
    """The store cannot be used just now: the disk is full, it is locked, or the server is away."""


class OustedError(Exception):
    """Another worker has taken the shard. What was not committed is now that worker's to do."""


class Database:
    """Connections to one store, which see the journal of one shard. Any thread may use it."""

    def __init__(self, place: str | Path, client: str = "spcmon") -> None:
        """`client` is the name under which a PostgreSQL server lists the connections."""
        self.path = None if "://" in str(place) else Path(place).absolute()
        self._engine = _postgresql(str(place), client) if self.path is None else _sqlite(self.path)
        self.shard, self._tenure = schema.MAIN, 0
        self.name = str(self.path or self._engine.url.set(query={}))  # shows no password
        self._file_lock: FileLock | None = None
        self._claimed: sa.Connection | None = None
        self._views: list[str] = []  # through which an older store is read, until it is upgraded

    def open(self) -> None:
        """Checks that this is a store that we can read, and changes nothing."""
        if self.path and not self.path.is_file():
            raise InputError(self.name, "there is no store here", "start `spcmon run` first")
        with self._refusing():
            version = self._version()
            if version is None:
                raise InputError(
                    self.name, "the store is not set up yet", "start `spcmon run` first"
                )
            if version != VERSION:
                with self.reading() as connection:
                    self._views = schema.compatibility_views(connection)

    def claim(self) -> None:
        """Becomes the store's one monitor, and creates or upgrades its tables."""
        if self._tenure:
            return
        with self._refusing():
            self.lock_file()
            version = self._version()
            if self.path:
                with self._engine.connect() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            with self.monitoring() as connection:
                if version != VERSION:
                    _upgrade(connection, version)
                if _is_shared(connection):
                    raise self._of_workers()

    def _of_workers(self) -> InputError:
        if self.path:
            problem = "this is a copy of a store of workers, which can be read but not run"
            remedy = "restore the workers' database with pg_restore, or use another store"
        else:
            problem = "this is a store of workers, which a single monitor cannot run"
            remedy = "keep its Kafka source and leave out `workers: false`, or use another store"
        return InputError(self.name, problem, remedy)

    @contextmanager
    def joining(self) -> Iterator[sa.Connection]:
        """A transaction in which one worker at a time creates or upgrades the tables, and joins."""
        with self._refusing(), self.writing() as connection:
            connection.exec_driver_sql("SET LOCAL lock_timeout = '30s'")
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '20s'")
            self._refuse_single_monitors()
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MONITOR_LOCK)))
            self._refuse_single_monitors()
            if (version := self._version()) != VERSION:
                _upgrade(connection, version)
            yield connection

    def _refuse_single_monitors(self) -> None:
        if self._version() is None:
            return
        with self.reading() as connection:
            commits = connection.scalar(sa.select(sa.func.max(schema.monitor.c.commits)))
            if commits and not _is_shared(connection):
                problem = "a single monitor has written this store, so workers cannot share it"
                remedy = "set `workers: false` to go on with it, or give workers an empty database"
                raise InputError(self.name, problem, remedy)

    def of_shard(self, shard: int, tenure: int = 0) -> Self:
        """The same connections with another shard's journal. Only a `tenure` may write to it."""
        view = copy.copy(self)
        view.shard, view._tenure = shard, tenure
        return view

    def namespace(self, shard: int) -> str:
        """The PostgreSQL schema that holds a shard's journal, as SQL."""
        dialect = self._engine.dialect
        own = dialect.default_schema_name
        return dialect.identifier_preparer.quote(f"{own}_shard_{shard}" if shard else str(own))

    def turn(self, connection: sa.Connection, shard: int) -> None:
        """Makes the journal's tables those of a shard, for the rest of a transaction."""
        if not self.path:
            connection.execute(sa.select(_TURN), {"path": self._search_path(shard)})
            return
        for table in schema.JOURNAL:  # a temporary view hides the table of its name
            connection.exec_driver_sql(f"DROP VIEW IF EXISTS temp.{table.name}")
            if shard:
                rows = f"SELECT * FROM {schema.in_backup(table, shard)}"
                connection.exec_driver_sql(f"CREATE TEMP VIEW {table.name} AS {rows}")

    def _search_path(self, shard: int) -> str:
        return f"{self.namespace(shard)}, {self.namespace(schema.MAIN)}"

    def close(self) -> None:
        if self._claimed:
            self._claimed.close()
        self._engine.dispose()
        if self._file_lock:
            self._file_lock.release()

    def vacuum_into(self, path: Path) -> None:
        """SQLite's own way to make a consistent copy. It cannot be part of a transaction."""
        with _unavailable(), self._engine.connect() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(path),))

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """A transaction that sees the store as it was at one moment."""
        with _unavailable(), self._engine.connect() as connection:
            if self.path:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            if self._views and connection.scalar(_STORED_VERSION) == VERSION:
                self._views = []
            for view in self._views:  # they end with the transaction, which is rolled back
                connection.exec_driver_sql(view)
            if self.shard:
                self.turn(connection, self.shard)
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """A short transaction on a table that the monitor shares: the inbox or the outbox."""
        with _unavailable(), self._engine.connect() as connection, self._begin(connection):
            yield connection

    @contextmanager
    def monitoring(self) -> Iterator[sa.Connection]:
        """A transaction of the monitor. On PostgreSQL, only the lock's holder can make one.

        A worker's begins by locking its shard's row, so the shard cannot change hands until the
        transaction has ended, and raises `OustedError` if it has already.
        """
        if self._tenure:
            with self.writing() as connection:
                held = {"id": self.shard, "tenure": self._tenure}
                if not connection.scalar(_FENCE, held | {"path": self._search_path(self.shard)}):
                    raise OustedError
                yield connection
            return
        with _unavailable():
            if self._claimed is None or self._claimed.invalidated:
                self._claimed = self._lock_connection()
            with self._begin(self._claimed):
                yield self._claimed

    @contextmanager
    def _begin(self, connection: sa.Connection) -> Iterator[None]:
        with connection.begin():
            if self.path:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield

    def lock_file(self) -> None:
        """Keeps monitors out of a SQLite store until `close`, without reading it."""
        if (path := self.path) is None:
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file_lock = FileLock(f"{path.resolve()}-lock", blocking=False, thread_local=False)
        try:
            self._file_lock.acquire()
        except Timeout:
            raise self._in_use() from None

    def _lock_connection(self) -> sa.Connection:
        connection = self._engine.connect()
        if not self.path:
            with connection.begin():
                held = connection.scalar(sa.select(sa.func.pg_try_advisory_lock(_MONITOR_LOCK)))
            if not held:
                connection.close()
                raise self._in_use()
        return connection

    def _in_use(self) -> InputError:
        remedy = (
            "stop that one, or give this config another store; "
            "to run several as workers takes PostgreSQL and a Kafka source"
        )
        return InputError(self.name, "another monitor is using this store", remedy)

    def _version(self) -> str | None:
        with self.reading() as connection:
            tables, version = sa.inspect(connection).get_table_names(), None
            if VERSION_TABLE in tables:
                version = connection.scalar(_STORED_VERSION)
        if version is None and tables:
            problem = "this database holds other tables and is not a spcmon store"
            raise InputError(self.name, problem, "name a new file or an empty database")
        if version is not None and version > VERSION:
            problem = f"the store was written by a newer spcmon (store version {version})"
            raise InputError(self.name, problem, "upgrade spcmon; the store was left as it is")
        return version

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except (StoreError, OSError) as error:
            problem = f"cannot be opened as a store ({error})"
            raise InputError(self.name, problem, "check `store:` in the config") from None


def _is_shared(connection: sa.Connection) -> bool:
    return connection.scalar(sa.select(schema.bulletins.c.id).limit(1)) is not None


def _upgrade(connection: sa.Connection, version: str | None) -> None:
    from alembic import command, config  # slow to import, and seldom needed

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    if version is None:
        schema.create(connection)
        command.stamp(settings, "head")
    else:
        command.upgrade(settings, "head")


def revealed(place: str | Path | SecretStr) -> str | Path:
    return place.get_secret_value() if isinstance(place, SecretStr) else place


@contextmanager
def _unavailable() -> Iterator[None]:
    try:
        yield
    except (sa.exc.IntegrityError, sa.exc.DataError):
        raise  # a fault of ours, which waiting does not cure
    except sa.exc.DBAPIError as error:
        raise StoreError(str(error.orig).partition("\n")[0]) from error


def _sqlite(path: Path) -> sa.Engine:
    url = sa.URL.create("sqlite", database=str(path))
    # Left to itself the driver would begin no transaction for reading or for changing tables.
    options = {"timeout": BUSY_SECONDS, "isolation_level": None}
    engine = sa.create_engine(url, connect_args=options, max_overflow=-1)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgresql(text: str, client: str) -> sa.Engine:
    remedy = "use a file's path, or postgresql://user:password@host/database"
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise InputError("store", "the URL cannot be read", remedy) from None
    if "@" in f"{url.host}{url.database}":  # the rest of a password, which messages would show
        raise InputError("store", "the URL has a second @", "write one in a password as %40")
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise InputError("store", f"a store cannot be kept in {url.get_backend_name()}", remedy)
    if find_spec("psycopg") is None:
        problem = "a PostgreSQL store needs psycopg, which is not installed"
        raise InputError("store", problem, 'run: pip install "spcmon[postgresql]"')
    patience = {"connect_timeout": 10, "keepalives_idle": 10, "tcp_user_timeout": 30_000}
    engine = sa.create_engine(
        url.set(drivername="postgresql+psycopg"),
        connect_args=patience | {"application_name": client},
        pool_pre_ping=True,
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute(f"SET lock_timeout = {BUSY_SECONDS * 1000:.0f}")
        connection.commit()

    return engine
