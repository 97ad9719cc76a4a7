"""`spcmon backup`"""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer


def backup(
    config: Annotated[Path, typer.Argument(help="The plant's YAML config.")],
    out: Annotated[
        Path, typer.Option(help="A folder, for a file that is named after the time; or NAME.db.")
    ] = Path(),
) -> None:
    """Copy a plant's store to a SQLite file, also while its monitor runs."""
    from spcmon.config.load import load_config
    from spcmon.store.backup import back_up
    from spcmon.store.reader import reading

    if out.is_dir() or not (out.suffix or out.exists()):
        out /= f"{config.stem}-{datetime.now():%Y%m%d-%H%M%S}.db"
    plant = load_config(config)
    with reading(plant.store) as reader:
        back_up(reader.database, out)
    print(f"{out}: {out.stat().st_size / 1e6:,.1f} MB")
    if plant.shared:
        print("This copy is for reading. To be able to restore workers, use pg_dump.")
