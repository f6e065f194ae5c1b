"""Reductions, running sums and sorting."""

from __future__ import annotations

from typing import Literal

import numpy as np

from mil2onnx.lower.arguments import require_positive
from mil2onnx.lower.registry import op
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32, I32
from onnxgen.ir.graph import Value

IndexType = Literal["int32", "uint16"]

_EXACT_ON_INTEGERS = {
    "reduce_l1_norm": "ReduceL1",
    "reduce_max": "ReduceMax",
    "reduce_mean": "ReduceMean",
    "reduce_min": "ReduceMin",
    "reduce_prod": "ReduceProd",
    "reduce_sum": "ReduceSum",
    "reduce_sum_square": "ReduceSumSquare",
}
_REAL_VALUED = {
    "reduce_l2_norm": "ReduceL2",
    "reduce_log_sum": "ReduceLogSum",
    "reduce_log_sum_exp": "ReduceLogSumExp",
}


def _register_reduction(name: str, onnx_op: str) -> None:
    @op(name)
    def reduction(
        b: Builder, x: Value, axes: list[int] | None = None, keep_dims: bool = False
    ) -> Value:
        data = b.cast(x, F32) if name in _REAL_VALUED and not x.is_float else x
        listed = range(x.rank) if axes is None else axes
        return b.cast(b.reduce(onnx_op, data, listed, keep_dims), x.dtype)


def _register_search(name: str, onnx_op: str) -> None:
    @op(name)
    def search(
        b: Builder,
        x: Value,
        axis: int = -1,
        keep_dims: bool = False,
        output_dtype: IndexType = "int32",
    ) -> Value:
        found = b.op(onnx_op, x, axis=x.axis(axis), keepdims=keep_dims)
        return b.cast(found, np.dtype(output_dtype))


for _names in (_EXACT_ON_INTEGERS | _REAL_VALUED).items():
    _register_reduction(*_names)
_register_search("reduce_argmax", "ArgMax")
_register_search("reduce_argmin", "ArgMin")


@op("cumsum")
def cumsum(
    b: Builder, x: Value, axis: int = 0, exclusive: bool = False, reverse: bool = False
) -> Value:
    return b.CumSum(x, x.axis(axis), exclusive=exclusive, reverse=reverse)


@op("argsort")
def argsort(b: Builder, x: Value, axis: int = -1, ascending: bool = False) -> Value:
    axis = x.axis(axis)
    _, order = b.multi("TopK", x, [x.dims[axis]], outputs=2, axis=axis, largest=not ascending)
    return b.cast(order, I32)


@op("topk")
def topk(
    b: Builder,
    x: Value,
    k: int = 1,
    axis: int = -1,
    ascending: bool = False,
    sort: bool = True,
    return_indices: bool = True,
    output_indices_dtype: IndexType = "int32",
) -> Value | list[Value]:
    del sort  # Without it any order will do, and the sorted one is the same everywhere.
    require_positive(k=k)
    values, indices = b.multi("TopK", x, [k], outputs=2, axis=x.axis(axis), largest=not ascending)
    return [values, b.cast(indices, np.dtype(output_indices_dtype))] if return_indices else values
