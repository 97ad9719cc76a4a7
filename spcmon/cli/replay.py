"""`spcmon replay`"""

import sys
from typing import Annotated, Any

import typer

from spcmon.cli import options
from spcmon.cli.reading import with_reading_options


@with_reading_options
def replay(
    files: options.Files,
    config: options.Config = None,
    baseline: options.Baseline = None,
    arl0: options.Budget = None,
    min_effect: options.Effect = None,
    model: options.Model = None,
    out: options.Out = None,
    report: Annotated[bool, typer.Option(help="Write report.html.")] = True,
    json: options.Json = False,
    fail_on_alarm: Annotated[
        bool,
        typer.Option(
            "--fail-on-alarm", help="Exit with 1 on any alarm, or if nothing was watched."
        ),
    ] = False,
    **hints: Any,
) -> None:
    """Watch a recorded run as if it were live, and report what went wrong in it."""
    from spcmon.cli.progress import say, stages
    from spcmon.report import folder, summary
    from spcmon.runtime.replay import make_plan, watch
    from spcmon.tables import read_run

    out = out or folder.beside_work(files[0], "replay")
    with stages() as begin:
        plan = make_plan(config, model, baseline, arl0, min_effect, hints)
        with read_run(files, plan.hints, begin("Reading")) as run:
            folder.check(out, folder.REPLAYED, [*run.files, *plan.files])
            outcome, page = watch(run, plan, begin("Watching")), None
            if report:
                from spcmon.report.page import render

                page = render(outcome, ["spcmon", *sys.argv[1:]], plan.files, begin("Drawing"))
    written = folder.write_replay(out, outcome, page, plan.files)
    say(summary.as_json(outcome, written) if json else summary.with_files(outcome, written))
    if fail_on_alarm and (outcome.episodes or outcome.channels.not_watched.notna().all()):
        raise typer.Exit(1)
