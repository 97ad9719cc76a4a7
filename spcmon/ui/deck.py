"""The dashboard's line to the player of a recorded run."""

import threading
from multiprocessing.connection import Connection

from spcmon.playback import Order, Position


class Deck:
    position: Position  # as last heard

    def __init__(self, line: Connection) -> None:
        self._line, self._lock = line, threading.Lock()
        self.tell(None)

    def tell(self, order: Order | None) -> None:
        """The player answers at once, and carries an order out in its next frame."""
        with self._lock:
            self._line.send(order)
            self.position = self._line.recv()
