"""The rhythm of a source that has to ask."""

import time

from spcmon.sources.protocol import WAIT


class Pace:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._next = time.monotonic()

    def due(self) -> bool:
        """Wait `WAIT` at most for the next turn. Turns do not drift, and missed ones are let go."""
        time.sleep(min(max(self._next - time.monotonic(), 0), WAIT))
        late = time.monotonic() - self._next
        if late < 0:
            return False
        self._next += (late // self.seconds + 1) * self.seconds
        return True
