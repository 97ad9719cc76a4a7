"""All that can go wrong with a config happens here, before a monitor changes anything."""

from dataclasses import dataclass

from spcmon.config.plant import Config
from spcmon.engine.inputs import NewModel
from spcmon.engine.settings import Settings
from spcmon.errors import InputError
from spcmon.patterns.model import Model
from spcmon.sources.table import connector

NO_MODEL = NewModel(Model(categories=()).to_json())
_FIXED_WHILE_RUNNING = ("store", "dashboard", "health")


@dataclass(frozen=True)
class Setup:
    config: Config
    settings: Settings
    model: NewModel


def prepare(config: Config) -> Setup:
    for source in config.sources:
        connector(source)  # its library may not be installed
    model = NewModel(Model.read(config.model).to_json()) if config.model else NO_MODEL
    return Setup(config, config.settings(), model)


def check_reloadable(running: Config, new: Config) -> None:
    for key in _FIXED_WHILE_RUNNING:
        if getattr(running, key) != getattr(new, key):
            raise InputError(key, "it cannot change while the monitor runs", "restart the monitor")
