from pathlib import Path
from typing import Annotated

import typer


def check(config: Annotated[Path, typer.Argument(help="The plant's YAML file.")]) -> None:
    """Report every error in a config, and the false alarms that the plant should expect."""
    from spcmon.config.forecast import describe, forecast
    from spcmon.config.load import load_config
    from spcmon.ui.screens import load_screens

    plant = load_config(config)
    load_screens(plant.dashboard.screens, plant.inheritance.lines)
    print(f"{config} is valid.", *describe(plant, forecast(plant)), sep="\n")
