"""Reloads a config when it, its model file or a calibration has been saved."""

import logging
from pathlib import Path
from typing import Any

from spcmon.config.load import load_config
from spcmon.config.plant import Config
from spcmon.engine.inputs import Condition
from spcmon.errors import InputError
from spcmon.runtime.live.loop import Loop
from spcmon.sources.protocol import now

log = logging.getLogger(__name__)


class Reloader:
    def __init__(self, path: Path, monitor: Loop[Any]) -> None:
        self._path, self._monitor = path, monitor
        self._named = _files_named(monitor.config)
        self._seen = self._loaded = self._stamps()
        # The first start compiles for a while, and the config may have been saved meanwhile.
        self._asked = any(stamp and stamp[0] > monitor.created for stamp in self._seen)
        self._report("")

    def ask(self) -> None:
        """For a change that the files' times do not show, such as a renewed certificate."""
        self._asked = True

    def look(self) -> None:
        """A file is read only once it is the same at two looks, so never half saved."""
        before, self._seen = self._seen, self._stamps()
        if self._seen == before and (self._asked or self._seen != self._loaded):
            self._asked, self._loaded = False, self._seen
            self._reload()

    def _reload(self) -> None:
        try:
            config = load_config(self._path)
            self._named = _files_named(config)
            check_sources(config, self._path)
            self._monitor.reload(config)
        except* InputError as errors:
            for error in errors.exceptions:
                log.error("Not reloaded: %s", error)
            self._report(f"the last good config is still in use: {errors.exceptions[0]}")
        else:
            self._report("")

    def _report(self, problem: str) -> None:
        condition = Condition("config", "not_reloaded", bool(problem), now(), problem, "low")
        self._monitor.report(condition)

    def _stamps(self) -> list[tuple[int, int] | None]:
        return [_stamp(path) for path in (self._path, *self._named) if path]


def check_sources(config: Config, path: Path) -> None:
    """With none, a monitor would look healthy and watch nothing."""
    if not config.sources:
        raise InputError(path, "there is no source", "add one under `sources:`")


def _files_named(config: Config) -> list[Path | None]:
    return [config.model, *config.inheritance.calibrations]


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns // 1000, status.st_size
