"""The rows just behind a table's cursor, by which one that is committed late can be told."""

import hashlib
import time
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from typing import Any

from spcmon.sources.roles import Roles

MOST_CELLS = 250_000  # which bounds the memory, and the cost of looking back
LONGEST = 2 * 3600  # seconds


class Trail:
    """Every row that was read with a cursor value from `floor` up to, but without, the last."""

    def __init__(self, roles: Roles, floor: Any) -> None:
        self.floor = floor  # None: from the table's beginning
        self.most = max(MOST_CELLS // len(roles.selected), 1)
        self.rows: deque[Any] = deque()
        self._front: list[Any] = []  # those with the last cursor value
        self._reached: deque[tuple[float, Any]] = deque()  # the cursor at each poll
        self._tag = roles.selected.index(roles.tag) if roles.tag else 0

    def add(self, row: Any) -> None:
        if self._front and self._front[0][0] != row[0]:
            self.rows.extend(self._front)
            self._front.clear()
        self._front.append(row)

    def trim(self) -> None:
        """Forgets the oldest rows, and never some of one cursor value without the others."""
        if not self._front:
            return
        rows, moment = self.rows, time.monotonic()
        self._reached.append((moment, self._front[0][0]))
        floor = rows[-self.most][0] if len(rows) > self.most else None
        while self._reached[0][0] < moment - LONGEST:
            expired = self._reached.popleft()[1]
            floor = expired if floor is None else max(floor, expired)
        while floor is not None and rows and rows[0][0] < floor:
            rows.popleft()
            self.floor = floor

    def renew(self, found: Sequence[Any]) -> list[Any]:
        """Takes what the table now holds in this stretch, and returns the rows that are new.

        A row that was only updated is not new, so a cursor value and tag must have gained one.
        """
        gained = self._keys(found) - self._keys(self.rows)
        known = Counter(fingerprint(row) for row in self.rows if self._key(row) in gained)
        self.rows, late = deque(found), []
        for row in found:
            if gained.get(key := self._key(row)):
                if known[mark := fingerprint(row)]:
                    known[mark] -= 1
                else:
                    gained[key] -= 1
                    late.append(row)
        return late

    def _key(self, row: Any) -> tuple[Any, Any]:
        return row[0], row[self._tag]

    def _keys(self, rows: Iterable[Any]) -> Counter[tuple[Any, Any]]:
        return Counter(map(self._key, rows))


def fingerprint(row: Any) -> str:
    return hashlib.blake2b(repr(tuple(row)).encode(), digest_size=6).hexdigest()
