"""Sorting and searching. Equal elements keep their order, in TVM as in ONNX's TopK."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.building.operands import require_rank
from onnxgen.ir.dims import minimum, show
from onnxgen.ir.dtypes import I32, I64
from onnxgen.ir.graph import Value
from onnxgen.recipes import control_flow
from relay2onnx.lower.registry import element_type, op

Returned = Literal["both", "values", "indices"]


def leading(
    b: Builder, data: Value, count: Value, axis: int, ascending: bool, dtype: str = ""
) -> list[Value]:
    """The first `count` values in sorted order, and their indices."""
    values, indices = b.multi(
        "TopK", data, count, outputs=2, axis=data.axis(axis), largest=not ascending
    )
    return [values, b.cast(b.refine(indices, values.dims), element_type(dtype, I32))]


def returned(both: list[Value], ret_type: Returned) -> list[Value]:
    return {"both": both, "values": both[:1], "indices": both[1:]}[ret_type]


@op("topk")
def topk(
    b: Builder,
    data: Value,
    *,
    k: int = 1,
    axis: int = -1,
    ret_type: Returned = "both",
    is_ascend: bool = False,
    dtype: str = "",
) -> list[Value]:
    size = data.dims[data.axis(axis)]
    count = b.sizes([size if k < 1 else minimum(k, size)])
    return returned(leading(b, data, count, axis, is_ascend, dtype), ret_type)


@op("sort")
def sort(
    b: Builder, data: Value, *, axis: int = -1, is_ascend: bool = True, dtype: str = ""
) -> Value:
    return topk(b, data, k=0, axis=axis, is_ascend=is_ascend)[0]


@op("argsort")
def argsort(
    b: Builder, data: Value, *, axis: int = -1, is_ascend: bool = True, dtype: str = ""
) -> Value:
    return topk(b, data, k=0, axis=axis, is_ascend=is_ascend, dtype=dtype)[1]


@op("searchsorted")
def searchsorted(
    b: Builder, sequence: Value, values: Value, *, right: bool = False, dtype: str = ""
) -> Value:
    """A binary search, in which the answer lies among `count` places from `first` on."""
    if sequence.rank not in (1, values.rank) or not sequence.rank:
        raise SourceError(f"cannot search {show(sequence.dims)} for values {show(values.dims)}")
    gather = "Gather" if sequence.rank == 1 else "GatherElements"

    def halve(carried: Sequence[Value]) -> list[Value]:
        count, first = carried
        half = b.Div(count, 2)
        middle = b.Add(first, half)
        probe = b.op(gather, sequence, b.Sub(middle, 1), axis=sequence.rank - 1)
        is_later = b.op("LessOrEqual" if right else "Less", probe, values)
        return [b.Sub(count, half), b.Where(is_later, middle, first)]

    initial = [b.size(sequence.dims[-1] + 1), b.full(values.dims, 0, I64)]
    _, found = control_flow.loop(b, initial, lambda now: b.Greater(now[0], 1), halve)
    return b.cast(found, element_type(dtype, I32))


@op("unique")
def unique(
    b: Builder, data: Value, *, sorted_: bool = True, return_counts: bool = False
) -> list[Value]:
    """The distinct elements of a vector.

    Every result is as long as `data`; the fourth says how much of the others counts.
    """
    require_rank(1, data=data)
    (size,) = data.dims
    values, firsts, inverse, counts = b.multi("Unique", data, outputs=4, sorted=sorted_)
    found = values.dims[0]

    def padded(vector: Value, filler: Value | None = None) -> Value:
        return b.refine(b.Pad(vector, [0, size - found], filler), [size])

    return [
        padded(values),
        padded(b.cast(firsts, I32), b.size(size, I32)),
        b.refine(b.cast(inverse, I32), [size]),
        b.sizes([found], I32),
        *[padded(b.cast(counts, I32))] * return_counts,
    ]
