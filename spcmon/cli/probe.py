"""`spcmon probe`"""

from pathlib import Path
from typing import Annotated

import typer


def probe(
    config: Annotated[Path, typer.Argument(help="The plant's YAML file.")],
    source: Annotated[
        str | None, typer.Option(help="Only the sources whose name holds this text.")
    ] = None,
    count: Annotated[int, typer.Option(min=1, help="Samples to show of each source.")] = 10,
    seconds: Annotated[
        float, typer.Option(min=0.1, max=86400, help="How long to wait for them.")
    ] = 10,
) -> None:
    """Connect to each source and print a few samples as they are read, changing nothing."""
    from rich.console import Console
    from rich.table import Table

    from spcmon.config.load import load_config
    from spcmon.errors import InputError
    from spcmon.files import command
    from spcmon.sources import probe as probing

    plant = load_config(config)
    chosen = [each for each in plant.sources if (source or "") in each.name]
    if not chosen:
        names = ", ".join(f'"{each.name}"' for each in plant.sources)
        remedy = f"use one of {names}" if names else "add one under sources"
        raise InputError(config, "there is no such source to probe", remedy)
    console, failures = Console(markup=False, highlight=False, emoji=False, soft_wrap=True), []
    settings = plant.settings()
    for finding in probing.probe(chosen, count, seconds, plant.zone):
        if finding.problem:
            problem, _, remedy = finding.problem.partition("; ")
            remedy = remedy or "check its settings, and that it can be reached"
            failures.append(InputError(finding.source, problem, remedy))
        if finding.samples:
            table = Table("channel", "time", "value", "quality", box=None)
            table.columns[0].overflow = table.columns[2].overflow = "fold"
            for channel, *rest in finding.samples:
                table.add_row(channel if channel.isprintable() else repr(channel), *rest)
            console.print(f"{finding.source}: connected", table, sep="\n", soft_wrap=False)
        elif not finding.problem:
            console.print(
                f"{finding.source}: connected, but no sample came in {seconds:g} s; check what it "
                "is set to read and is allowed to, or wait longer with --seconds"
            )
        for remark in finding.remarks:
            console.print(f"  {remark}")
        for channel in sorted(finding.wordy - settings.tags):
            if not settings.of(channel).ignore:
                console.print(
                    f"  {channel!r} holds text, which raises a data alarm; name it as a `context` "
                    "or `running` tag, or give it {ignore: true} under `channels`"
                )
    if failures:
        raise ExceptionGroup("some sources cannot be read", failures)
    console.print(f"To start the monitor: {command('run', config)}")
