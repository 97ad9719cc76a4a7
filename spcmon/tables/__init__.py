"""The one reader of recorded runs, as plants save them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from spcmon.tables.hints import Hints

if TYPE_CHECKING:
    from spcmon.tables.delimited import encoding_of
    from spcmon.tables.run import Run, read_run
    from spcmon.tables.side import read_side_table
    from spcmon.tables.stream import LineReader, understand

__all__ = ["Hints", "LineReader", "Run", "encoding_of", "read_run", "read_side_table", "understand"]

# Imported on first use, so that checking a config does not wait for pyarrow.
_HOMES = {"encoding_of": "delimited", "read_side_table": "side", "Run": "run", "read_run": "run"}
_HOMES |= {"LineReader": "stream", "understand": "stream"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'spcmon.tables' has no attribute {name!r}")
        return getattr(import_module(f"spcmon.tables.{_HOMES[name]}"), name)
