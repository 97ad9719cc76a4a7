"""Puts a backup in the place of a SQLite store."""

import tempfile
from contextlib import closing
from pathlib import Path

from spcmon.errors import InputError
from spcmon.store.database import Database, StoreError

# A log that was left behind would be played into the backup, and wreck it.
_PARTS = ("", "-wal", "-shm")


def restore_from(backup: Path, store: Path, aside: Path) -> None:
    """The store that was there, sound or not, moves into the new folder `aside`."""
    if not (backup.is_file() and backup.stat().st_size):
        raise InputError(backup, "there is no backup here", "name a file from `spcmon backup`")
    if backup.resolve() == store.resolve():
        raise InputError(backup, "this is the store itself", "name a file from `spcmon backup`")
    try:
        with closing(Database(store)) as database:
            database.lock_file()
            with tempfile.TemporaryDirectory(prefix=".spcmon-", dir=store.parent) as folder:
                _copy_checked(backup, copy := Path(folder, store.name))
                for part in filter(Path.exists, (Path(f"{store}{end}") for end in _PARTS)):
                    aside.mkdir(exist_ok=True)
                    part.rename(aside / part.name)
                copy.rename(store)
    except OSError as error:
        remedy = "stop any dashboard that reads it, and check the folder's free space"
        raise InputError(store, f"it cannot be replaced ({error.strerror})", remedy) from None


def _copy_checked(backup: Path, copy: Path) -> None:
    """Reads every page, and has the copy claimed as a monitor will, which also upgrades it."""
    try:
        with closing(Database(backup)) as source:
            source.vacuum_into(copy)
        with closing(Database(copy)) as database:
            database.claim()
    except StoreError as error:
        remedy = "use another backup, or make room for its copy"
        raise InputError(backup, f"it cannot be copied ({error})", remedy) from None
    except InputError as error:
        raise InputError(backup, error.problem, "the store was left as it is") from None
