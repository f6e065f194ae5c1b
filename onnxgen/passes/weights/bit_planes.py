"""Unpacks sub-byte integers with table look-ups.

OpenVINO computes BitShift on uint8 wrongly, and OpenCV cannot load it. Gather is right everywhere,
so values are stored in planes of 4, 2 or 1 bits, and each byte is looked up in a table of 256 rows.
A 6-bit value is the sum of an entry from a 4-bit plane and one from a 2-bit plane.
"""

from __future__ import annotations

import math
from functools import cache, partial, reduce

import numpy as np

from irsource.arrays import Array
from irsource.packing import pack_bits, unpack_bits
from onnxgen.building.builder import Builder
from onnxgen.building.derived_weights import derived_by_rows, derived_weight
from onnxgen.ir.dtypes import I32, U8
from onnxgen.ir.graph import Node, Value

# Fewer values than this take less room unpacked than the table and its nodes would.
LEAST_PACKED = 1024
# From this many values, indexing by two bytes at a time halves the int32 indices that the runtime
# holds while it loads, which outweighs the larger table.
LEAST_WORDS = 1 << 17
U16 = np.dtype(np.uint16)
# By plane width: the shape of the bytes that hold 8 values, and of the values in one byte.
# Together they are [2, 2, 2] for every width, so planes can be added without a Reshape.
_SHAPES = {4: ((2, 2), (2,)), 2: ((2,), (2, 2)), 1: ((), (2, 2, 2))}


class BitPlanes:
    """Lowers PackedBits nodes. All weights of a model share its tables."""

    def __init__(self, opset: int | None, reads_words: bool = False) -> None:
        self._reads_words = reads_words
        self._as_words = cache(_as_words)
        self._word_tables: dict[Value, Value] = {}
        # ONNX Runtime 1.20 cannot add bytes, and opset 17 has no bitwise operators.
        self._join = "Add" if opset and opset < 18 else "BitwiseOr"
        self._tables: dict[tuple[int, int, bool, bool], Value] = {}
        self._planes: dict[tuple[Value, int, int, int], Value] = {}

    def unpack(self, b: Builder, node: Node, rows: Value | None = None) -> Value:
        """The node's result, or only its `rows` along axis 0, which must be whole bytes each."""
        result, bits, signed = node.output, node.attrs["bits"], node.attrs["signed"]
        if not result.is_constant:
            return _unpack_by_division(b, node)
        if rows is None and (result.nbytes < LEAST_PACKED or bits == 8):
            return b.weight(derived_weight(result, result.dtype, result.shape, np.asarray))
        count, parts, shift = 1 if rows is None else result.shape[0], [], bits
        for width in (width for width in _SHAPES if bits & width):
            is_top, shift = shift == bits, shift - width
            plane = self._plane(b, result, count, width, shift)
            plane = plane if rows is None else b.Gather(plane, rows, axis=0)
            table = self._table(b, width, shift, signed, is_top)
            if self._reads_words and rows is None and width > 1 and result.nbytes >= LEAST_WORDS:
                plane, table = self._as_words(b, plane), self._word_table(b, table)
            parts.append(b.Gather(table, b.cast(plane, I32), axis=0))
        values = reduce(partial(b.op, self._join), parts)
        if rows is not None:
            return b.reshape(values, [*rows.dims, *result.dims[1:]])
        if values.size != result.size:
            values = b.slice(b.reshape(values, [-1]), 0, 0, result.size)
        return b.reshape(values, result.dims)

    def _plane(self, b: Builder, codes: Value, count: int, width: int, shift: int) -> Value:
        """Bits `shift` to `shift + width` of each code, as [count, groups of 8 codes, ...]."""
        assert codes.node is not None
        if (key := (codes.node[0], count, width, shift)) not in self._planes:
            groups = -(-codes.nbytes // 8)
            shape = [*([count, groups // count] if count > 1 else [groups]), *_SHAPES[width][0]]
            pack = partial(_pack_plane, width=width, shift=shift)
            pieces = 1 if codes.nbytes % 8 else groups
            stream = codes.node[0]
            if width == codes.node.attrs["bits"] and stream.size == math.prod(shape):
                plane = derived_weight(stream, U8, shape, lambda whole: whole.reshape(shape))
            else:
                plane = derived_by_rows(codes, pieces, U8, shape, pack)
            self._planes[key] = b.weight(plane)
        return self._planes[key]

    def _word_table(self, b: Builder, table: Value) -> Value:
        """The table for pairs of bytes, which is built at load from that for single bytes."""
        if table not in self._word_tables:
            _, *values = table.shape
            with b.exact_types():
                low, high = (
                    b.expand(b.reshape(table, [*sides, 1, *values]), [256, 256, 1, *values])
                    for sides in ((1, 256), (256, 1))
                )
                pairs = b.reshape(b.concat([low, high], 2), [1 << 16, 2, *values])
            self._word_tables[table] = pairs
        return self._word_tables[table]

    def _table(self, b: Builder, width: int, shift: int, signed: bool, is_top: bool) -> Value:
        if (key := (width, shift, signed, is_top)) not in self._tables:
            fields = unpack_bits(np.arange(256, dtype=U8), width, 2048 // width, signed and is_top)
            table = (fields << shift).view(np.int8 if signed else U8)
            self._tables[key] = b.constant(table.reshape(256, *_SHAPES[width][1]))
        return self._tables[key]


def _as_words(b: Builder, plane: Value) -> Value:
    shape = plane.shape[:-1]
    return b.weight(derived_weight(plane, U16, shape, lambda x: x.view("<u2").reshape(shape)))


def _pack_plane(codes: Array, _: slice, width: int, shift: int) -> Array:
    fields = codes.reshape(-1).view(U8) >> shift
    spare = -fields.size % 8
    return pack_bits(np.pad(fields, (0, spare)) if spare else fields, width)


def _unpack_by_division(b: Builder, node: Node) -> Value:
    """Unpack by arithmetic a stream that is a model input, and so cannot be stored in planes."""
    result, bits = node.output, node.attrs["bits"]
    stream = b.Pad(b.cast(b.reshape(node[0], [-1]), I32), [0, 1])
    starts = b.Mul(b.arange(result.size), bits)
    first = b.Div(starts, 8)
    pairs = b.Add(b.Gather(stream, first), b.Mul(b.Gather(stream, b.Add(first, 1)), 256))
    places = b.Gather(b.constant(1 << np.arange(8), I32), b.Mod(starts, 8))
    sign = (1 << bits - 1) * node.attrs["signed"]
    values = b.Sub(b.Mod(b.Add(b.Div(pairs, places), sign), 1 << bits), sign)
    return b.reshape(b.cast(values, result.dtype), result.dims)
