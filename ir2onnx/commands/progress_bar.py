"""A progress bar that appears only on a terminal, and only once the work proves long."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_PATIENCE_SECONDS = 2.0
_REFRESH_SECONDS = 0.1


class ProgressBars:
    """Calling it only notes where the work stands; a thread draws."""

    def __init__(self) -> None:
        self._now: tuple[str, int, int | None] = ("starting", 0, None)
        self._finished = threading.Event()
        self._thread: threading.Thread | None = None

    def __call__(self, stage: str, done: int = 0, total: int | None = None) -> None:
        self._now = stage, done, total

    def __enter__(self) -> None:
        if sys.stderr and sys.stderr.isatty():
            self._finished.clear()
            self._thread = threading.Thread(target=self._draw, daemon=True)
            self._thread.start()

    def __exit__(self, *exception: object) -> None:
        self._finished.set()
        if self._thread:
            self._thread.join()

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """Take the bar away while something else is printed."""
        self.__exit__()
        yield
        self.__enter__()

    def _draw(self) -> None:
        if self._finished.wait(_PATIENCE_SECONDS):
            return
        from rich import progress
        from rich.console import Console

        with progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        ) as bars:
            shown, task = None, bars.add_task("")
            while True:
                stage, done, total = self._now
                if (stage, total) != shown:
                    bars.remove_task(task)
                    shown, task = (stage, total), bars.add_task(stage, total=total)
                bars.update(task, completed=done, refresh=True)
                if self._finished.wait(_REFRESH_SECONDS):
                    return
