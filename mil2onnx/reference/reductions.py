"""Reductions, running sums and ordering."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import numpy as np

from irsource.arrays import Array
from mil2onnx.reference.registry import op

Axes = tuple[int, ...] | None
IndexName = Literal["int32", "uint16"]


def _sum(x: Array, axes: Axes) -> Array:
    return np.asarray(x.sum(axes, np.float64 if x.dtype.kind == "f" else None, keepdims=True))


def _log_sum_exp(x: Array, axes: Axes) -> Array:
    peak = x.max(axes, keepdims=True)
    peak = np.where(np.isfinite(peak), peak, 0)
    return np.asarray(np.log(_sum(np.exp(x - peak), axes)) + peak)


_REDUCTIONS: dict[str, Callable[[Array, Axes], Array]] = {
    "reduce_l1_norm": lambda x, axes: _sum(np.abs(x), axes),
    "reduce_l2_norm": lambda x, axes: np.sqrt(_sum(np.square(x), axes)),
    "reduce_log_sum": lambda x, axes: np.log(_sum(x, axes)),
    "reduce_log_sum_exp": _log_sum_exp,
    "reduce_max": lambda x, axes: x.max(axes, keepdims=True),
    "reduce_mean": lambda x, axes: x.mean(axes, np.float64, keepdims=True),
    "reduce_min": lambda x, axes: x.min(axes, keepdims=True),
    "reduce_prod": lambda x, axes: x.prod(axes, keepdims=True),
    "reduce_sum": _sum,
    "reduce_sum_square": lambda x, axes: _sum(np.square(x), axes),
}


def _reduction(function: Callable[[Array, Axes], Array]) -> Callable[..., Array]:
    def reduce(x: Array, axes: list[int] | None = None, keep_dims: bool = False) -> Array:
        chosen = None if axes is None else tuple(axes)
        result = np.asarray(function(x, chosen)).astype(x.dtype)
        return result if keep_dims else result.squeeze(chosen)

    return reduce


for _name, _function in _REDUCTIONS.items():
    op(_name)(_reduction(_function))


@op("reduce_argmax")
def reduce_argmax(
    x: Array, axis: int = -1, keep_dims: bool = False, output_dtype: IndexName = "int32"
) -> Array:
    return np.asarray(x.argmax(axis, keepdims=keep_dims)).astype(output_dtype)


@op("reduce_argmin")
def reduce_argmin(
    x: Array, axis: int = -1, keep_dims: bool = False, output_dtype: IndexName = "int32"
) -> Array:
    return np.asarray(x.argmin(axis, keepdims=keep_dims)).astype(output_dtype)


@op("cumsum")
def cumsum(x: Array, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Array:
    order = slice(None, None, -1 if reverse else 1)
    sums = np.cumsum(np.moveaxis(x, axis, 0)[order], 0, x.dtype)
    if exclusive:
        sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
    return np.moveaxis(sums[order], 0, axis)


@op("argsort")
def argsort(x: Array, axis: int = -1, ascending: bool = False) -> Array:
    """The indices that sort an axis. Equal values keep their order, in either direction."""
    keys = x if ascending else -x if x.dtype.kind == "f" else ~x
    return np.argsort(keys, axis, kind="stable").astype(np.int32)


@op("topk")
def topk(
    x: Array,
    k: int = 1,
    axis: int = -1,
    ascending: bool = False,
    sort: bool = True,
    return_indices: bool = True,
    output_indices_dtype: IndexName = "int32",
) -> list[Array]:
    """The `k` largest or smallest values, sorted even without `sort`, which allows any order."""
    indices = argsort(x, axis, ascending).take(np.arange(k), axis)
    values = np.take_along_axis(x, indices, axis)
    return [values, indices.astype(output_indices_dtype)] if return_indices else [values]
