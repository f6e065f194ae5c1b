"""Sorting and searching. Equal elements keep their order, in either direction."""

from __future__ import annotations

from typing import Literal

import numpy as np

from irsource.arrays import Array
from relay2onnx.reference.common import carrier
from relay2onnx.reference.registry import op

Returned = Literal["both", "values", "indices"]


def order_of(x: Array, axis: int = -1, ascending: bool = True) -> Array:
    if ascending:
        return np.argsort(x, axis, kind="stable")
    from_the_end = np.argsort(np.flip(x, axis), axis, kind="stable")
    return np.asarray(x.shape[axis] - 1 - np.flip(from_the_end, axis))


@op("argsort")
def argsort(x: Array, *, axis: int = -1, is_ascend: bool = True, dtype: str = "") -> Array:
    return order_of(x, axis, is_ascend).astype(carrier(dtype, "int32"))


@op("sort")
def sort(x: Array, *, axis: int = -1, is_ascend: bool = True, dtype: str = "") -> Array:
    return np.take_along_axis(x, order_of(x, axis, is_ascend), axis)


@op("topk")
def topk(
    x: Array,
    *,
    k: int = 1,
    axis: int = -1,
    ret_type: Returned = "both",
    is_ascend: bool = False,
    dtype: str = "",
) -> Array | list[Array]:
    order = order_of(x, axis, is_ascend)
    if k >= 1:
        order = np.split(order, [k], axis)[0]
    values, indices = np.take_along_axis(x, order, axis), order.astype(carrier(dtype, "int32"))
    if ret_type == "both":
        return [values, indices]
    return values if ret_type == "values" else indices


@op("dyn.topk")
def dyn_topk(
    x: Array,
    count: int,
    *,
    k: object = None,
    axis: int = -1,
    ret_type: Returned = "both",
    is_ascend: bool = False,
    dtype: str = "",
) -> Array | list[Array]:
    return topk(x, k=count, axis=axis, ret_type=ret_type, is_ascend=is_ascend, dtype=dtype)


@op("searchsorted")
def searchsorted(sequences: Array, values: Array, *, right: bool = False, dtype: str = "") -> Array:
    result = np.empty(values.shape, carrier(dtype, "int32"))
    for row in np.ndindex(*sequences.shape[:-1]):
        result[row] = np.searchsorted(sequences[row], values[row], "right" if right else "left")
    return result


@op("unique")
def unique(x: Array, *, sorted_: bool = True, return_counts: bool = False) -> list[Array]:
    """The distinct elements of a vector.

    Results keep the input's length. TVM leaves the tail of values and counts undefined.
    """
    values, first, inverse, counts = np.unique(x, True, True, True, equal_nan=False)
    order = np.arange(len(values)) if sorted_ else np.argsort(first)
    tail = (0, len(x) - len(values))
    integers = [np.pad(first[order], tail, constant_values=len(x)), np.argsort(order)[inverse]]
    integers += [np.array([len(values)]), np.pad(counts[order], tail)]
    fields = [np.pad(values[order], tail), *(field.astype(np.int32) for field in integers)]
    return fields if return_counts else fields[:4]
