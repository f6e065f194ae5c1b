"""A list of tensors as ordinary ONNX tensors, which every runtime can carry through a Loop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from irsource.arrays import DType
from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dims import Dim
from onnxgen.ir.dtypes import BOOL, I64
from onnxgen.ir.graph import Value


@dataclass(frozen=True)
class ItemType:
    """The type of a list's items. A size of None may differ from one item to the next."""

    dtype: DType
    shape: tuple[Dim | None, ...]

    @property
    def ragged_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.shape) if size is None]


def common_type(first: ItemType | None, second: ItemType | None) -> ItemType | None:
    if first is None or second is None:
        return first or second
    if first.dtype != second.dtype or len(first.shape) != len(second.shape):
        raise SourceError(
            f"one list cannot hold both {first.dtype} tensors of rank {len(first.shape)} "
            f"and {second.dtype} tensors of rank {len(second.shape)}"
        )
    pairs = zip(first.shape, second.shape, strict=True)
    return ItemType(first.dtype, tuple(m if m == n else None for m, n in pairs))


@dataclass(frozen=True)
class TensorList:
    """A list of tensors, held in ONNX tensors.

    `data` has the items along axis 0, padded to one shape.

    If their shapes may differ, `sizes` [length, rank] holds each one's. A list that has not had an
    item yet has no `item` type, and its `data` only gives its length.
    """

    data: Value
    item: ItemType | None
    sizes: Value | None = None

    @classmethod
    def of_rows(cls, data: Value) -> TensorList:
        return cls(data, ItemType(data.dtype, data.dims[1:]))

    @classmethod
    def blank(cls, b: Builder, length: Value) -> TensorList:
        return cls(b.full(b.reshape(b.cast(length, I64), [1]), 0, BOOL), None)

    @classmethod
    def taken_from(cls, values: Iterator[Value], item: ItemType | None) -> TensorList:
        """Rebuild a list from the values that `tensors` gave."""
        return cls(next(values), item, next(values) if item and item.ragged_axes else None)

    @property
    def tensors(self) -> list[Value]:
        return [self.data] if self.sizes is None else [self.data, self.sizes]

    @property
    def length(self) -> Dim:
        return self.data.dims[0]

    def widened(self, b: Builder, item: ItemType | None) -> TensorList:
        """The same list with the more general type `item`. Unset items become zeros."""
        if item is None or item == self.item:
            return self
        data, sizes = self.data, self.sizes
        if self.item is None:
            shape = [self.length, *(0 if size is None else size for size in item.shape)]
            data = b.refine(b.full(shape, 0, item.dtype), shape)
        if item.ragged_axes and sizes is None:
            sizes = b.expand(b.sizes(data.dims[1:]), [self.length, data.rank - 1])
        return TensorList(data, item, sizes)

    def require_type(self) -> ItemType:
        if self.item is None:
            raise SourceError(
                "this list is read before anything is put into it, so its items have no type",
                hint="pass --outputs to convert the values that come before",
            )
        return self.item

    def trimmed(self, b: Builder) -> Value:
        """Return `data` without the padding that no item needs."""
        item = self.require_type()
        if self.sizes is None:
            return self.data
        rank = self.data.rank - 1
        floor = b.full([1, rank], 0, I64)
        largest = b.reduce("ReduceMax", b.concat([floor, self.sizes], 0), [0], keepdims=False)
        axes = item.ragged_axes
        ends = b.Gather(largest, axes)
        cut = b.Slice(self.data, [0] * len(axes), ends, [axis + 1 for axis in axes])
        return b.refine(cut, [self.length, *item.shape])


def aligned(b: Builder, first: TensorList, second: TensorList) -> Sequence[TensorList]:
    """Both lists with one item type, and padded alike."""
    item = common_type(first.item, second.item)
    lists = [first.widened(b, item), second.widened(b, item)]
    if item is None or not item.ragged_axes:
        return lists
    shape = list(map(d.maximum, lists[0].data.dims[1:], lists[1].data.dims[1:]))
    padded = []
    for one in lists:
        gaps = [new - old for new, old in zip(shape, one.data.dims[1:], strict=True)]
        data = one.data
        if any(gap != 0 for gap in gaps):
            data = b.refine(b.Pad(data, [0] * (data.rank + 1) + gaps), [one.length, *shape])
        padded.append(TensorList(data, item, one.sizes))
    return padded
