"""Keeps Python's cycle collector from rescanning a growing graph."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS = 4_000_000


@contextmanager
def rare_collections() -> Iterator[None]:
    """Collect garbage less often inside this block.

    Reading and compiling make millions of objects that stay alive.

    By default they are scanned again and again, so time grows faster than the model.
    """
    first, *older = gc.get_threshold()
    gc.set_threshold(first and max(first, _ALLOCATIONS))
    try:
        yield
    finally:
        if first != _ALLOCATIONS:  # Else another thread set it, and will restore it.
            gc.set_threshold(first, *older)
