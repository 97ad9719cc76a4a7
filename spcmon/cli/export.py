"""`spcmon export`"""

from pathlib import Path
from typing import Annotated

import typer


def export(
    config: Annotated[Path, typer.Argument(help="The plant's YAML config.")],
    out: Annotated[Path, typer.Option(help="The folder to write to.")] = Path("spcmon-results"),
) -> None:
    """Write a store's alarms, channels and adaptations as CSV, also while its monitor runs."""
    from spcmon.config.load import load_config
    from spcmon.report import folder
    from spcmon.report.stored import stored_tables
    from spcmon.runtime.live.recovery import stored_model
    from spcmon.store.reader import reading

    plant = load_config(config)
    followed = [source.path for source in plant.sources if source.type == "file"]
    folder.check(out, folder.TABLES, followed)
    with reading(plant.store) as reader:
        tables = stored_tables(reader, plant)
        if any(category.origin != "built_in" for category in reader.categories()):
            tables.model = stored_model(reader)
    written = folder.write_replay(out, tables, None, [plant.model] if plant.model else [])
    print(f"Alarms: {len(tables.alarms):,}. Channels: {len(tables.channels):,}.")
    print(f"Wrote {', '.join(map(str, written))}")
