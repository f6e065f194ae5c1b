"""Paths that ONNX and ONNX Runtime can take. Their bindings refuse a name that is not UTF-8."""

from __future__ import annotations

import os
import re
from functools import cache
from pathlib import Path

from irsource.errors import SourceError

# Python holds each byte of a name that is not UTF-8 as a lone surrogate.
NOT_UTF8 = re.compile("[\ud800-\udfff]")
_DESCRIPTORS = Path("/proc/self/fd")


def native_path(path: Path) -> Path:
    """`path`, or the same place by way of a descriptor of its last badly named part."""
    bad = next((part for part in (path, *path.parents) if NOT_UTF8.search(part.name)), None)
    if bad is None:
        return path
    if not _DESCRIPTORS.is_dir():
        raise SourceError(f"the name of {bad} is not valid UTF-8", hint="rename it")
    return _DESCRIPTORS / str(_descriptor(bad, bad.stat().st_ino)) / path.relative_to(bad)


@cache
def _descriptor(path: Path, inode: int) -> int:
    """Open a file descriptor for the path.

    It stays open, since a session may read its weights at any time.
    """
    return os.open(path, os.O_RDONLY)
