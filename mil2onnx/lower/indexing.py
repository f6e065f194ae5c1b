"""Gathers and scatters.

A negative index counts from the end in every version. ONNX Runtime stops at one that is out of
range, whatever `validate_indices` says.
"""

from __future__ import annotations

from typing import Literal

from irsource.errors import SourceError
from mil2onnx.lower.arguments import require_rank, require_shape
from mil2onnx.lower.registry import op
from onnxgen import dims as d
from onnxgen.builder import Builder
from onnxgen.dtypes import F32, I32, I64
from onnxgen.graph import Value, fixed

ScatterMode = Literal["update", "add", "sub", "mul", "div", "max", "min"]


def _as_indices(b: Builder, indices: Value, needs_int64: bool = False) -> Value:
    if indices.dtype.kind not in "iu":
        raise SourceError(f"`indices` must be integers, not {indices.dtype}")
    return indices if indices.dtype == I32 and not needs_int64 else b.cast(indices, I64)


def _depth(x: Value, indices: Value, batch_dims: int = 0) -> int:
    """How many axes of `x` each row of `indices` addresses."""
    require_rank(indices, batch_dims + 1)
    depth = fixed(indices.dims[-1], "the last size of `indices`")
    if batch_dims < 0 or not 0 < depth <= x.rank - batch_dims:
        raise SourceError(f"indices of shape {d.show(indices.dims)} do not fit {d.show(x.dims)}")
    return depth


@op("gather")
def gather(
    b: Builder,
    x: Value,
    indices: Value,
    axis: int = 0,
    batch_dims: int = 0,
    validate_indices: bool = False,
) -> Value:
    axis = x.axis(axis)
    if not batch_dims:
        return b.Gather(x, _as_indices(b, indices), axis=axis)
    if not 0 < batch_dims <= min(axis, indices.rank):
        raise SourceError(f"`batch_dims` is {batch_dims}, beyond `axis` or the rank of `indices`")
    y = gather_nd(b, b.move_axis(x, axis, batch_dims), b.unsqueeze(indices, [-1]), batch_dims)
    skipped = range(indices.rank, indices.rank + axis - batch_dims)
    picked = range(batch_dims, indices.rank)
    return b.transpose(y, [*range(batch_dims), *skipped, *picked, *range(skipped.stop, y.rank)])


@op("gather_along_axis")
def gather_along_axis(
    b: Builder, x: Value, indices: Value, axis: int = 0, validate_indices: bool = False
) -> Value:
    require_rank(indices, x.rank, exact=True)
    return b.GatherElements(x, _as_indices(b, indices), axis=x.axis(axis))


@op("gather_nd")
def gather_nd(
    b: Builder, x: Value, indices: Value, batch_dims: int = 0, validate_indices: bool = False
) -> Value:
    rest = x.dims[batch_dims + _depth(x, indices, batch_dims) :]
    require_shape("indices", indices, [*x.dims[:batch_dims], *indices.dims[batch_dims:]])
    y = b.GatherND(x, _as_indices(b, indices, needs_int64=True), batch_dims=batch_dims or None)
    return b.refine(y, [*indices.dims[:-1], *rest])


def _combine(
    b: Builder, data: Value, indices: Value, updates: Value, axis: int, mode: ScatterMode
) -> Value:
    """ScatterElements, since ONNX Runtime's ScatterND lets threads race on repeated indices."""
    if mode == "update":
        return b.ScatterElements(data, indices, updates, axis=axis)
    if mode == "sub":
        return _combine(b, data, indices, b.Neg(updates), axis, "add")
    wide = F32 if data.is_float else data.dtype  # ONNX Runtime cannot reduce in fp16.
    start = b.full(data.dims, 1, wide) if mode == "div" else b.cast(data, wide)
    updates = b.cast(updates, wide)
    with b.pinned():
        reduction = "mul" if mode == "div" else mode
        y = b.ScatterElements(start, indices, updates, axis=axis, reduction=reduction)
    return b.cast(b.Div(b.cast(data, wide), y) if mode == "div" else y, data.dtype)


@op("scatter")
def scatter(
    b: Builder,
    data: Value,
    indices: Value,
    updates: Value,
    axis: int = 0,
    mode: ScatterMode = "add",
    validate_indices: bool = False,
) -> Value:
    axis = data.axis(axis)
    outer, inner = data.dims[:axis], data.dims[axis + 1 :]
    require_shape("updates", updates, [*outer, *indices.dims, *inner])
    updates = b.reshape(updates, [*outer, indices.size, *inner])
    column = b.reshape(_as_indices(b, indices), [indices.size, *[1] * len(inner)])
    return _combine(b, data, b.expand(column, updates.dims), updates, axis, mode)


@op("scatter_along_axis")
def scatter_along_axis(
    b: Builder,
    data: Value,
    indices: Value,
    updates: Value,
    axis: int = 0,
    mode: ScatterMode = "add",
    validate_indices: bool = False,
) -> Value:
    require_rank(indices, data.rank, exact=True)
    require_shape("updates", updates, indices.dims)
    return _combine(b, data, _as_indices(b, indices), updates, data.axis(axis), mode)


@op("scatter_nd")
def scatter_nd(
    b: Builder,
    data: Value,
    indices: Value,
    updates: Value,
    mode: ScatterMode = "add",
    validate_indices: bool = False,
) -> Value:
    depth = _depth(data, indices)
    outer, inner = list(data.dims[:depth]), data.dims[depth:]
    require_shape("updates", updates, [*indices.dims[:-1], *inner])
    indices = _as_indices(b, indices, needs_int64=True)
    if mode == "update":
        return b.ScatterND(data, indices, updates)
    # Looking the row numbers up wraps and checks each index against its own axis.
    numbers = b.GatherND(b.reshape(b.arange(d.product(outer)), outer), indices)
    rows = b.reshape(data, [d.product(outer), *inner])
    y = scatter(b, rows, b.refine(numbers, indices.dims[:-1]), updates, mode=mode)
    return b.reshape(y, data.dims)


@op("non_zero")
def non_zero(b: Builder, x: Value) -> Value:
    require_rank(x, 1)
    return b.cast(b.swap_last_axes(b.NonZero(x)), I32)


@op("reverse_sequence")
def reverse_sequence(
    b: Builder, x: Value, lengths: Value, seq_axis: int = 0, batch_axis: int = 0
) -> Value:
    leading = [x.axis(batch_axis), x.axis(seq_axis)]
    if leading[0] == leading[1]:
        raise SourceError("`seq_axis` and `batch_axis` must differ")
    require_shape("lengths", lengths, [x.dims[leading[0]]])
    order = [*leading, *(axis for axis in range(x.rank) if axis not in leading)]
    y = b.ReverseSequence(b.transpose(x, order), b.cast(lengths, I64), batch_axis=0, time_axis=1)
    return b.transpose(y, map(order.index, range(x.rank)))
