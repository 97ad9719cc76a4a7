"""`spcmon sweep`"""

from typing import Annotated, Any

import typer

from spcmon.cli import options
from spcmon.cli.reading import with_reading_options
from spcmon.cli.startup import import_libraries
from spcmon.errors import InputError

MOST_SETTINGS = 20  # of each kind


@with_reading_options
def sweep(
    files: options.Recorded,
    config: options.Config = None,
    baseline: options.Baseline = None,
    arl0: Annotated[str, typer.Option(help="The budgets to try.")] = "1e3,1e4,1e5,1e6",
    min_effect: Annotated[str, typer.Option(help="The least effects to try.")] = "0,1,2",
    model: options.Model = None,
    start: options.Start = None,
    end: options.End = None,
    out: options.Out = None,
    json: options.Json = False,
    **hints: Any,
) -> None:
    """Replay a run under several budgets and least effects, and plot its alarms a day."""
    import_libraries()

    from json import dumps

    from spcmon.cli.progress import say, stages
    from spcmon.report import folder, results
    from spcmon.report.sweep import in_words, render, sweep_table
    from spcmon.runtime.choices import Choices, Span
    from spcmon.runtime.replays import replays

    budgets, effects = _numbers(arl0, "--arl0"), _numbers(min_effect, "--min-effect")
    out, names = out or folder.beside_work(files[0], "sweep"), ("sweep.csv", "sweep.html")
    folder.check(out, names, files)
    with stages() as begin:
        trials = [Choices(config, model, baseline, b, e) for b in budgets for e in effects]
        table = sweep_table(replays(files, trials, hints, Span(start, end), begin))
    results.write_results(out, {names[0]: table, names[1]: render(table, files[0].name)})
    wrote = f"Wrote {out / names[0]}, {out / names[1]}"
    say(dumps(results.records(table), indent=2) if json else f"{in_words(table)}\n\n{wrote}")


def _numbers(text: str, option: str) -> list[float]:
    try:
        numbers = sorted(set(map(float, text.split(","))))
    except ValueError:
        numbers = []
    if not 0 < len(numbers) <= MOST_SETTINGS:
        remedy = f"give up to {MOST_SETTINGS} numbers with commas between them"
        raise InputError(option, f'"{text}" cannot be used', remedy)
    return numbers
