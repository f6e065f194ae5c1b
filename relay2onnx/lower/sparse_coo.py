"""Sparse tensors, given as a list of indices and a list of values."""

from __future__ import annotations

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.building.operands import require_rank
from onnxgen.ir.dims import show
from onnxgen.ir.dtypes import BOOL, I64
from onnxgen.ir.graph import Value, fixed
from onnxgen.recipes.indexing import ravel, unravel
from relay2onnx.lower.arguments import scalar
from relay2onnx.lower.registry import op
from relay2onnx.lower.sorting import argsort


def _total(b: Builder, shape: Value) -> Value:
    return b.reduce("ReduceProd", shape, [0])


@op("dyn.sparse_to_dense")
def scattered_into(
    b: Builder,
    indices: Value,
    values: Value,
    default: Value,
    shape: Value,
    *,
    output_shape: object = None,
) -> Value:
    indices = b.cast(b.unsqueeze(indices, range(indices.rank, 2)), I64)
    require_rank(1, output_shape=shape)
    shape, (rank,) = b.cast(shape, I64), shape.shape
    components = fixed(indices.dims[-1], "the number of index components")
    if indices.rank > 2 or components > rank:
        raise SourceError(f"indices of shape {show(indices.dims)} do not fit rank {rank}")
    indexed = b.slice(shape, 0, 0, components)
    total = _total(b, indexed)
    # An index outside the result is ignored: it goes to a spare place at the end.
    fits = b.And(b.GreaterOrEqual(indices, 0), b.Less(indices, indexed))
    places = b.Where(b.reduce("ReduceMin", fits, [1], False), ravel(b, indices, indexed), total)
    flat = b.Expand(scalar(b, default, values.dtype), b.Add(total, 1))
    flat = b.ScatterElements(flat, places, b.expand(values, indices.dims[:1]))
    dense = b.Reshape(b.slice(flat, 0, 0, -1), indexed, allowzero=1)
    return b.Expand(b.unsqueeze(dense, range(components, rank)), shape)


@op("sparse_to_dense")
def sparse_to_dense(
    b: Builder, indices: Value, values: Value, default: Value, *, output_shape: list[int]
) -> Value:
    return scattered_into(b, indices, values, default, b.sizes(output_shape))


@op("sparse_reshape")
def sparse_reshape(b: Builder, indices: Value, old_shape: Value, new_shape: Value) -> list[Value]:
    old, new = b.cast(old_shape, I64), b.cast(new_shape, I64)
    is_open = b.Equal(new, -1)
    rest = b.Max(_total(b, b.Where(is_open, 1, new)), 1)
    new = b.Where(is_open, b.Div(_total(b, old), rest), new)
    moved = unravel(b, ravel(b, b.cast(indices, I64), old), new)
    return [b.cast(moved, indices.dtype), b.cast(new, new_shape.dtype)]


@op("sparse_fill_empty_rows")
def sparse_fill_empty_rows(
    b: Builder, indices: Value, values: Value, dense_shape: Value, default: Value
) -> list[Value]:
    """Give each empty row one default entry.

    TVM gives all three results as int64.
    """
    require_rank(2, sparse_indices=indices)
    indices, (_, components) = b.cast(indices, I64), indices.dims
    rows = b.Gather(indices, 0, axis=1)
    all_empty = b.full(b.Gather(dense_shape, [0]), 1, I64)
    is_empty = b.ScatterElements(all_empty, rows, b.full(rows.dims, 0, I64))
    empty_rows = b.swap_last_axes(b.NonZero(b.cast(is_empty, BOOL)))
    indices = b.concat([indices, b.Pad(empty_rows, [0, 0, 0, components - 1])], 0)
    fillers = b.expand(scalar(b, default, I64), empty_rows.dims[:1])
    values = b.concat([b.cast(values, I64), fillers], 0)
    order = argsort(b, b.Gather(indices, 0, axis=1), dtype="int64")
    return [b.Gather(indices, order), b.Gather(values, order), is_empty]
