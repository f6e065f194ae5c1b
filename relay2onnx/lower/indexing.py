"""Gathers and scatters: selections by a tensor of indices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.building.operands import require_rank
from onnxgen.ir.dims import Dim, at_least, differ, show
from onnxgen.ir.dtypes import BOOL, I32, I64
from onnxgen.ir.graph import Value, fixed
from onnxgen.recipes import control_flow
from onnxgen.recipes.indexing import (
    Reduction,
    batched_gather,
    scatter_nd_reduce,
    scatter_reduce,
    unravel,
)
from onnxgen.semantics.shape_rules import broadcast_dims
from relay2onnx.lower.arguments import flatten_if_no_axis
from relay2onnx.lower.registry import op
from relay2onnx.lower.shapes import stack


def _index(b: Builder, indices: Value) -> Value:
    return indices if indices.dtype == I32 else b.cast(indices, I64)


def _within(b: Builder, indices: Value, size: Dim, mode: str) -> Value:
    known = b.items(indices)
    # Index 0 is right for every axis that has an element at all.
    if mode == "fast" or (
        known and all(n == 0 or (at_least(n, 0) and at_least(size, n + 1)) for n in known)
    ):
        return indices
    return b.Mod(indices, size) if mode == "wrap" else b.Clip(indices, 0, size - 1)


@op("take")
def take(
    b: Builder,
    data: Value,
    indices: Value,
    *,
    batch_dims: int = 0,
    axis: int | None = None,
    mode: Literal["clip", "wrap", "fast"] = "clip",
) -> Value:
    batch = 0 if axis is None else batch_dims + indices.rank * (batch_dims < 0)
    data, axis = flatten_if_no_axis(b, data, axis)
    indices = _within(b, _index(b, indices), data.dims[axis], mode)
    if batch == 0:
        return b.Gather(data, indices, axis=axis)
    if not 0 < batch <= min(axis, indices.rank):
        raise SourceError(f"`batch_dims={batch_dims}` does not fit `axis={axis}` and the indices")
    return batched_gather(b, data, indices, axis, batch)


@op("gather")
def gather(b: Builder, data: Value, indices: Value, *, axis: int) -> Value:
    if indices.rank != data.rank:
        raise SourceError(f"indices of shape {show(indices.dims)} do not fit {show(data.dims)}")
    return b.GatherElements(data, _index(b, indices), axis=data.axis(axis))


def _components_last(b: Builder, indices: Value, count: int | None = None) -> Value:
    """Move an index's components from the first axis, where Relay has them, to the last."""
    moved = b.move_axis(b.cast(indices, I64), 0, -1)
    if count is None or count < 0 or isinstance(indices.dims[0], int):
        count = fixed(indices.dims[0], "the number of index components")
    return b.refine(b.reshape(moved, [*moved.dims[:-1], count]), [*moved.dims[:-1], count])


@op("gather_nd")
def gather_nd(
    b: Builder, data: Value, indices: Value, *, batch_dims: int = 0, index_rank: int | None = None
) -> Value:
    return b.GatherND(data, _components_last(b, indices, index_rank), batch_dims=batch_dims)


@op("adv_index")
def adv_index(b: Builder, operands: list[Value]) -> Value:
    if len(operands) < 2:
        raise SourceError("needs a tensor and at least one index")
    data, *indices = operands
    if len(indices) == 1:
        return b.Gather(data, _index(b, indices[0]), axis=0)
    sizes = broadcast_dims(*(index.dims for index in indices))
    components = [b.expand(b.cast(index, I64), sizes) for index in indices]
    return b.GatherND(data, stack(b, components, axis=-1))


def _scattered_mean(b: Builder, data: Value, indices: Value, updates: Value, axis: int) -> Value:
    """Scatter with the reduction `mean`, one update at a time.

    TVM averages each update with what is there by then, so their order matters.
    """

    def iteration(carried: Sequence[Value]) -> list[Value]:
        position, result = carried
        places, news = (b.Gather(tensor, position, axis=axis) for tensor in (indices, updates))
        means = b.Div(b.Add(b.GatherElements(result, places, axis=axis), news), 2)
        return [b.Add(position, 1), b.ScatterElements(result, places, means, axis=axis)]

    count = indices.dims[axis]
    return control_flow.loop(b, [b.sizes([0]), data], lambda now: b.Less(now[0], count), iteration)[
        1
    ]


def _check_updates(updates: Value, sizes: Sequence[Dim]) -> None:
    if updates.rank != len(sizes) or any(map(differ, updates.dims, sizes)):
        raise SourceError(f"the updates have shape {show(updates.dims)}, not {show(sizes)}")


@op("scatter_elements")
def scatter_elements(
    b: Builder,
    data: Value,
    indices: Value,
    updates: Value,
    *,
    axis: int = 0,
    reduction: Reduction | Literal["mean"] = "update",
) -> Value:
    if indices.rank != data.rank:
        raise SourceError(f"indices of shape {show(indices.dims)} do not fit {show(data.dims)}")
    _check_updates(updates, indices.dims)
    if reduction == "mean":
        return _scattered_mean(b, data, _index(b, indices), updates, data.axis(axis))
    return scatter_reduce(b, data, _index(b, indices), updates, data.axis(axis), reduction)


@op("scatter_nd")
def scatter_nd(
    b: Builder, data: Value, indices: Value, updates: Value, *, mode: Reduction = "update"
) -> Value:
    indices = _components_last(b, indices)
    count = fixed(indices.dims[-1], "the number of index components")
    if count > data.rank:
        raise SourceError(f"{count} index components do not fit the shape {show(data.dims)}")
    _check_updates(updates, [*indices.dims[:-1], *data.dims[count:]])
    return scatter_nd_reduce(b, data, indices, updates, mode)


@op("unravel_index")
def unravel_index(b: Builder, indices: Value, shape: Value) -> Value:
    components = unravel(b, b.cast(indices, I64), b.cast(shape, I64))
    return b.cast(b.move_axis(components, -1, 0), indices.dtype)


@op("invert_permutation")
def invert_permutation(b: Builder, data: Value) -> Value:
    require_rank(1, data=data)
    (size,) = data.dims
    return b.ScatterElements(data, _index(b, data), b.arange(size, data.dtype))


@op("argwhere")
def argwhere(b: Builder, condition: Value) -> Value:
    if not condition.rank:
        raise SourceError("the condition must have at least one axis")
    return b.cast(b.swap_last_axes(b.NonZero(b.cast(condition, BOOL))), I32)
