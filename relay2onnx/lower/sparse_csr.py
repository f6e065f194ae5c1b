"""Products and sums with a matrix in compressed sparse rows, whose entries may be blocks."""

from __future__ import annotations

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dims import Dim
from onnxgen.ir.dtypes import I64
from onnxgen.ir.graph import Value
from relay2onnx.lower.registry import op


def _densified(b: Builder, entries: Value, columns: Value, starts: Value, width: Dim) -> Value:
    if entries.rank not in (1, 3):
        raise SourceError(f"sparse entries cannot have the shape {d.show(entries.dims)}")
    count, (tall, wide) = entries.dims[0], entries.dims[1:] or (1, 1)
    ends = b.cast(b.slice(starts, 0, 1), I64)
    ending_here = b.ScatterElements(
        b.full([count + 1], 0, I64), ends, b.full(ends.dims, 1, I64), reduction="add"
    )
    rows = b.CumSum(b.slice(ending_here, 0, 0, -1), b.constant(0))
    places = b.concat([b.unsqueeze(v, [1]) for v in (rows, b.cast(columns, I64))], 1)
    empty = b.full([ends.dims[0], width // wide, tall, wide], 0, entries.dtype)
    blocks = b.ScatterND(empty, places, b.reshape(entries, [count, tall, wide]), reduction="add")
    return b.reshape(b.transpose(blocks, [0, 2, 1, 3]), [ends.dims[0] * tall, width])


@op("nn.sparse_dense")
def sparse_dense(
    b: Builder,
    dense: Value,
    entries: Value,
    columns: Value,
    starts: Value,
    *,
    sparse_lhs: bool = False,
) -> Value:
    matrix = _densified(b, entries, columns, starts, dense.dims[dense.axis(1)])
    left, right = (matrix, dense) if sparse_lhs else (dense, matrix)
    return b.MatMul(left, b.swap_last_axes(right))


@op("nn.sparse_add")
def sparse_add(b: Builder, dense: Value, entries: Value, columns: Value, starts: Value) -> Value:
    return b.Add(dense, _densified(b, entries, columns, starts, dense.dims[dense.axis(1)]))
