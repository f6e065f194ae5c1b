"""Gathers and scatters.

A negative index counts from the end in every version. ONNX Runtime stops at one that is out of
range, whatever `validate_indices` says.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from irsource.errors import SourceError
from mil2onnx.lower.arguments import require_rank, require_shape
from mil2onnx.lower.registry import op
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dtypes import F32, I32, I64
from onnxgen.ir.graph import Value, fixed
from onnxgen.recipes import indexing

ScatterMode = Literal["update", "add", "sub", "mul", "div", "max", "min"]


def _as_indices(b: Builder, indices: Value, needs_int64: bool = False) -> Value:
    if indices.dtype.kind not in "iu":
        raise SourceError(f"`indices` must be integers, not {indices.dtype}")
    return indices if indices.dtype == I32 and not needs_int64 else b.cast(indices, I64)


def _depth(x: Value, indices: Value, batch_dims: int = 0) -> int:
    """How many axes of `x` each row of `indices` addresses."""
    require_rank(indices, max(batch_dims, 0) + 1)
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
    require_shape("indices", indices, [*x.dims[:batch_dims], *indices.dims[batch_dims:]])
    return indexing.batched_gather(b, x, _as_indices(b, indices), axis, batch_dims)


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


def _scatter_with(
    b: Builder,
    mode: ScatterMode,
    data: Value,
    updates: Value,
    recipe: Callable[[Value, Value, indexing.Reduction], Value],
) -> Value:
    """Run `recipe(data, updates, reduction)`. ONNX has no `sub` or `div` reduction."""
    if mode == "sub":
        return recipe(data, b.Neg(updates), "add")
    if mode != "div":
        return recipe(data, updates, mode)
    wide = F32 if data.is_float else data.dtype
    divisors = recipe(b.full(data.dims, 1, wide), b.cast(updates, wide), "mul")
    return b.cast(b.Div(b.cast(data, wide), divisors), data.dtype)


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
    places = _as_indices(b, indices)
    return _scatter_with(
        b,
        mode,
        data,
        updates,
        lambda x, new, how: indexing.scatter_slices(b, x, places, new, axis, how),
    )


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
    places, axis = _as_indices(b, indices), data.axis(axis)
    return _scatter_with(
        b,
        mode,
        data,
        updates,
        lambda x, new, how: indexing.scatter_reduce(b, x, places, new, axis, how),
    )


@op("scatter_nd")
def scatter_nd(
    b: Builder,
    data: Value,
    indices: Value,
    updates: Value,
    mode: ScatterMode = "add",
    validate_indices: bool = False,
) -> Value:
    require_shape("updates", updates, [*indices.dims[:-1], *data.dims[_depth(data, indices) :]])
    places = _as_indices(b, indices, needs_int64=True)
    return _scatter_with(
        b,
        mode,
        data,
        updates,
        lambda x, new, how: indexing.scatter_nd_reduce(b, x, places, new, how),
    )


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
