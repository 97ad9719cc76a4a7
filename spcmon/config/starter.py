"""A first config, with comments that show what else it can say."""

import os
from pathlib import Path
from typing import Any

import yaml

from spcmon.tables.hints import Hints
from spcmon.tables.run import Run, read_run

_TEMPLATE = """\
# Check this file with `spcmon check`, see what its sources deliver with `spcmon probe`,
# and start it with `spcmon run`. Paths are relative to it.

store: plant.db                     # or a PostgreSQL URL, such as "${{STORE_URL}}"
{timezone}
# retention: 90d                    # by default nothing is deleted
{read}
sources:
{source}
  # - {{type: mqtt, host: 127.0.0.1, topics: ["plant/#"]}}
  # Other types: opcua, modbus, kafka, sql, http, stdin.

defaults:                           # a channel may override any of these
  # baseline: 500                   # the first 500 good points are the in-control reference
  # budget: one false alarm a week  # on each channel
  # min_effect: 1 sigma             # smaller changes raise no alarm
  # context: Product                # a tag that names the product; each has its own baseline
  # running: Running                # a tag; nothing is watched while it says stopped
  # settle: 5m                      # nor for this long after a start or a changeover

channels:                           # those not listed are watched too
{channels}\
  # "oven/*": {{unit: °C, spec: {{low: 175, high: 185}}, valid: {{low: 0, high: 400}}}}

dashboard: {{port: 8050}}
"""
_FOLLOWED = {".csv", ".tsv", ".txt", ".dat", ".log", ".prn", ".asc"}


def starter(folder: Path, recorded: Path | None, hints: Hints) -> tuple[str, list[str]]:
    """The text of a config that is to lie in `folder`, and what to tell its author."""
    parts = {
        "timezone": "# timezone: Europe/Berlin           # the plant's; UTC by default",
        "read": "",
        "source": "  - {type: file, path: line1.csv}   # followed as it grows",
        "channels": "",
    }
    if hints.timezone:
        parts["timezone"] = f"timezone: {hints.timezone}"
    if stated := hints.model_dump(mode="json", exclude_defaults=True, exclude={"timezone"}):
        parts["read"] = f"read: {_inline(stated)}\n"
    if recorded is None:
        return _TEMPLATE.format(**parts), []

    with read_run(recorded, hints) as run:
        notes = [run.understood, *run.notes]
        parts["channels"] = "".join(_channel(name, run) for name in run.names)
        source = _inline({"type": "file", "path": _relative(recorded, folder)})
        if all(file.suffix.lower() in _FOLLOWED for file in run.files):
            parts["source"] = f"  - {source}   # followed as it grows"
        else:
            parts["source"] = f"  # - {source}"
            notes.append("only delimited text can be followed, so add a source before `spcmon run`")
    return _TEMPLATE.format(**parts), notes


def _channel(name: str, run: Run) -> str:
    settings: dict[str, Any] = {"unit": run.units[name]} if run.units.get(name) else {}
    low, high = run.limits.get(name, (None, None))
    ends = {side: float(end) for side, end in (("low", low), ("high", high)) if end is not None}
    if ends and (low is None or high is None or low < high):
        settings["spec"] = ends
    key = name.replace("*", "?")  # as a wildcard, it then fits little else
    return f"  {_inline([key])[1:-1]}: {_inline(settings) if settings else '{}'}\n"


def _inline(value: object) -> str:
    text = yaml.safe_dump(
        value, default_flow_style=True, allow_unicode=True, sort_keys=False, width=10**9
    )
    if "\n" in text.strip():
        text = yaml.safe_dump(value, default_flow_style=True, default_style='"', width=10**9)
    return text.strip()


def _relative(path: Path, folder: Path) -> str:
    try:
        return Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:  # on another drive
        return path.absolute().as_posix()
