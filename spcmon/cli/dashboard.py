"""`spcmon dashboard`"""

import time
from pathlib import Path
from typing import Annotated

import typer

from spcmon.cli.logs import log_to_stderr
from spcmon.cli.visit import open_page, until_interrupted


def dashboard(config: Annotated[Path, typer.Argument(help="The plant's YAML config.")]) -> None:
    """Serve the dashboard alone, for monitors that run with --no-dashboard."""
    from spcmon.config.load import load_config
    from spcmon.store.database import revealed
    from spcmon.store.reader import reading
    from spcmon.ui.process import Dashboard

    log_to_stderr(verbose=False)
    plant = load_config(config)
    with reading(plant.store):
        pass  # to refuse here what the dashboard's own process could only die of
    with until_interrupted(), Dashboard(plant) as page:
        page.start(revealed(plant.store))
        open_page(page.url, in_browser=False)
        while True:
            time.sleep(1)
            page.revive()
