"""A list of sets of named arrays that is kept on disk, so that its length costs no memory."""

from __future__ import annotations

import os
import tempfile
import weakref
from collections.abc import Iterator, Mapping

import numpy as np

from irsource.arrays import Array


class ArraySpool:
    """Holds arrays of numbers or of text in a temporary file, which goes when the spool does."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="ir2onnx-")  # noqa: SIM115
        self._offsets: list[dict[str, int]] = []
        weakref.finalize(self, self._file.close)

    def append(self, arrays: Mapping[str, Array]) -> None:
        offsets = {}
        for name, array in arrays.items():
            offsets[name] = self._file.seek(0, os.SEEK_END)
            np.save(self._file, array.astype(str) if array.dtype == object else array)
        self._offsets.append(offsets)

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: int) -> dict[str, Array]:
        arrays = {}
        for name, offset in self._offsets[index].items():
            self._file.seek(offset)
            arrays[name] = np.load(self._file)
        return arrays

    def __iter__(self) -> Iterator[dict[str, Array]]:
        return map(self.__getitem__, range(len(self)))
