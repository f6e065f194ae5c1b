"""Lazy weights: a transform of a constant, evaluated when the weight is loaded."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from irsource.arrays import Array, DType
from irsource.weights import Weight
from onnxgen.ir.graph import Node, Value
from onnxgen.semantics.compression import PACKED_BITS, PALETTE, SCALED
from onnxgen.semantics.evaluation import compute, contents
from onnxgen.semantics.operators import RESHAPES

# `derived_by_rows` works on about this many elements at a time, which stay in the cache.
CHUNK_ELEMENTS = 1 << 18

RowReader = Callable[[slice], Array]
# Each call goes through a matrix, giving some rows at a time and their range.
Chunks = Callable[[], Iterator[tuple[Array, slice]]]


def derived_weight(
    source: Value, dtype: DType, shape: Sequence[int], transform: Callable[[Array], Array]
) -> Weight:
    """The weight `transform(source)`. It stays valid if the nodes of `source` are removed."""
    copy = _detached(source)

    def load() -> Array:
        array = contents(copy)
        assert array is not None
        with np.errstate(all="ignore"):
            return transform(array).astype(dtype, copy=False)

    return Weight(dtype, tuple(shape), load)


def derived_by_rows(
    source: Value,
    count: int,
    dtype: DType,
    shape: Sequence[int],
    transform: Callable[[Array, slice], Array],
) -> Weight:
    """Like `derived_weight`, without holding all of `source` in memory.

    Source and result are both viewed as `count` rows. `transform` gets some rows and their range.
    """
    chunks = chunks_of(source, count)

    def load() -> Array:
        result = np.empty(shape, dtype).reshape(count, -1)
        with np.errstate(all="ignore"):
            for chunk, rows in chunks():
                result[rows] = transform(chunk, rows).reshape(len(chunk), -1)
        return result.reshape(shape)

    return Weight(dtype, tuple(shape), load)


def chunks_of(source: Value, count: int) -> Chunks:
    """Reads a constant as a matrix of `count` rows, even after its nodes are removed."""
    copy = _detached(source)
    step = max(CHUNK_ELEMENTS * count // max(math.prod(source.shape), 1), 1)

    def chunks() -> Iterator[tuple[Array, slice]]:
        read = _row_reader(copy, count)
        for start in range(0, count, step):
            rows = slice(start, min(start + step, count))
            yield read(rows), rows

    return chunks


def _row_reader(value: Value, count: int) -> RowReader:
    """Computes rows of a constant that is viewed as a matrix of `count` rows."""
    node, width = value.node, math.prod(value.shape) // count
    if node and (node.op == "Cast" or node.op in RESHAPES):
        read = _row_reader(node[0], count)
        return lambda rows: read(rows).astype(value.dtype, copy=False)
    if node and node.op == PACKED_BITS and width * node.attrs["bits"] % 8 == 0:
        read = _row_reader(node[0], count)
        return lambda rows: compute(
            PACKED_BITS,
            [read(rows)],
            node.attrs | {"shape": (rows.stop - rows.start, width)},
            value.dtype,
        )
    if node and node.op in (SCALED, PALETTE) and value.shape[:1] == node[0].shape[:1] == (count,):
        return _blockwise_reader(node, count)
    whole = contents(value)
    assert whole is not None
    return whole.reshape(count, width).__getitem__


def _blockwise_reader(node: Node, count: int) -> RowReader:
    read_codes = _row_reader(node[0], count)
    parameters = [array for value in node.operands[1:] if (array := contents(value)) is not None]

    def read(rows: slice) -> Array:
        codes = read_codes(rows).reshape(-1, *node[0].shape[1:])
        blocks = np.arange(rows.start, rows.stop) // (count // len(parameters[0]))
        operands = [codes, *(array[blocks] for array in parameters)]
        return compute(node.op, operands, node.attrs, node.output.dtype).reshape(len(codes), -1)

    return read


def _detached(constant: Value) -> Value:
    """A copy of a constant expression that shares no node with the graph."""
    copies: dict[Value, Value] = {}
    pending = [constant]
    while pending:
        value = pending.pop()
        node = value.node
        if value in copies:
            continue
        if node is None or value.weight is not None:
            copies[value] = Value(value.dtype, value.dims, value.weight)
        elif waiting := [operand for operand in node.operands if operand not in copies]:
            pending += [value, *waiting]
        else:
            for result in node.outputs:
                copies[result] = Value(result.dtype, result.dims)
                copies[result].is_constant = True
            inputs = [operand and copies[operand] for operand in node.inputs]
            Node(node.op, inputs, [copies[result] for result in node.outputs], dict(node.attrs))
    return copies[constant]
