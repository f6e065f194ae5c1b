"""Weights that are loaded lazily from their files."""

from __future__ import annotations

import errno
import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from irsource.arrays import Array, DType
from irsource.errors import SourceError

# Below this a read is cheaper than a mapping, and holds no file handle.
MAPPED_FROM_BYTES = 1 << 16
# Each mapping holds a file handle, and macOS allows a process 256 of those.
MOST_MAPPINGS = 64
LFS_HINT = "fetch the real file with `git lfs pull`, or download it from the model's page"


def is_lfs_pointer(head: bytes) -> bool:
    """Whether this is the short text that a clone without Git LFS has for a large file."""
    return head.startswith(b"version https://git-lfs")


@dataclass(frozen=True, eq=False)
class Weight:
    """A tensor whose elements are loaded on demand.

    `load` returns the unpacked elements as `dtype`, and caches nothing.

    Sub-byte integers have `bits` set, and `packed` gives their uint8 bit stream, low bit first.
    An `absent` weight was not supplied, and its `load` raises; a `random` one replaces it.
    """

    dtype: DType
    shape: tuple[int, ...]
    load: Callable[[], Array]
    bits: int | None = None
    packed: Callable[[], Array] | None = None
    state: Literal["stored", "absent", "random"] = "stored"

    @classmethod
    def of(cls, array: Array) -> Weight:
        return cls(array.dtype, array.shape, lambda: array)

    @classmethod
    def in_file(cls, path: Path, offset: int, dtype: DType, shape: tuple[int, ...]) -> Weight:
        return cls(dtype, shape, lambda: read_array(path, offset, dtype, shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stored_bytes(self) -> int:
        return -(-self.size * (self.bits or 8 * self.dtype.itemsize) // 8)


_mappings: weakref.WeakValueDictionary[object, Array] = weakref.WeakValueDictionary()


def _whole_file(path: Path) -> Array:
    """Map a file once for many tensors. It stays resident until the last of them is dropped."""
    status = path.stat()
    key = path.absolute(), status.st_ino, status.st_mtime_ns, status.st_size
    if (mapped := _mappings.get(key)) is None:
        mapped = _mappings[key] = np.memmap(path, np.uint8, "r")
    return mapped


def read_array(path: Path, offset: int, dtype: DType, shape: tuple[int, ...]) -> Array:
    """Memory-map one tensor. The mapping is released with the array."""
    count = math.prod(shape)
    try:
        if count * dtype.itemsize < MAPPED_FROM_BYTES:
            return np.fromfile(path, dtype, count, offset=offset).reshape(shape)
        if len(_mappings) < MOST_MAPPINGS:
            mapped = np.memmap(str(path), dtype, "r", offset, shape)
            _mappings[id(mapped)] = mapped
            return np.asarray(mapped)
        stored = _whole_file(path)[offset : offset + count * dtype.itemsize]
        return np.asarray(stored).view(dtype).reshape(shape)
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE):
            raise
        raise SourceError(
            f"cannot read {count} elements at offset {offset} of {path}: {error}",
            hint="the file changed or is cut off; download it again",
        ) from None
