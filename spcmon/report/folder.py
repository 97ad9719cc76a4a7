"""The folder that a replay writes to, and what in it may be replaced."""

import re
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path

import pandas as pd

from spcmon.errors import InputError
from spcmon.patterns.model import Model
from spcmon.report.outcome import Tables
from spcmon.report.results import check_folder, write_results

ALARMS, CHANNELS, ADAPTATIONS = TABLES = ("alarms.csv", "channels.csv", "adaptations.csv")
REPORT = "report.html"
REPLAYED = (*TABLES, REPORT)


def beside_work(run: Path, purpose: str) -> Path:
    """In the working folder, and named after the run."""
    name = run.absolute().name.removesuffix(".gz").removesuffix(".xz").removesuffix(".bz2")
    name = re.sub(r"[*?\[\]]", "", Path(name).stem).strip("-_. ")
    return Path(f"{name or 'run'}-{purpose}")


def check(out: Path, names: Sequence[str], inputs: Iterable[Path]) -> None:
    check_folder(out, names)
    results = {(out / name).resolve() for name in names}
    for path in inputs:
        if path.resolve() in results:
            raise InputError(path, "the results would replace it", "give --out another folder")


def write_replay(
    out: Path, outcome: Tables, page: str | None, inputs: Sequence[Path]
) -> list[Path]:
    files: dict[str, pd.DataFrame | str] = {
        ALARMS: outcome.alarms,
        CHANNELS: outcome.channels,
        ADAPTATIONS: outcome.adaptations,
    }
    if page:
        files[REPORT] = page
    if outcome.model.categories:
        text = outcome.model.to_json()
        names = (f"model-{number}.json" if number > 1 else "model.json" for number in count(1))
        files[next(name for name in names if _may_replace(out / name, text, inputs))] = text
    write_results(out, files)
    if not page:
        _remove_report(out / REPORT)
    return [out / name for name in files]


def _may_replace(path: Path, text: str, inputs: Sequence[Path]) -> bool:
    """Not the model that was given, nor one in which someone has since named a category."""
    if not path.exists():
        return True
    if any(path.samefile(given) for given in inputs):
        return False
    try:
        earlier = Model.read(path)
    except InputError:
        return False
    reviewed = (
        c.name or c.frozen or c.harmless_on or c.merged_into or c.dismissed
        for c in earlier.categories
    )
    return earlier.to_json() == text or not any(reviewed)


def _remove_report(path: Path) -> None:
    """An earlier run's report must not pass for that of the tables beside it."""
    if path.is_file():
        with path.open("rb") as page:
            ours = b'<meta name="generator" content="spcmon' in page.read(1000)
        if ours:
            path.unlink()
