"""Streaming statistical process control that names what went wrong."""

from importlib import import_module
from typing import Any

# Imported on first use, so that `spcmon --help` does not wait for numba and pandas.
_HOMES = {
    "ART1": "spcmon.art.art1",
    "InputError": "spcmon.errors",
    "Monitor": "spcmon.runtime.monitor",
    "attach": "spcmon.runtime.attach",
    "chart": "spcmon.study.chart",
    "replay": "spcmon.runtime.replay",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'spcmon' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
