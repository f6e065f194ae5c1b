"""Operators that make tensors."""

from __future__ import annotations

import math

import numpy as np

from irsource.arrays import Array
from mil2onnx.reference.registry import op


@op("fill")
def fill(shape: list[int], value: Array | None = None) -> Array:
    return np.full(shape, np.float32(0) if value is None else value.reshape(()))


@op("fill_like", since=16)
def fill_like(ref_tensor: Array, value: Array | None = None) -> Array:
    return fill(list(ref_tensor.shape), value)


@op("range_1d")
def range_1d(start: Array, end: Array, step: Array) -> Array:
    count = math.ceil((end.item() - start.item()) / step.item())
    return np.asarray(start.item() + step.item() * np.arange(count), start.dtype)


@op("one_hot")
def one_hot(
    indices: Array,
    one_hot_vector_size: int,
    axis: int = -1,
    on_value: Array | None = None,
    off_value: Array | None = None,
) -> Array:
    hot = np.moveaxis(indices[..., None] == np.arange(one_hot_vector_size), -1, axis)
    dtype = next((value.dtype for value in (on_value, off_value) if value is not None), np.int32)
    on, off = 1 if on_value is None else on_value, 0 if off_value is None else off_value
    return np.where(hot, on, off).astype(dtype)


@op("band_part")
def band_part(x: Array, lower: int = -1, upper: int = -1) -> Array:
    row, column = np.indices(x.shape[-2:], sparse=True)
    band = ((lower < 0) | (row - column <= lower)) & ((upper < 0) | (column - row <= upper))
    return np.where(band, x, np.zeros((), x.dtype))
