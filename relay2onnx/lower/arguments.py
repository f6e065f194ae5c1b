"""Checks and normalises the arguments that several families of operators take."""

from __future__ import annotations

from collections.abc import Sequence

from irsource.arrays import DType
from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import Dim, differ
from onnxgen.ir.graph import Value


def scalar(b: Builder, value: Value, dtype: DType) -> Value:
    return b.cast(b.reshape(value, []), dtype)


def flatten_if_no_axis(b: Builder, data: Value, axis: int | None) -> tuple[Value, int]:
    """Return the data and the axis to work on. With no axis, the data is flattened."""
    return (b.reshape(data, [data.size]), 0) if axis is None else (data, data.axis(axis))


def per_axis(values: Sequence[int] | None, count: int, name: str, default: int = 1) -> list[int]:
    """One value for each spatial axis. A single value stands for all."""
    listed = list(values or [default])
    if len(listed) not in (1, count):
        raise SourceError(f"`{name}` has {len(listed)} values for {count} spatial axes")
    return listed * (count // len(listed))


def pairs(widths: Sequence[Sequence[Dim]], count: int, name: str) -> list[tuple[Dim, Dim]]:
    if len(widths) != count or any(len(pair) != 2 for pair in widths):
        raise SourceError(f"`{name}` must have a pair of amounts for each of {count} axes")
    return [(pair[0], pair[1]) for pair in widths]


def oriented(b: Builder, x: Value, transposed: bool) -> Value:
    return b.swap_last_axes(x) if transposed else x


def check_units(result: Value, units: int | None) -> Value:
    if units is not None and differ(units, result.dims[-1]):
        raise SourceError(f"`units` is {units}, but the weight gives {result.dims[-1]}")
    return result
