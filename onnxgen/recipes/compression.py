"""Builds the pseudo-ops for compressed weights. See `semantics/compression.py`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from irsource.arrays import DType
from irsource.errors import SourceError
from irsource.weights import Weight
from onnxgen.building.builder import Builder
from onnxgen.building.emitter import EAGER_ELEMENTS
from onnxgen.ir import dims as d
from onnxgen.ir.dtypes import I8, U8
from onnxgen.ir.graph import Value
from onnxgen.semantics.compression import PACKED_BITS, PALETTE, SCALED, SPARSE


def _node(
    b: Builder, op: str, inputs: list[Value], dtype: DType, dims: Sequence[d.Dim], **attrs: Any
) -> Value:
    with b.exact_types():
        (result,) = b.append(op, inputs, [(dtype, dims)], attrs)
    is_literal = result.is_constant and d.at_most(result.size, EAGER_ELEMENTS)
    return b.constant(np.array(b.known(result))) if is_literal else result


def stored(b: Builder, weight: Weight) -> Value:
    """The weight as a value. A bit-packed one stays packed."""
    if weight.bits is None or weight.packed is None:
        return b.weight(weight)
    stream = b.weight(Weight(U8, (weight.stored_bytes,), weight.packed))
    return unpack(b, stream, weight.bits, weight.shape, signed=weight.dtype == I8)


def unpack(
    b: Builder, stream: Value, bits: int, shape: Sequence[int], signed: bool = False
) -> Value:
    """Unpack `bits`-wide integers to uint8, or to int8 if they are `signed` (two's complement)."""
    count = math.prod(shape)
    needed = -(-count * bits // 8)
    if stream.dtype != U8 or stream.size != needed:
        raise SourceError(
            f"{count} values of {bits} bits take {needed} bytes, "
            f"but there are {stream.size} of type {stream.dtype}"
        )
    if bits == 8 and not signed:
        return b.reshape(stream, shape)
    attrs = {"bits": bits, "shape": tuple(shape), "signed": signed}
    return _node(b, PACKED_BITS, [stream], I8 if signed else U8, shape, **attrs)


def _require_blocks(dims: d.Dims, counts: d.Dims, what: str) -> None:
    if len(dims) != len(counts) or any(
        count == 0 or d.exact_quotient(size, count) is None
        for size, count in zip(dims, counts, strict=True)
    ):
        raise SourceError(
            f"`{what}` has {d.show(counts)} blocks, which do not divide {d.show(dims)}"
        )


def scaled(b: Builder, codes: Value, scale: Value, offset: Value | None = None) -> Value:
    """`(codes - offset) * scale`, with one scale and offset for each block."""
    if offset is not None and offset.dims != scale.dims:
        raise SourceError(f"`offset` is {d.show(offset.dims)}, but `scale` is {d.show(scale.dims)}")
    _require_blocks(codes.dims, scale.dims, "scale")
    inputs = [codes, scale] if offset is None else [codes, scale, offset]
    return _node(b, SCALED, inputs, scale.dtype, codes.dims)


def palette(b: Builder, indices: Value, table: Value, axis: int = 0) -> Value:
    """Look `indices` up in `table`, whose shape is [*groups, entries, length]."""
    _require_blocks(indices.dims, table.dims[:-2], "lut")
    dims = [n * table.dims[-1] if i == axis else n for i, n in enumerate(indices.dims)]
    return _node(b, PALETTE, [indices, table], table.dtype, dims, axis=axis)


def sparse(b: Builder, values: Value, mask: Value) -> Value:
    """Spread `values` over the places where `mask` is 1."""
    bits = b.known(mask)
    if bits is None or bits.max(initial=0) > 1:
        raise SourceError("the mask must be a constant of single bits")
    if values.shape != (count := int(np.count_nonzero(bits)),):
        raise SourceError(
            f"the mask has {count} set bits, but the values are {d.show(values.dims)}",
            hint="the weight file may be damaged, or belong to another model",
        )
    return _node(b, SPARSE, [values, mask], values.dtype, mask.dims)
