"""Gathers and scatters that take more than one ONNX node. Negative indices count from the end."""

from __future__ import annotations

from typing import Literal

from onnxgen.building.builder import Builder
from onnxgen.ir.dims import product
from onnxgen.ir.dtypes import BOOL, F16, F32, I32, I64
from onnxgen.ir.graph import Value, fixed

Reduction = Literal["update", "add", "mul", "min", "max"]


def batched_gather(b: Builder, x: Value, indices: Value, axis: int, batch_dims: int) -> Value:
    """Gather along `axis`, where `x` and `indices` share their first `batch_dims` axes.

    With one batch axis, x [B, M, N] and indices [B, K] on axis 2 give [B, M, K].
    """
    picks = b.cast(b.unsqueeze(indices, [-1]), I64)
    y = b.GatherND(b.move_axis(x, axis, batch_dims), picks, batch_dims=batch_dims)
    y = b.refine(y, [*indices.dims, *x.dims[batch_dims:axis], *x.dims[axis + 1 :]])
    skipped = range(indices.rank, indices.rank + axis - batch_dims)
    picked = range(batch_dims, indices.rank)
    return b.transpose(y, [*range(batch_dims), *skipped, *picked, *range(skipped.stop, y.rank)])


def take_rows(b: Builder, table: Value, order: Value) -> Value:
    """`table[i, order[i, j]]`: a table [B, N] or [B, N, C] gives [B, K] or [B, K, C]."""
    if table.rank == 2:
        return b.GatherElements(table, order, axis=1)
    indices = b.expand(b.unsqueeze(order, [2]), [*order.dims, table.dims[2]])
    return b.GatherElements(table, indices, axis=1)


def scatter_reduce(
    b: Builder, data: Value, indices: Value, updates: Value, axis: int, reduction: Reduction
) -> Value:
    """ScatterElements, for every element type."""
    if reduction == "update":
        return b.ScatterElements(data, indices, updates, axis=axis)
    # ONNX Runtime has reductions for neither fp16 nor bool.
    wide = {F16: F32, BOOL: I32}.get(data.dtype, data.dtype)
    start, updates = b.cast(data, wide), b.cast(updates, wide)
    with b.exact_types():
        y = b.ScatterElements(start, indices, updates, axis=axis, reduction=reduction)
    return b.cast(y, data.dtype)


def scatter_slices(
    b: Builder, data: Value, indices: Value, updates: Value, axis: int, reduction: Reduction
) -> Value:
    """The inverse of Gather: each index addresses a whole slice of `data` along `axis`."""
    outer, inner = data.dims[:axis], data.dims[axis + 1 :]
    updates = b.reshape(updates, [*outer, indices.size, *inner])
    column = b.reshape(indices, [indices.size, *[1] * len(inner)])
    return scatter_reduce(b, data, b.expand(column, updates.dims), updates, axis, reduction)


def scatter_nd_reduce(
    b: Builder, data: Value, indices: Value, updates: Value, reduction: Reduction
) -> Value:
    """ScatterND with int64 indices, whose components lie on the last axis."""
    if reduction == "update":
        return b.ScatterND(data, indices, updates)
    # ONNX Runtime's ScatterND lets threads race on repeated indices, so ScatterElements is used.
    depth = fixed(indices.dims[-1], "the number of index components")
    outer, inner = list(data.dims[:depth]), data.dims[depth:]
    # Looking the row numbers up wraps and checks each component against its own axis.
    numbers = b.GatherND(b.reshape(b.arange(product(outer)), outer), indices)
    rows = b.reshape(data, [product(outer), *inner])
    y = scatter_slices(b, rows, b.refine(numbers, indices.dims[:-1]), updates, 0, reduction)
    return b.reshape(y, data.dims)


def _strides(b: Builder, shape: Value) -> Value:
    axes = b.arange(shape.size)
    is_later = b.Less(b.unsqueeze(axes, [1]), axes)
    return b.reduce("ReduceProd", b.Where(is_later, shape, 1), [1], keepdims=False)


def ravel(b: Builder, indices: Value, shape: Value) -> Value:
    """Row-major positions for int64 indices whose components lie on the last axis."""
    return b.reduce("ReduceSum", b.Mul(indices, _strides(b, shape)), [-1], keepdims=False)


def unravel(b: Builder, positions: Value, shape: Value) -> Value:
    """The inverse of `ravel`."""
    return b.Mod(b.Div(b.unsqueeze(positions, [-1]), _strides(b, shape)), shape)
