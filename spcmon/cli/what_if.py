"""`spcmon what-if`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from spcmon.cli import options
from spcmon.cli.reading import with_reading_options
from spcmon.cli.startup import import_libraries
from spcmon.errors import InputError


def _instead(name: str) -> Any:
    return typer.Option(help=f"In place of --{name}.", rich_help_panel="What to try")


@with_reading_options
def what_if(
    files: options.Recorded,
    try_config: Annotated[Path | None, _instead("config")] = None,
    try_baseline: Annotated[int | None, _instead("baseline")] = None,
    try_arl0: Annotated[float | None, _instead("arl0")] = None,
    try_min_effect: Annotated[float | None, _instead("min-effect")] = None,
    try_model: Annotated[Path | None, _instead("model")] = None,
    config: options.Config = None,
    baseline: options.Baseline = None,
    arl0: options.Budget = None,
    min_effect: options.Effect = None,
    model: options.Model = None,
    start: options.Start = None,
    end: options.End = None,
    out: options.Out = None,
    json: options.Json = False,
    **hints: Any,
) -> None:
    """Replay a run under two settings, and show the alarms gained, lost, sooner and later."""
    import_libraries()

    from json import dumps

    from spcmon.cli.progress import say, stages
    from spcmon.report import changes, folder, results
    from spcmon.runtime.choices import Choices, Span
    from spcmon.runtime.replays import replays

    if {try_config, try_model, try_baseline, try_arl0, try_min_effect} == {None}:
        remedy = "give --try-config, --try-model, --try-baseline, --try-arl0 or --try-min-effect"
        raise InputError("what-if", "there is nothing to try", remedy)
    path = (out or folder.beside_work(files[0], "what-if")) / "changes.csv"
    folder.check(path.parent, [path.name], files)
    with stages() as begin:
        usual = Choices(config, model, baseline, arl0, min_effect)
        tried = Choices(
            try_config or config,
            try_model or model,
            baseline if try_baseline is None else try_baseline,
            arl0 if try_arl0 is None else try_arl0,
            min_effect if try_min_effect is None else try_min_effect,
        )
        before, after = replays(files, [usual, tried], hints, Span(start, end), begin)
    table = changes.compare(before.episodes, after.episodes, after.zone)
    results.write_results(path.parent, {path.name: table})
    say(
        dumps(results.records(table), indent=2)
        if json
        else f"{changes.in_words(table)}\n\nWrote {path}"
    )
