"""Lists, as tensors whose first axis grows. Entries that were never written are zeros."""

from __future__ import annotations

from typing import Literal

from irsource.errors import SourceError
from mil2onnx.lower.registry import op
from mil2onnx.program import DTYPES
from onnxgen.building.builder import Builder
from onnxgen.building.operands import require_rank
from onnxgen.ir.dims import differ, maximum, show
from onnxgen.ir.dtypes import I32, I64
from onnxgen.ir.graph import Value


@op("make_list")
def make_list(
    b: Builder,
    elem_shape: list[int | str] | None = None,
    init_length: Value | None = None,
    dynamic_length: bool = True,
    dtype: Literal["fp32", "fp16", "int32", "bool"] = "fp32",
) -> Value:
    """Make a list of zeros. A size given as a name is 0 until the first write."""
    sizes = [0 if isinstance(size, str) else size for size in elem_shape or ()]
    length = b.sizes([1]) if init_length is None else b.reshape(b.cast(init_length, I64), [1])
    zeros = b.full(b.concat([length, b.sizes(sizes)], 0), 0, DTYPES[dtype])
    return b.refine(zeros, [None, *sizes])


@op("list_length")
def list_length(b: Builder, ls: Value) -> Value:
    require_rank(1, or_more=True, ls=ls)
    return b.size(ls.dims[0], I32)


@op("list_read")
def list_read(b: Builder, ls: Value, index: Value) -> Value:
    return b.Gather(ls, b.reshape(index, []))


@op("list_gather")
def list_gather(b: Builder, ls: Value, indices: Value) -> Value:
    return b.Gather(ls, b.reshape(indices, [-1]))


@op("list_write")
def list_write(b: Builder, ls: Value, index: Value, value: Value) -> Value:
    return list_scatter(b, ls, b.reshape(index, [1]), b.unsqueeze(value, [0]))


@op("list_scatter")
def list_scatter(b: Builder, ls: Value, indices: Value, value: Value) -> Value:
    require_rank(1, or_more=True, ls=ls)
    held, given = ls.dims[1:], value.dims[1:]
    if ls.rank != value.rank or any(
        old != 0 and differ(old, new) for old, new in zip(held, given, strict=True)
    ):
        raise SourceError(f"the list holds tensors of shape {show(held)}, not {show(given)}")
    if indices.rank != 1 or differ(indices.size, value.dims[0]):
        raise SourceError(f"indices of shape {show(indices.dims)} do not fit {show(value.dims)}")
    indices = b.cast(indices, I64)
    length = b.sizes(ls.dims[:1])
    needed = b.reduce("ReduceMax", b.concat([length, b.Add(indices, 1)], 0), [0])
    widening = [maximum(new - old, 0) for old, new in zip(held, given, strict=True)]
    pads = b.concat([b.sizes([0] * ls.rank), b.Sub(needed, length), b.sizes(widening)], 0)
    sizes = [None, *given]
    grown = b.refine(b.Pad(ls, pads), sizes)
    return b.refine(b.ScatterND(grown, b.unsqueeze(indices, [1]), value), sizes)
