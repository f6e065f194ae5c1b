"""Reading and writing slices."""

from __future__ import annotations

from irsource.errors import SourceError
from mil2onnx.lower.arguments import entries, known_sizes, require_length
from mil2onnx.lower.registry import op
from onnxgen.building.builder import END, Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dims import Dim
from onnxgen.ir.graph import Value
from onnxgen.recipes.slice_update import update_slice
from onnxgen.recipes.slicing import Bounds, Entry, python_bounds, slice_axes, vector


def _cut_from(b: Builder, size: Dim, start: Entry, length: Entry) -> Bounds:
    """`length` elements from `start`, which counts from the end if it is negative."""
    if isinstance(start, Value) or not (d.at_least(start, 0) or d.at_most(start, -1)):
        position = vector(b, [start])
        start = b.Where(b.Less(position, 0), b.Add(position, [size]), position)
    elif d.at_most(start, -1):
        start = start + size
    if length == -1:
        return Bounds(start, END)
    if isinstance(length, Value):
        return Bounds(start, b.Where(b.Less(length, 0), END, b.Add(length, vector(b, [start]))))
    return Bounds(start, b.Add(start, [length]) if isinstance(start, Value) else start + length)


def _cuts(
    b: Builder,
    x: Value,
    begin: Value,
    end: Value,
    stride: list[int] | None,
    **masks: list[bool] | None,
) -> tuple[list[Bounds], list[int]]:
    """A cut for each axis, and the axes that are indexed rather than sliced."""
    starts, stops = entries(b, begin), entries(b, end)
    require_length(x.rank, begin=starts, end=stops, stride=stride, **masks)
    no_start, no_stop, indexed = (mask or [False] * x.rank for mask in masks.values())
    cuts = []
    for axis, size in enumerate(x.dims):
        start = None if no_start[axis] else starts[axis]
        if indexed[axis]:
            if isinstance(start, int) and d.at_most(size, max(start, -start - 1)):
                raise SourceError(f"index {start} is out of range for an axis of size {size}")
            cuts.append(_cut_from(b, size, start or 0, 1))
        else:
            stop = None if no_stop[axis] else stops[axis]
            cuts.append(python_bounds(b, size, start, stop, stride[axis] if stride else 1))
    return cuts, [axis for axis in range(x.rank) if indexed[axis]]


@op("slice_by_index")
def slice_by_index(
    b: Builder,
    x: Value,
    begin: Value,
    end: Value,
    stride: list[int] | None = None,
    begin_mask: list[bool] | None = None,
    end_mask: list[bool] | None = None,
    squeeze_mask: list[bool] | None = None,
) -> Value:
    masks = {"begin_mask": begin_mask, "end_mask": end_mask, "squeeze_mask": squeeze_mask}
    cuts, indexed = _cuts(b, x, begin, end, stride, **masks)
    return b.squeeze(slice_axes(b, x, dict(enumerate(cuts))), indexed)


@op("slice_by_size")
def slice_by_size(b: Builder, x: Value, begin: Value, size: Value) -> Value:
    starts, lengths = entries(b, begin), entries(b, size)
    require_length(x.rank, begin=starts, size=lengths)
    cuts = [_cut_from(b, *axis) for axis in zip(x.dims, starts, lengths, strict=True)]
    sizes = [None if length == -1 else length for length in known_sizes(lengths)]
    return b.refine(slice_axes(b, x, dict(enumerate(cuts))), sizes)


@op("slice_update", since=18)
def slice_update(
    b: Builder,
    x: Value,
    update: Value,
    begin: Value,
    end: Value,
    stride: list[int] | None = None,
    begin_mask: list[bool] | None = None,
    end_mask: list[bool] | None = None,
    squeeze_mask: list[bool] | None = None,
) -> Value:
    masks = {"begin_mask": begin_mask, "end_mask": end_mask, "squeeze_mask": squeeze_mask}
    cuts, indexed = _cuts(b, x, begin, end, stride, **masks)
    update = b.unsqueeze(update, indexed)
    lengths = list(map(Bounds.length, cuts, x.dims))
    if update.rank != x.rank or any(
        length is not None and d.differ(length, size)
        for length, size in zip(lengths, update.dims, strict=True)
    ):
        raise SourceError(
            f"an update of shape {d.show(update.dims)} does not fit a slice of {d.show(lengths)}"
        )
    return update_slice(b, x, update, cuts)


@op("crop")
def crop(b: Builder, x: Value, crop_height: list[int], crop_width: list[int]) -> Value:
    require_length(2, crop_height=crop_height, crop_width=crop_width)
    if min(*crop_height, *crop_width) < 0:
        raise SourceError("cannot crop by a negative amount")
    cuts = [Bounds(first, -last or END) for first, last in (crop_height, crop_width)]
    return slice_axes(b, x, dict(enumerate(cuts, x.axis(-2))))


@op("reverse")
def reverse(b: Builder, x: Value, axes: list[int] | None = None) -> Value:
    flipped = range(x.rank) if axes is None else [x.axis(axis) for axis in axes]
    cuts = [Bounds(-1, -END, -1) if axis in flipped else Bounds() for axis in range(x.rank)]
    return b.refine(slice_axes(b, x, dict(enumerate(cuts))), x.dims)
