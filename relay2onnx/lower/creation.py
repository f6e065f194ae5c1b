"""Operators that make a tensor from scalars and sizes."""

from __future__ import annotations

import numpy as np

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32, F64, I64
from onnxgen.ir.graph import Value
from onnxgen.recipes.broadcasting import on_axis
from relay2onnx.lower.arguments import scalar
from relay2onnx.lower.registry import element_type, op


@op("full")
def full(b: Builder, fill_value: Value, *, shape: list[int], dtype: str = "") -> Value:
    return b.expand(scalar(b, fill_value, element_type(dtype, fill_value.dtype)), shape)


@op("full_like")
def full_like(b: Builder, data: Value, fill_value: Value) -> Value:
    return b.expand(scalar(b, fill_value, data.dtype), data.dims)


def _constant_fill(name: str, number: int) -> None:
    @op(name)
    def of_shape(b: Builder, *, shape: list[int], dtype: str) -> Value:
        return b.full(shape, number, element_type(dtype))

    @op(f"dyn.{name}")
    def of_computed_shape(b: Builder, sizes: Value, *, shape: object = None, dtype: str) -> Value:
        return b.full(sizes, number, element_type(dtype))

    @op(f"{name}_like")
    def like(b: Builder, data: Value) -> Value:
        return b.full(data.dims, number, data.dtype)


_constant_fill("zeros", 0)
_constant_fill("ones", 1)


@op("arange")
def arange(b: Builder, start: Value, stop: Value, step: Value, *, dtype: str = "") -> Value:
    wanted = element_type(dtype, start.dtype)
    if wanted.kind != "f":
        return b.cast(b.Range(*(scalar(b, n, I64) for n in (start, stop, step))), wanted)
    # ONNX Runtime's Range adds up its steps, so rounding errors would grow along it.
    first, last, stride = (scalar(b, n, F64) for n in (start, stop, step))
    count = b.Ceil(b.Div(b.Sub(last, first), stride))
    if (known := b.known(count)) is not None and not np.isfinite(known):
        raise SourceError("the range has no end")
    exact = np.promote_types(wanted, F32)
    positions = b.cast(b.Range(0, b.cast(count, I64), 1), exact)
    return b.cast(b.Add(b.Mul(positions, scalar(b, step, exact)), scalar(b, start, exact)), wanted)


def one_hot_among(
    b: Builder, indices: Value, on: Value, off: Value, classes: Value, axis: int, dtype: str
) -> Value:
    """One-hot encode `indices` by comparing them with `classes`.

    ONNX's OneHot would count negative indices from the end.
    """
    axis = indices.axis(axis, 1)
    compared = np.promote_types(indices.dtype, F32) if indices.is_float else I64
    is_hot = b.Equal(
        b.unsqueeze(b.cast(indices, compared), [axis]),
        on_axis(b, b.cast(classes, compared), axis, indices.rank + 1),
    )
    wanted = element_type(dtype, on.dtype)
    return b.Where(is_hot, scalar(b, on, wanted), scalar(b, off, wanted))


@op("one_hot")
def one_hot(
    b: Builder,
    indices: Value,
    on_value: Value,
    off_value: Value,
    *,
    depth: int = 1,
    axis: int = -1,
    dtype: str = "",
) -> Value:
    return one_hot_among(b, indices, on_value, off_value, b.arange(depth), axis, dtype)
