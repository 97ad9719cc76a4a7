"""A bottling plant: one line blows PET bottles, and the next fills and caps them."""

from dataclasses import dataclass, replace

import numpy as np

from spcmon.records import Floats
from spcmon.simulation.faults import FAULTS, Stretch
from spcmon.simulation.noises import Noise, NoiseStream


@dataclass(frozen=True)
class Sensor:
    name: str
    line: str
    unit: str
    centre: float
    sigma: float
    decimals: int
    noise: Noise
    spec: tuple[float | None, float | None] = (None, None)


SENSORS = (
    Sensor("Preform temperature", "Moulding", "°C", 104.0, 0.6, 2, Noise(memory=0.6)),
    Sensor("Blow pressure", "Moulding", "bar", 32.0, 0.25, 2, Noise()),
    Sensor("Mould coolant flow", "Moulding", "L/min", 86.0, 1.1, 2, Noise(memory=0.4)),
    Sensor("Stretch rod force", "Moulding", "N", 410.0, 6.0, 1, Noise("heavy")),
    Sensor("Wall thickness", "Moulding", "mm", 0.28, 0.004, 4, Noise(), (0.25, 0.31)),
    Sensor("Spindle vibration", "Moulding", "mm/s", 2.1, 0.12, 3, Noise("skewed")),
    Sensor("Product temperature", "Filling", "°C", 6.5, 0.15, 3, Noise(memory=0.7)),
    Sensor("Bowl pressure", "Filling", "bar", 4.2, 0.03, 3, Noise(memory=0.3)),
    Sensor("Sugar content", "Filling", "°Bx", 10.6, 0.04, 3, Noise(memory=0.5)),
    Sensor("Dissolved CO₂", "Filling", "g/L", 7.4, 0.06, 3, Noise()),
    Sensor("Fill weight", "Filling", "g", 523.0, 0.8, 2, Noise(), (517.0, 529.0)),
    Sensor("Cap torque", "Filling", "N·m", 1.7, 0.05, 3, Noise()),
)
NAMES = tuple(sensor.name for sensor in SENSORS)


@dataclass(frozen=True)
class Episode:
    """A fault on one channel. Both rows count."""

    channel: str
    start_row: int
    end_row: int
    pattern: str

    @classmethod
    def lasting(cls, channel: str, pattern: str, start: int, rows: int) -> "Episode":
        return cls(channel, start, start if pattern == "spike" else start + rows - 1, pattern)


class Plant:
    """Gives the same readings for a seed and its faults, however many rows are taken at a time."""

    def __init__(self, seed: int) -> None:
        self.row = 0
        self.episodes: list[Episode] = []
        self._chance, *seeds = np.random.default_rng(seed).spawn(len(SENSORS) + 1)
        self._noises = [NoiseStream(s.noise, r) for s, r in zip(SENSORS, seeds, strict=True)]

    def inject(self, channel: str, pattern: str, rows: int, start: int | None = None) -> None:
        """Starts a fault, by default on the next row. It ends the channel's earlier fault."""
        start = self.row if start is None else start
        self.episodes = [
            replace(earlier, end_row=min(earlier.end_row, start - 1))
            if earlier.channel == channel
            else earlier
            for earlier in self.episodes
            if earlier.channel != channel or earlier.start_row < start
        ]
        self.episodes.append(Episode.lasting(channel, pattern, start, rows))

    def advance(self, count: int) -> Floats:
        """The next `count` rows, with a column for each sensor."""
        rows = np.arange(self.row, self.row + count)
        scores = np.column_stack([noise.draw(count) for noise in self._noises])
        chance = self._chance.random(scores.shape)
        for episode in self.episodes:
            if episode.end_row >= self.row and episode.start_row < self.row + count:
                during = slice(max(episode.start_row - self.row, 0), episode.end_row + 1 - self.row)
                cells = during, NAMES.index(episode.channel)
                stretch = Stretch(rows[during] - episode.start_row, scores[cells], chance[cells])
                scores[cells] = FAULTS[episode.pattern](stretch)
        self.row += count
        return np.column_stack(
            [
                np.round(sensor.centre + sensor.sigma * column, sensor.decimals)
                for sensor, column in zip(SENSORS, scores.T, strict=True)
            ]
        )
