"""Reductions and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from irsource.arrays import Array
from relay2onnx.reference.common import axis_in, carrier, converted, truncated_divide
from relay2onnx.reference.registry import op

Axes = tuple[int, ...]


def _axes(rank: int, axis: list[int] | None, exclude: bool) -> Axes:
    if not axis or not rank:
        return tuple(range(rank))
    listed = {axis_in(one, rank) for one in axis}
    return tuple(one for one in range(rank) if (one in listed) != exclude)


def _sum(x: Array, axes: Axes) -> Array:
    """Sum over axes without losing accuracy.

    NumPy adds along an outer axis one term at a time, which in fp32 would drift.
    """
    wide = np.float64 if x.dtype.kind == "f" else x.dtype
    return np.asarray(x.sum(axes, wide, keepdims=True), x.dtype)


def average(x: Array, axes: Axes, lost_degrees: int = 0) -> Array:
    total, count = _sum(x, axes), math.prod(x.shape[axis] for axis in axes) - lost_degrees
    if x.dtype.kind == "f":
        return np.asarray(total / count)
    return truncated_divide(total.astype(np.int64), np.array(count)).astype(x.dtype)


def _register_reduction(name: str, reduce: Callable[[Array, Axes], Array]) -> None:
    @op(name)
    def reduction(
        x: Array, *, axis: list[int] | None = None, keepdims: bool = False, exclude: bool = False
    ) -> Array:
        axes = _axes(x.ndim, axis, exclude)
        result = np.asarray(reduce(x, axes))
        return result if keepdims else result.squeeze(axes)


_register_reduction("sum", _sum)
_register_reduction("mean", average)
_register_reduction("prod", lambda x, axes: x.prod(axes, x.dtype, keepdims=True))
_register_reduction("max", lambda x, axes: x.max(axes, keepdims=True))
_register_reduction("min", lambda x, axes: x.min(axes, keepdims=True))
_register_reduction("all", lambda x, axes: np.asarray(x.all(axes, keepdims=True)))
_register_reduction("any", lambda x, axes: np.asarray(x.any(axes, keepdims=True)))


@op("variance")
def variance(
    x: Array,
    mean: Array,
    *,
    axis: list[int] | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> Array:
    axes = _axes(x.ndim, axis, exclude)
    result = average(np.asarray(np.square(x - mean)), axes, unbiased)
    return result if keepdims else result.squeeze(axes)


def _register_search(name: str, search: Callable[..., Array]) -> None:
    @op(name)
    def position(
        x: Array,
        *,
        axis: list[int] | None = None,
        keepdims: bool = False,
        exclude: bool = False,
        select_last_index: bool = False,
    ) -> Array:
        """The position of the extreme element.

        Over several axes, the position counts through them in order.
        """
        axes = _axes(x.ndim, axis, exclude)
        count = math.prod(x.shape[one] for one in axes)
        moved = np.moveaxis(x, axes, range(x.ndim - len(axes), x.ndim))
        rows = moved.reshape(*moved.shape[: x.ndim - len(axes)], count)
        found = count - 1 - search(rows[..., ::-1], -1) if select_last_index else search(rows, -1)
        return np.asarray(np.expand_dims(found, axes) if keepdims else found, np.int32)


_register_search("argmax", np.argmax)
_register_search("argmin", np.argmin)


def _register_scan(name: str, combine: np.ufunc) -> None:
    @op(name)
    def scan(
        x: Array, *, axis: int | None = None, dtype: str = "", exclusive: bool | None = False
    ) -> Array:
        x = converted(x, carrier(dtype, x.dtype))
        rows = x.reshape(-1) if axis is None else x.swapaxes(axis, 0)
        if exclusive:
            rows = np.concatenate([np.full_like(rows[:1], combine.identity), rows[:-1]])
        return combine.accumulate(rows, 0, x.dtype).swapaxes(0, axis or 0)


_register_scan("cumsum", np.add)
_register_scan("cumprod", np.multiply)


@op("collapse_sum_to")
def collapse_sum_to(x: Array, sizes: list[int], *, shape: list[int], dtype: str = "") -> Array:
    aligned = [1] * (x.ndim - len(sizes)) + sizes
    return _sum(x, tuple(axis for axis in range(x.ndim) if aligned[axis] == 1)).reshape(sizes)


@op("collapse_sum_like")
def collapse_sum_like(x: Array, like: Array) -> Array:
    return collapse_sum_to(x, list(like.shape), shape=list(like.shape))
