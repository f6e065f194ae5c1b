"""Batching rules: a node applied to rows that are stacked along a new first axis."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from onnxgen.building.builder import Builder
from onnxgen.ir.dims import Dim
from onnxgen.ir.dtypes import I64
from onnxgen.ir.graph import Node, Value
from onnxgen.semantics.accessors import integers
from onnxgen.semantics.axes import AXES_INPUT, AxisMap, axis_of, is_expansion, named_axes
from onnxgen.semantics.operators import ELEMENTWISE

_AXIS_ATTRIBUTE = {
    *("ArgMax", "ArgMin", "Concat", "GatherElements", "Hardmax", "LayerNormalization"),
    *("LogSoftmax", "LpNormalization", "ScatterElements", "Softmax", "Split", "TopK"),
}


def lift(
    b: Builder, node: Node, axes: AxisMap, given: Sequence[Value | None], batched: Collection[int]
) -> list[Value] | None:
    """The stacked results of `node`, or None without a rule. Inputs in `batched` are stacked."""
    op, attrs = node.op, dict(node.attrs)
    data = {index: value for index, value in enumerate(given) if value and index in axes.inputs}
    size = data[min(batched)].dims[0]
    shapes = [(size, *value.dims) for value in node.outputs]
    if op == "Gather":
        return [_gather(b, node, data[0], data[1], batched)]
    if op in ("MatMul", "MatMulInteger"):
        return [b.reshape(_matmul(b, node, given, batched), shapes[0])]
    for index, value in data.items():
        if index in batched and index in axes.broadcast:
            data[index] = _with_rank(b, value, len(shapes[0]))
        elif index not in batched and index not in axes.broadcast:
            data[index] = b.expand(value, [size, *value.dims])
    inputs = [data.get(index, value) for index, value in enumerate(given)]
    if is_expansion(node) and all(map(b.symbols.can_read, shapes[0])):
        return [b.expand(data[0], shapes[0])]
    if op == "Reshape":
        inputs[1] = b.concat([b.sizes([size]), *filter(None, given[1:])], 0)
    elif op in _AXIS_ATTRIBUTE:
        attrs["axis"] = axis_of(node) + 1
    elif op in AXES_INPUT:
        index = AXES_INPUT[op]
        shifted = [axis + 1 for axis in named_axes(node) or ()]
        inputs += [None] * (index + 1 - len(inputs))
        dtype = node[1].dtype if op == "Slice" else I64
        inputs[index] = b.constant(shifted[0] if op == "CumSum" else shifted, dtype)
    elif op == "Tile":
        inputs[1] = b.constant([1, *(integers(node[1]) or ())], I64)
    elif op == "GatherND":
        attrs["batch_dims"] = attrs.get("batch_dims", 0) + 1
    elif op == "ScatterND":
        inputs[1] = _with_row_numbers(b, data[1], size)
    elif op not in (*ELEMENTWISE, "Expand", "Trilu"):
        return None
    types = [(value.dtype, shape) for value, shape in zip(node.outputs, shapes, strict=True)]
    return b.append(op, inputs, types, attrs)


def _with_rank(b: Builder, rows: Value, rank: int) -> Value:
    return b.unsqueeze(rows, range(1, 1 + rank - rows.rank))


def _with_row_numbers(b: Builder, indices: Value, size: Dim) -> Value:
    numbers = _with_rank(b, b.arange(size), indices.rank)
    return b.concat([b.expand(numbers, [*indices.dims[:-1], 1]), indices], -1)


def _matmul(
    b: Builder, node: Node, given: Sequence[Value | None], batched: Collection[int]
) -> Value:
    operands = list(given)
    rank = max(node[0].rank, node[1].rank, 2) + 1
    for side, value in enumerate(given[:2]):
        if value and side in batched:
            is_column = side == 1 and node[1].rank == 1
            operands[side] = _with_rank(b, b.unsqueeze(value, [-1] * is_column), rank)
    return b.op(node.op, *operands)


def _gather(b: Builder, node: Node, data: Value, indices: Value, batched: Collection[int]) -> Value:
    axis, count = axis_of(node), node[1].rank
    if 1 not in batched:
        return b.Gather(data, indices, axis=axis + 1)
    if 0 not in batched:
        return b.move_axis(b.Gather(data, indices, axis=axis), axis, 0)
    coordinates = b.unsqueeze(b.cast(indices, I64), [-1])
    picked = b.GatherND(b.move_axis(data, axis + 1, 1), coordinates, batch_dims=1)
    leading, rest = range(1 + count, 1 + count + axis), range(1 + count + axis, picked.rank)
    return b.transpose(picked, [0, *leading, *range(1, 1 + count), *rest])
