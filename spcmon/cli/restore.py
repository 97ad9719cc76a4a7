"""`spcmon restore`"""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from spcmon.errors import InputError


def restore(
    config: Annotated[Path, typer.Argument(help="The plant's YAML config.")],
    backup: Annotated[Path, typer.Argument(help="A file that `spcmon backup` wrote.")],
) -> None:
    """Put a backup in the place of a stopped monitor's store, which is kept beside it."""
    from spcmon.config.load import load_config
    from spcmon.files import command
    from spcmon.store.restore import restore_from

    if not isinstance(store := load_config(config).store, Path):
        remedy = "restore that with pg_restore, or name a SQLite file under `store`"
        raise InputError(config, "its store is in PostgreSQL", remedy)
    store = store.resolve()
    aside = store.with_name(f"{store.name}-replaced-{datetime.now():%Y%m%d-%H%M%S}")
    restore_from(backup, store, aside)
    print(f"Restored {store} from {backup}.")
    if aside.exists():
        print(f"The store that it replaced, with all that came after the backup, is in {aside}.")
    print(f"To start the monitor: {command('run', config)}")
