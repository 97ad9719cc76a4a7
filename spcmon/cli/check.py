"""`spcmon check`"""

from pathlib import Path
from typing import Annotated

import typer


def check(config: Annotated[Path, typer.Argument(help="The plant's YAML file.")]) -> None:
    """Report every error in a config, and the false alarms that the plant should expect."""
    from spcmon.cli.progress import say
    from spcmon.config.forecast import describe, forecast
    from spcmon.config.load import load_config
    from spcmon.files import command
    from spcmon.ui.screens import load_screens

    plant = load_config(config)
    load_screens(plant.dashboard.screens, plant.inheritance.lines)
    lines = [f"{config} is valid.", *describe(plant, forecast(plant))]
    if plant.notifications:
        lines.append(f"To send a test on each route: {command('notify', config)}")
    if plant.sources:
        lines.append(f"To see what the sources deliver: {command('probe', config)}")
        lines.append(f"To start the monitor: {command('run', config)}")
    say("\n".join(lines))
