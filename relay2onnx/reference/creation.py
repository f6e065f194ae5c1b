"""Operators that make a tensor from a shape, a range or a few values."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from irsource.arrays import Array
from relay2onnx.reference.common import axis_in, carrier, converted
from relay2onnx.reference.registry import op


@op("full")
def full(fill: Array, *, shape: list[int], dtype: str = "") -> Array:
    return np.full(shape, converted(fill, carrier(dtype, fill.dtype)).reshape(()))


@op("dyn.full")
def dyn_full(fill: Array, sizes: list[int], *, shape: object = None, dtype: str = "") -> Array:
    return full(fill, shape=sizes, dtype=dtype)


@op("full_like")
def full_like(like: Array, fill: Array) -> Array:
    return full(fill, shape=list(like.shape), dtype=like.dtype.name)


def _register_filled(name: str, make: Callable[..., Array]) -> None:
    @op(name)
    def filled(*, shape: list[int], dtype: str) -> Array:
        return make(shape, carrier(dtype))

    @op(f"dyn.{name}")
    def dyn_filled(sizes: list[int], *, shape: object = None, dtype: str) -> Array:
        return make(sizes, carrier(dtype))


_register_filled("zeros", np.zeros)
_register_filled("ones", np.ones)


@op("arange")
def arange(start: Array, stop: Array, step: Array, *, dtype: str = "") -> Array:
    first, last, gap = (bound.reshape(()) for bound in (start, stop, step))
    count = max(math.ceil((last - first) / gap), 0)
    kind = carrier(dtype, start.dtype)
    return converted(first + gap * np.arange(count).astype(np.result_type(gap, kind)), kind)


@op("one_hot")
def one_hot(
    indices: Array, on: Array, off: Array, *, depth: int = 1, axis: int = -1, dtype: str = ""
) -> Array:
    hits = np.moveaxis(indices[..., None] == np.arange(depth), -1, axis_in(axis, indices.ndim + 1))
    return converted(np.where(hits, on.reshape(()), off.reshape(())), carrier(dtype, on.dtype))


@op("dyn.one_hot")
def dyn_one_hot(
    indices: Array,
    on: Array,
    off: Array,
    classes: int,
    *,
    depth: object = None,
    axis: int = -1,
    dtype: str = "",
) -> Array:
    return one_hot(indices, on, off, depth=classes, axis=axis, dtype=dtype)
