"""Operators that rearrange elements without choosing among them."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from irsource.arrays import Array
from irsource.errors import SourceError
from relay2onnx.reference.common import axis_in, carrier, relayout
from relay2onnx.reference.registry import op


def _decoded(codes: list[int], old: tuple[int, ...], allowzero: bool) -> list[int]:
    """The shape that the special codes of `reshape` ask for.

    A cursor walks the old shape. One size of the result may be left as -1.
    """
    sizes: list[int] = []
    at, rest = 0, iter(codes)
    for code in rest:
        if code == -2:
            sizes += old[at:]
            at = len(old)
            continue
        if code == -3:
            sizes.append(old[at] * old[at + 1])
            at += 1
        elif code == -4:
            first, second = next(rest, 0), next(rest, 0)
            sizes.append(old[at] // second if first == -1 else first)
            sizes.append(old[at] // first if second == -1 else second)
        elif code < -4:
            raise SourceError(f"{code} is not a size")
        else:
            sizes.append(old[at] if code == 0 and not allowzero else code)
        at += 1
    return sizes


@op("reshape")
def reshape(x: Array, *, newshape: list[int], allowzero: bool = False) -> Array:
    sizes = _decoded(newshape, x.shape, allowzero)
    if not x.size and -1 in sizes and 0 in sizes:
        rest = math.prod(filter(None, x.shape)) // -math.prod(filter(None, sizes))
        sizes[sizes.index(-1)] = rest
    return x.reshape(sizes)


@op("dyn.reshape")
def dyn_reshape(
    x: Array, codes: list[int], *, newshape: object = None, allowzero: bool = False
) -> Array:
    return reshape(x, newshape=codes, allowzero=allowzero)


@op("contrib_reverse_reshape")
def reverse_reshape(x: Array, *, newshape: list[int], allowzero: bool = False) -> Array:
    return x.reshape(_decoded(newshape[::-1], x.shape[::-1], allowzero)[::-1])


@op("reshape_like")
def reshape_like(
    x: Array,
    like: Array,
    *,
    lhs_begin: int = 0,
    lhs_end: int | None = None,
    rhs_begin: int = 0,
    rhs_end: int | None = None,
) -> Array:
    sizes = list(x.shape)
    sizes[lhs_begin:lhs_end] = like.shape[rhs_begin:rhs_end]
    return x.reshape(sizes)


@op("expand_dims")
def expand_dims(x: Array, *, axis: int, num_newaxis: int = 1) -> Array:
    at = axis_in(axis, x.ndim + 1)
    return x.reshape((*x.shape[:at], *[1] * num_newaxis, *x.shape[at:]))


@op("dyn.expand_dims")
def dyn_expand_dims(x: Array, axis: int, *, num_newaxis: int = 1) -> Array:
    return expand_dims(x, axis=axis, num_newaxis=num_newaxis)


@op("squeeze")
def squeeze(x: Array, *, axis: list[int] | None = None) -> Array:
    return x.squeeze(None if axis is None else tuple(axis))


@op("dyn.squeeze")
def dyn_squeeze(x: Array, axes: list[int], *, axis: object = None) -> Array:
    return x.squeeze(tuple(axes))


@op("transpose")
def transpose(x: Array, *, axes: list[int] | None = None) -> Array:
    return x.transpose(axes or None)


@op("layout_transform")
def layout_transform(x: Array, *, src_layout: str, dst_layout: str) -> Array:
    return relayout(x, src_layout, dst_layout)


@op("broadcast_to")
def broadcast_to(x: Array, *, shape: list[int], dtype: str = "") -> Array:
    return np.broadcast_to(x, shape)


@op("dyn.broadcast_to")
def dyn_broadcast_to(x: Array, sizes: list[int], *, shape: object = None, dtype: str = "") -> Array:
    return np.broadcast_to(x, sizes)


@op("broadcast_to_like")
def broadcast_to_like(x: Array, like: Array) -> Array:
    return np.broadcast_to(x, like.shape)


@op("concatenate")
def concatenate(parts: list[Array], *, axis: int = 0) -> Array:
    return np.concatenate(parts, axis, casting="no")


@op("stack")
def stack(parts: list[Array], *, axis: int = 0) -> Array:
    return np.stack(parts, axis, casting="no")


@op("split")
def split(x: Array, *, indices_or_sections: int | list[int], axis: int = 0) -> list[Array]:
    return np.split(x, indices_or_sections, axis)


@op("tile")
def tile(x: Array, *, reps: list[int]) -> Array:
    return np.tile(x, reps)


@op("dyn.tile")
def dyn_tile(x: Array, counts: list[int], *, reps: object = None) -> Array:
    return np.tile(x, counts)


@op("repeat")
def repeat(x: Array, *, repeats: int, axis: int | None = None) -> Array:
    return np.repeat(x, repeats, axis)


@op("meshgrid")
def meshgrid(vectors: list[Array], *, indexing: Literal["ij", "xy"] = "ij") -> list[Array]:
    return list(np.meshgrid(*vectors, indexing=indexing))


@op("shape_of")
def shape_of(x: Array, *, dtype: str = "") -> Array:
    return np.array(x.shape, carrier(dtype, "int32"))


@op("ndarray_size")
def ndarray_size(x: Array, *, dtype: str = "") -> Array:
    return np.array(x.size, carrier(dtype, "int32"))
