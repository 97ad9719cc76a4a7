"""Attaches the monitor to a streamz `Stream` of the user's own."""

from os import PathLike
from pathlib import Path

from streamz import Stream

from spcmon.config.load import load_config
from spcmon.config.plant import Config
from spcmon.engine.engine import Engine
from spcmon.engine.inputs import Input
from spcmon.patterns.model import Model
from spcmon.records import Batch
from spcmon.runtime.graph import wire
from spcmon.runtime.items import as_input


def attach(
    stream: Stream,
    config: str | PathLike[str] | None = None,
    *,
    baseline: int | None = None,
    arl0: float | None = None,
    min_effect: float | None = None,
) -> Stream:
    """A stream of the `AlarmEvent`s that the items of `stream` cause. Nothing is stored.

    An item is a number, a dict or a DataFrame, or any input of the engine, such as a `Tick`.

    >>> readings = Stream()
    >>> printing = attach(readings, baseline=500).sink(print)
    >>> readings.emit({"time": "2026-03-02 06:00", "bore": 25.003})
    """
    plant = Config() if config is None else load_config(Path(config))
    settings = plant.settings(True, baseline, arl0, min_effect)
    engine = Engine(settings, Model.read(plant.model) if plant.model else None)

    def prepared(item: object) -> Input:
        given = as_input(item, plant.timezone)
        return engine.settings.tags_first(given) if isinstance(given, Batch) else given

    return wire(stream.map(prepared), engine).map(lambda step: step.alarms).flatten()
