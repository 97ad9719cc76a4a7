"""The arguments that `replay`, `what-if` and `sweep` share."""

from pathlib import Path
from typing import Annotated, TypeAlias

from typer import Argument, Option

Files: TypeAlias = Annotated[
    list[Path], Argument(metavar="FILE", help="The run: files, a folder or a pattern.")
]
Recorded: TypeAlias = Annotated[
    list[Path],
    Argument(
        metavar="FILE", help="Files, a folder or a pattern; or a plant's config, for its history."
    ),
]
Start: TypeAlias = Annotated[
    str | None, Option("--from", help='Where the history begins, such as "2026-03-12 22:00".')
]
End: TypeAlias = Annotated[str | None, Option("--to", help="Where the history ends.")]
Config: TypeAlias = Annotated[Path | None, Option(help="A plant's YAML config.")]
Sensors: TypeAlias = Annotated[
    Path | None, Option("--config", help="A plant's config, for its calibrations and valid ranges.")
]
Model: TypeAlias = Annotated[Path | None, Option(help="Patterns from spcmon teach.")]
Baseline: TypeAlias = Annotated[
    int | None,
    Option(help="How many first values are in control.", show_default="25, growing to 500"),
]
Budget: TypeAlias = Annotated[
    float | None,
    Option(help="Points per false alarm on each channel.", show_default="a week of them"),
]
Effect: TypeAlias = Annotated[
    float | None, Option(help="The smallest change worth an alarm, in sigmas.", show_default="0")
]
Out: TypeAlias = Annotated[
    Path | None, Option(help="The folder for the results.", show_default="named after the run")
]
Json: TypeAlias = Annotated[bool, Option("--json", help="Print the result as JSON.")]
