"""Shares costly answers among viewers."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar

Answer = TypeVar("Answer")
ANSWERS_KEPT = 128
REST = 10  # an answer is kept for this many times as long as it took


@dataclass
class _Kept:
    lock: threading.Lock = field(default_factory=threading.Lock)
    expires: float = 0.0
    answer: Any = None


class Memo:
    """However many watch, a question takes at most about a tenth of the server's time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._slot: Callable[[Hashable], _Kept] = lru_cache(ANSWERS_KEPT)(lambda _: _Kept())

    def get(self, question: Hashable, work: Callable[[], Answer], seconds: float = 1.0) -> Answer:
        """Keeps an answer for `seconds` at least."""
        with self._lock:
            kept = self._slot(question)
        with kept.lock:
            if time.monotonic() >= kept.expires:
                began = time.thread_time()
                kept.answer = work()
                kept.expires = time.monotonic() + max(seconds, REST * (time.thread_time() - began))
            answer: Answer = kept.answer
            return answer
