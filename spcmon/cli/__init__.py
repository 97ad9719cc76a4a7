"""The `spcmon` command. Each command imports its work when it runs, which keeps `--help` quick."""

import atexit
import gc
import sys

import typer

from spcmon.cli.backup import backup
from spcmon.cli.calibrate import calibrate
from spcmon.cli.categories import categories
from spcmon.cli.chart import chart
from spcmon.cli.check import check
from spcmon.cli.compare import compare
from spcmon.cli.dashboard import dashboard
from spcmon.cli.demo import demo
from spcmon.cli.export import export
from spcmon.cli.init import init
from spcmon.cli.notify import notify
from spcmon.cli.probe import probe
from spcmon.cli.replay import replay
from spcmon.cli.run import run
from spcmon.cli.simulate import simulate
from spcmon.cli.sweep import sweep
from spcmon.cli.teach import teach
from spcmon.cli.teach_group import teach_group
from spcmon.cli.users import users
from spcmon.cli.what_if import what_if
from spcmon.errors import InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(demo)
app.command()(init)
app.command()(check)
app.command()(probe)
app.command()(notify)
app.command()(replay)
app.command()(teach)
app.command()(what_if)
app.command()(sweep)
app.command()(chart)
app.command()(teach_group)
app.command()(compare)
app.command()(calibrate)
app.command()(simulate)
app.command()(run)
app.command()(dashboard)
app.command()(export)
app.command()(backup)
app.add_typer(categories, name="categories")
app.add_typer(users, name="users")


@app.callback()
def spcmon() -> None:
    """Streaming statistical process control that names what went wrong."""


def main() -> None:
    # Searching numba's and pandas' objects for cycles, at import and at exit, costs 0.25 s.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="spcmon")
    except* InputError as errors:
        for error in errors.exceptions:
            print(error, file=sys.stderr)
        raise SystemExit(2) from None
