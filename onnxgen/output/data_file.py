"""The external data file, and the digest that ties a model to it.

The file starts with a header that holds a digest of the rest. A model that reads it has the same
digest in its metadata, so a mismatch shows without reading the weights. This module does not
import ONNX, so that loading a model stays quick.
"""

from __future__ import annotations

import hashlib
import mmap
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from irsource.arrays import Array

if TYPE_CHECKING:
    import onnx

# The metadata entry: the digest, a space, and the name of the data file.
KEY = "ir2onnx.data"
# The metadata entry that the functions of one conversion share: a digest of all their models.
GROUP_KEY = "ir2onnx.functions"
HEADER_BYTES = 64
CHUNK_BYTES = 16 << 20
PAGE_BYTES = 4096
_MAGIC = b"ir2onnx weights\n"
_LARGE_BYTES = 1 << 20


def data_path(model: Path) -> Path:
    return model.with_name(f"{model.name}.data")


def stored_digest(path: Path) -> str | None:
    """The digest in a data file's header. None if there is no such file, or it has no header."""
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as stream:
                header = stream.read(HEADER_BYTES)
            if header.startswith(_MAGIC):
                return header[len(_MAGIC) :].decode("ascii")
    return None


def point_into_file(tensor: onnx.TensorProto, location: str, offset: int, length: int) -> None:
    tensor.data_location = tensor.EXTERNAL
    for key, value in {"location": location, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))


def external_extents(graph: onnx.GraphProto) -> dict[str, tuple[int, int]]:
    """For each data file, the first and the last offset that the graph reads."""
    extents: dict[str, tuple[int, int]] = {}
    for tensor in graph.initializer:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        with suppress(KeyError, ValueError):
            name, start = entries["location"], int(entries.get("offset", 0))
            first, last = extents.get(name, (start, start))
            extents[name] = min(first, start), max(last, start + int(entries.get("length", 0)))
    return extents


class DataFile:
    """Appends tensors to an empty file. Call `finish` after the last one."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._hash = hashlib.sha256()
        stream.write(bytes(HEADER_BYTES))

    def add(self, array: Array) -> int:
        """Write a tensor in chunks, so that a huge one needs little memory. Returns its offset."""
        # Runtimes map large tensors, which must then start on a page.
        alignment = PAGE_BYTES if array.nbytes >= _LARGE_BYTES else 64
        self._write(memoryview(bytes(-self._stream.tell() % alignment)))
        offset = self._stream.tell()
        owner: object = array
        while isinstance(owner, np.ndarray) and owner.base is not None:
            owner = owner.base
        rows = array.reshape(-1) if array.flags.c_contiguous else array
        step = max(CHUNK_BYTES * len(rows) // array.nbytes, 1)
        for start in range(0, len(rows), step):
            self._write(np.ascontiguousarray(rows[start : start + step]).view(np.uint8).data)
            if isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED") and len(rows) > step:
                owner.madvise(mmap.MADV_DONTNEED)
        return offset

    def finish(self) -> str:
        """Fill in the header, and return the digest."""
        digest = self._hash.hexdigest()[: HEADER_BYTES - len(_MAGIC)]
        self._stream.seek(0)
        self._stream.write(_MAGIC + digest.encode())
        return digest

    def _write(self, chunk: memoryview) -> None:
        if chunk.nbytes < _LARGE_BYTES:
            self._hash.update(chunk)
            self._stream.write(chunk)
            return
        with ThreadPoolExecutor(1) as pool:  # Hashing takes as long as writing, and frees the GIL.
            hashing = pool.submit(self._hash.update, chunk)
            self._stream.write(chunk)
            hashing.result()
