"""`spcmon replay`"""

import io
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from spcmon.cli.reading import with_reading_options
from spcmon.errors import InputError

RESULTS = ("alarms.csv", "channels.csv", "report.html")


@with_reading_options
def replay(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE", help="The run: files, a folder or a pattern.")
    ],
    config: Annotated[Path | None, typer.Option(help="A plant's YAML config.")] = None,
    baseline: Annotated[
        int | None,
        typer.Option(
            help="How many first values are in control.", show_default="25, growing to 500"
        ),
    ] = None,
    arl0: Annotated[
        float | None,
        typer.Option(help="Points per false alarm on each channel.", show_default="a week of them"),
    ] = None,
    min_effect: Annotated[
        float | None,
        typer.Option(help="The smallest change worth an alarm, in sigmas.", show_default="0"),
    ] = None,
    model: Annotated[Path | None, typer.Option(help="Patterns from spcmon teach.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="The folder for the results.", show_default="NAME-replay")
    ] = None,
    report: Annotated[bool, typer.Option(help="Write report.html.")] = True,
    json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    fail_on_alarm: Annotated[
        bool,
        typer.Option(
            "--fail-on-alarm", help="Exit with 1 on any alarm, or if nothing was watched."
        ),
    ] = False,
    **hints: Any,
) -> None:
    """Watch a recorded run as if it were live, and report what went wrong in it."""
    from spcmon.cli.progress import stages
    from spcmon.report import results, summary
    from spcmon.runtime.replay import make_plan, watch
    from spcmon.tables import read_run

    name = re.sub(r"[*?\[\]]", "", files[0].absolute().name.partition(".")[0]).strip("-_ ")
    out = out or Path(f"{name or 'run'}-replay")
    results.check_folder(out, RESULTS)
    with stages() as begin:
        plan = make_plan(config, model, baseline, arl0, min_effect, hints)
        with read_run(files, plan.hints, begin("Reading")) as run:
            for path in {file.resolve() for file in run.files} & {
                (out / n).resolve() for n in RESULTS
            }:
                raise InputError(path, "the results would replace it", "give --out another folder")
            outcome = watch(run, plan, begin("Watching"))
            written: dict[str, Any] = {RESULTS[0]: outcome.alarms, RESULTS[1]: outcome.channels}
            if report:
                from spcmon.report.page import render

                sources = [path for path in (config, model) if path]
                written[RESULTS[2]] = render(
                    outcome, ["spcmon", *sys.argv[1:]], sources, begin("Drawing")
                )
    results.write_results(out, written)
    if not report:
        results.remove_report(out / RESULTS[2])
    paths = [out / name for name in written]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    print(
        summary.as_json(outcome, paths)
        if json
        else f"{outcome.summary}\n\nWrote {', '.join(map(str, paths))}"
    )
    if fail_on_alarm and (outcome.episodes or outcome.channels.not_watched.notna().all()):
        raise typer.Exit(1)
