"""Slices, reversals, windows and masks: selections that follow from positions alone."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Literal

from irsource.errors import SourceError
from onnxgen.building.builder import END, Builder
from onnxgen.building.operands import require_rank
from onnxgen.ir.dims import at_least, differ, show
from onnxgen.ir.dtypes import I64
from onnxgen.ir.graph import Value
from onnxgen.recipes.broadcasting import on_axis
from onnxgen.recipes.slicing import Bounds, python_bounds, slice_axes
from onnxgen.recipes.windows import sliding_windows
from relay2onnx.lower.registry import op

SliceMode = Literal["end", "size"]


@op("strided_slice")
def strided_slice(
    b: Builder,
    data: Value,
    *,
    begin: list[int | None],
    end: list[int | None],
    strides: list[int] | None = None,
    slice_mode: SliceMode = "end",
    axes: list[int] | None = None,
) -> Value:
    steps = (strides or []) if slice_mode == "end" else []
    listed = range(data.rank) if axes is None else [data.axis(axis) for axis in axes]
    if axes is not None and not len(set(listed)) == len(axes) == len(begin) == len(end):
        raise SourceError("`axes` must name one different axis for each of `begin` and `end`")
    bounds: dict[int, Bounds] = {}
    for axis, (start, stop, step) in zip(listed, zip_longest(begin, end, steps), strict=False):
        step = 1 if step is None else step
        if start is None:
            start = 0 if step > 0 else END
        if stop is None:
            stop = END if step > 0 else 0  # TVM's default leaves out the first element.
        elif slice_mode == "size":
            stop = END if stop < 0 else min(start + stop, END)
        bounds[axis] = python_bounds(b, data.dims[axis], start, stop, step)
    return slice_axes(b, data, bounds)


def slice_by_tensors(b: Builder, data: Value, begin: Value, end: Value, strides: Value) -> Value:
    """A slice of the leading axes. Where one list is shorter, the slice is open on that side."""
    require_rank(1, begin=begin, end=end, strides=strides)
    count = max(bounds.shape[0] for bounds in (begin, end, strides))

    def filled(bounds: Value, defaults: Value) -> Value:
        given = [b.cast(bounds, I64), b.slice(defaults, 0, bounds.shape[0])]
        return given[0] if bounds.shape == (count,) else b.concat(given, 0)

    steps = filled(strides, b.sizes([1] * count))
    forwards = b.Greater(steps, 0)
    starts, stops = filled(begin, b.Where(forwards, 0, END)), b.Where(forwards, END, -END)
    return b.Slice(data, starts, filled(end, stops), list(range(count)), steps)


@op("strided_set")
def strided_set(
    b: Builder, data: Value, update: Value, begin: Value, end: Value, strides: Value
) -> Value:
    positions = slice_by_tensors(b, b.reshape(b.arange(data.size), data.dims), begin, end, strides)
    update = slice_like(b, update, positions)
    flat = (b.reshape(tensor, [-1]) for tensor in (data, positions, update))
    return b.reshape(b.ScatterElements(*flat), data.dims)


@op("slice_like")
def slice_like(b: Builder, data: Value, like: Value, *, axes: list[int] | None = None) -> Value:
    listed = [data.axis(axis) for axis in axes] if axes else range(min(data.rank, like.rank))
    if any(axis >= like.rank or at_least(like.dims[axis], data.dims[axis] + 1) for axis in listed):
        raise SourceError(f"cannot cut {show(data.dims)} down to {show(like.dims)}")
    result = slice_axes(b, data, {axis: Bounds(0, like.dims[axis]) for axis in listed})
    sizes = [like.dims[axis] if axis in listed else None for axis in range(data.rank)]
    return data if result is data else b.refine(result, sizes)


@op("reverse")
def reverse(b: Builder, data: Value, *, axis: int) -> Value:
    return b.refine(b.slice(data, axis, step=-1), data.dims)


def _positions_and_lengths(
    b: Builder, data: Value, lengths: Value, time_axis: int, batch_axis: int
) -> tuple[Value, Value]:
    """The positions along a sequence and its lengths, as int64 that broadcast against `data`."""
    time_axis, batch_axis = data.axis(time_axis), data.axis(batch_axis)
    if lengths.rank != 1 or differ(lengths.dims[0], data.dims[batch_axis]):
        raise SourceError(
            f"lengths of shape {show(lengths.dims)} do not fit "
            f"axis {batch_axis} of {show(data.dims)}"
        )
    return (
        on_axis(b, b.arange(data.dims[time_axis]), time_axis, data.rank),
        on_axis(b, b.cast(lengths, I64), batch_axis, data.rank),
    )


@op("reverse_sequence")
def reverse_sequence(
    b: Builder, data: Value, lengths: Value, *, seq_axis: int = 1, batch_axis: int = 0
) -> Value:
    # ONNX's own operator takes only the first two axes, and no length beyond the end.
    time, lengths = _positions_and_lengths(b, data, lengths, seq_axis, batch_axis)
    last = b.Sub(b.Min(lengths, data.dims[seq_axis]), 1)
    sources = b.Where(b.Less(time, lengths), b.Sub(last, time), time)
    return b.GatherElements(data, b.expand(sources, data.dims), axis=data.axis(seq_axis))


@op("sequence_mask")
def sequence_mask(
    b: Builder, data: Value, lengths: Value, *, mask_value: float = 0, axis: Literal[0, 1] = 0
) -> Value:
    valid = b.Less(*_positions_and_lengths(b, data, lengths, axis, 1 - axis))
    return b.Where(valid, data, b.scalar(mask_value, data))


@op("sliding_window")
def sliding_window(
    b: Builder, data: Value, *, axis: int, window_shape: list[int], strides: list[int]
) -> Value:
    first = data.axis(axis)
    if (
        not len(window_shape) == len(strides) == data.rank - first
        or min(*window_shape, *strides) < 1
    ):
        raise SourceError(f"needs a positive size and stride for each axis from {first}")
    for index in reversed(range(len(strides))):
        data = sliding_windows(b, data, first + index, window_shape[index], strides[index])
    order: Sequence[int] = range(data.rank)
    return b.transpose(data, [*order[:first], *order[first::2], *order[first + 1 :: 2]])


@op("trilu")
def trilu(b: Builder, data: Value, k: Value, *, upper: bool = True) -> Value:
    return b.Trilu(data, b.reshape(b.cast(k, I64), []), upper=upper)


@op("matrix_set_diag")
def matrix_set_diag(
    b: Builder,
    data: Value,
    diagonals: Value,
    *,
    k1: int = 0,
    k2: int = 0,
    super_diag_right_align: bool = True,
    sub_diag_right_align: bool = False,
) -> Value:
    require_rank(2, or_more=True, data=data)
    require_rank(1, or_more=True, diagonals=diagonals)
    *batch, height, width = data.dims
    longest, count = diagonals.dims[-1], k2 - k1 + 1
    row, column = b.unsqueeze(b.arange(height), [1]), b.arange(width)
    k = b.Sub(column, row)
    above, below = row, column
    if count > 1 and super_diag_right_align:
        above = b.Add(row, b.Sub(longest, b.Min(b.Sub(width, k), height)))
    if count > 1 and sub_diag_right_align:
        below = b.Add(column, b.Sub(longest, b.Min(b.Add(k, height), width)))
    source = b.Add(b.Mul(b.Sub(k2, k), longest), b.Where(b.Less(k, 0), below, above))
    in_band = b.And(b.GreaterOrEqual(k, k1), b.LessOrEqual(k, k2))
    flat = b.reshape(diagonals, [*batch, count * longest])
    return b.Where(in_band, b.Gather(flat, b.Where(in_band, source, 0), axis=len(batch)), data)
