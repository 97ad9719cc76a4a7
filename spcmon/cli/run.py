"""`spcmon run`"""

import logging
import signal
from pathlib import Path
from typing import Annotated

import typer

from spcmon.cli.logs import log_to_stderr

log = logging.getLogger(__name__)


def run(
    config: Annotated[Path, typer.Argument(help="The plant's YAML config.")],
    dashboard: Annotated[bool, typer.Option(help="Serve the dashboard.")] = True,
    verbose: Annotated[bool, typer.Option("--verbose", help="Log more.")] = False,
) -> None:
    """Watch a plant until stopped. The config is reloaded whenever it is saved."""
    log_to_stderr(verbose)
    # Nothing has been read until the monitor runs, and then it handles these signals itself.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _watch(config, dashboard)
    except KeyboardInterrupt:
        log.info("Interrupted")
    log.info("Stopped")


def _watch(path: Path, with_dashboard: bool) -> None:
    from contextlib import ExitStack

    from spcmon.config.load import load_config
    from spcmon.runtime.monitor import Monitor
    from spcmon.runtime.reloader import check_sources
    from spcmon.runtime.service import serve
    from spcmon.store.database import StoreError
    from spcmon.ui.process import Dashboard

    config, chores = load_config(path), []
    check_sources(config, path)
    try:
        with Monitor(config) as monitor, ExitStack() as stack:
            if with_dashboard:
                page = stack.enter_context(Dashboard(config))
                page.start(monitor.store)
                chores.append(page.revive)
                log.info("The dashboard is at %s", page.url)
            serve(monitor, *chores, config=path)
    except StoreError as error:
        log.error("Stopped without the store (%s); what it lacks was not acknowledged", error)
        raise typer.Exit(1) from None
