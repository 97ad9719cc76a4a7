"""The recogniser, with the channel, product and settings behind each of its tracks."""

from dataclasses import dataclass, replace
from zoneinfo import ZoneInfo

from spcmon.patterns.model import Model
from spcmon.patterns.recogniser import Recogniser
from spcmon.patterns.settings import Watch


@dataclass(frozen=True)
class Track:
    channel: str
    context: str
    watch: Watch


class Tracks:
    """Changes wait for `catch_up`, so that the breaks which go with them are seen first."""

    def __init__(self, model: Model | None, timezone: str, saved: bytes | None = None) -> None:
        self._timezone = timezone
        self.recogniser = Recogniser(model, ZoneInfo(timezone), saved)
        self._tracks: dict[int, Track] = {}
        self._restarts: list[int] = []
        self._outdated = False

    def __getitem__(self, number: int) -> Track:
        return self._tracks[number]

    def open(self, track: Track, saved: bytes | None = None) -> int:
        number = self.recogniser.open(track.channel, track.context, track.watch, saved)
        self._tracks[number] = track
        return number

    def restart(self, number: int, watch: Watch) -> None:
        """Starts the track's next baseline."""
        self._tracks[number] = replace(self._tracks[number], watch=watch)
        self._restarts.append(number)

    def retune(self, number: int, watch: Watch) -> None:
        """Changes settings that leave the baseline as it is."""
        self._outdated |= watch != self._tracks[number].watch
        self._tracks[number] = replace(self._tracks[number], watch=watch)

    def move_to(self, timezone: str) -> None:
        self._outdated |= timezone != self._timezone
        self._timezone = timezone

    def catch_up(self) -> None:
        for number in self._restarts:
            self.recogniser.restart(number, self._tracks[number].watch)
        self._restarts.clear()
        if self._outdated:
            old, self._outdated = self.recogniser, False
            self.recogniser = Recogniser(None, ZoneInfo(self._timezone), old.save_shared())
            for number, track in list(self._tracks.items()):
                self.open(track, old.save_track(number))
