"""`spcmon export`"""

from pathlib import Path
from typing import Annotated

import typer


def export(
    config: Annotated[Path, typer.Argument(help="The plant's YAML config.")],
    out: Annotated[Path, typer.Option(help="The folder to write to.")] = Path("spcmon-results"),
) -> None:
    """Write alarms.csv and channels.csv from a plant's store, also while its monitor runs."""
    from spcmon.config.load import load_config
    from spcmon.report.results import check_folder, write_results
    from spcmon.report.stored import stored_tables
    from spcmon.store.reader import reading

    plant = load_config(config)
    check_folder(out, ("alarms.csv", "channels.csv"))
    with reading(plant.store) as reader:
        tables = stored_tables(reader, plant)
    alarms, channels = tables.alarms, tables.channels
    write_results(out, {"alarms.csv": alarms, "channels.csv": channels})
    print(f"{out / 'alarms.csv'}: {len(alarms):,} alarms")
    print(f"{out / 'channels.csv'}: {len(channels):,} channels")
