"""A readers-writer lock."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class SharedLock:
    """Many threads may share it, or one may hold it. A waiting writer goes before new readers."""

    def __init__(self) -> None:
        self._turnstile = threading.Lock()
        self._idle = threading.Condition()
        self._users = 0

    @contextmanager
    def shared(self) -> Iterator[None]:
        with self._turnstile, self._idle:
            self._users += 1
        try:
            yield
        finally:
            with self._idle:
                self._users -= 1
                self._idle.notify_all()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        with self._turnstile:
            with self._idle:
                self._idle.wait_for(lambda: not self._users)
            yield
