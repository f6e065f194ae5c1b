"""Lists of tensors."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from irsource.arrays import Array
from mil2onnx.program import DTYPES
from mil2onnx.reference.registry import op


@dataclass(frozen=True)
class TensorList:
    """An immutable list of tensors. Entries that were never written read as zeros."""

    length: int
    grows: bool
    blank: Array
    entries: dict[int, Array] = field(default_factory=dict)

    def read(self, index: int) -> Array:
        if not 0 <= index < self.length:
            raise IndexError(f"a list of {self.length} has no entry {index}")
        return self.entries.get(index, self.blank)

    def written(self, entries: dict[int, Array]) -> TensorList:
        length = max([self.length, *(index + 1 for index in entries)])
        if min(entries, default=0) < 0 or (length > self.length and not self.grows):
            raise IndexError(f"a write lies outside a list of {self.length}")
        # The shape that the list was made with may have had unknown sizes.
        first = next(iter(entries.values()), self.blank)
        blank = self.blank if first.shape == self.blank.shape else np.zeros_like(first)
        return TensorList(length, self.grows, blank, self.entries | entries)


@op("make_list")
def make_list(
    elem_shape: list[int | str] | None = None,
    init_length: int | None = None,
    dynamic_length: bool = True,
    dtype: Literal["fp16", "fp32", "int32", "bool"] = "fp32",
) -> TensorList:
    """Make a list of zeros. An unknown size is given as a name."""
    shape = [size if isinstance(size, int) else 1 for size in elem_shape or ()]
    blank = np.zeros(shape, DTYPES["fp32" if dtype == "fp16" else dtype])
    return TensorList(1 if init_length is None else init_length, dynamic_length, blank)


@op("list_length")
def list_length(ls: TensorList) -> Array:
    return np.array(ls.length, np.int32)


@op("list_read")
def list_read(ls: TensorList, index: int) -> Array:
    return ls.read(index)


@op("list_write")
def list_write(ls: TensorList, index: int, value: Array) -> TensorList:
    return ls.written({index: value})


@op("list_gather")
def list_gather(ls: TensorList, indices: list[int]) -> Array:
    entries = [ls.read(index) for index in indices]
    return np.stack(entries) if entries else ls.blank[None][:0]


@op("list_scatter")
def list_scatter(ls: TensorList, indices: list[int], value: Array) -> TensorList:
    return ls.written(dict(zip(indices, map(np.asarray, value), strict=True)))
