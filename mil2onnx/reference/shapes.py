"""Operators that move elements without changing them."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from irsource.arrays import Array
from irsource.numerics.windows import padded
from mil2onnx.reference.lists import TensorList
from mil2onnx.reference.registry import op


@op("identity")
def identity(x: Array | TensorList) -> Array | TensorList:
    return x


@op("reshape")
def reshape(x: Array, shape: list[int]) -> Array:
    """Reshape a tensor.

    A 0 copies the size that is as far from the right, or is 1 where `x` has no such axis.
    """
    sizes = [1] * len(shape) + list(x.shape)
    matched = zip(shape, sizes[len(sizes) - len(shape) :], strict=True)
    copied = [wanted or size for wanted, size in matched]
    empty = not x.size and 0 in shape and -1 not in shape and math.prod(copied) != 0
    return x.reshape(shape if empty else copied)


@op("reshape_like", since=16)
def reshape_like(
    x: Array, ref_tensors: list[Array], begins: list[int], ends: list[int], end_masks: list[bool]
) -> Array:
    pieces = zip(ref_tensors, begins, ends, end_masks, strict=True)
    shapes = [ref.shape[begin : None if to_end else end] for ref, begin, end, to_end in pieces]
    return x.reshape([size for shape in shapes for size in shape])


@op("flatten2d")
def flatten2d(x: Array, axis: int = 1) -> Array:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@op("expand_dims")
def expand_dims(x: Array, axes: list[int]) -> Array:
    return np.expand_dims(x, axes)


@op("squeeze")
def squeeze(x: Array, axes: list[int] | None = None) -> Array:
    """Remove axes of size 1. A listed axis that is longer stays."""
    return x.squeeze(None if axes is None else tuple(a for a in axes if x.shape[a] == 1))


@op("transpose")
def transpose(x: Array, perm: list[int]) -> Array:
    return x.transpose(perm)


@op("concat")
def concat(values: list[Array], axis: int, interleave: bool = False) -> Array:
    joined = np.concatenate([np.atleast_1d(value) for value in values], axis)
    return np.stack(values, axis % joined.ndim + 1).reshape(joined.shape) if interleave else joined


@op("stack")
def stack(values: list[Array], axis: int) -> Array:
    return np.stack(values, axis)


@op("split")
def split(
    x: Array, axis: int, num_splits: int | None = None, split_sizes: list[int] | None = None
) -> list[Array]:
    if split_sizes is None:
        return np.split(x, num_splits or 0, axis)
    if sum(split_sizes) != x.shape[axis]:
        raise ValueError(f"the sizes {split_sizes} do not add up to {x.shape[axis]}")
    return np.split(x, np.cumsum(split_sizes)[:-1], axis)


@op("tile")
def tile(x: Array, reps: list[int]) -> Array:
    return np.tile(x, reps)


@op("pad")
def pad(
    x: Array,
    pad: Array,
    mode: Literal["constant", "reflect", "replicate"] = "constant",
    constant_val: float = 0.0,
) -> Array:
    pairs = [(0, 0)] * (x.ndim - pad.size // 2) + [(int(a), int(b)) for a, b in pad.reshape(-1, 2)]
    if mode == "constant":
        return padded(x, pairs, constant_val)
    for pair, size in zip(pairs, x.shape, strict=True):
        if mode == "reflect" and max(pair) >= max(size, 1):
            raise ValueError(f"an axis of size {size} is too short to reflect {max(pair)} values")
    return np.pad(x, pairs, "reflect" if mode == "reflect" else "edge")


@op("shape")
def shape(x: Array) -> Array:
    return np.array(x.shape, np.int32)
