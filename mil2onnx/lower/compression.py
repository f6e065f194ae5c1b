"""Compressed weights. They become pseudo-ops, which each target lowers last."""

from __future__ import annotations

from typing import Literal

from irsource.errors import SourceError
from mil2onnx.lower.arguments import require_rank
from mil2onnx.lower.registry import op
from mil2onnx.program import DTYPES
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import product, show
from onnxgen.ir.dtypes import BOOL, F16, F32
from onnxgen.ir.graph import Value
from onnxgen.recipes import compression
from onnxgen.recipes.broadcasting import per_tensor_or_channel
from onnxgen.recipes.compression import unpack
from onnxgen.recipes.quantization import is_zero


@op("constexpr_cast", since=16)
def widened(b: Builder, source_val: Value, output_dtype: Literal["fp32", "fp16"]) -> Value:
    return b.cast(source_val, DTYPES[output_dtype])


@op("constexpr_affine_dequantize", since=16)
def affine(b: Builder, quantized_data: Value, zero_point: Value, scale: Value, axis: int) -> Value:
    with b.exact_types():
        parts = [scale] if is_zero(b, zero_point) else [scale, zero_point]
        parts = [per_tensor_or_channel(b, p, quantized_data, axis, p.dtype) for p in parts]
        dims = max((part.dims for part in parts), key=len)
        dims = (1,) * (quantized_data.rank - len(dims)) + dims
        parts = [
            b.expand(p, dims) if p.size != product(dims) else b.reshape(p, dims) for p in parts
        ]
    return compression.scaled(b, quantized_data, *parts)


@op("constexpr_blockwise_shift_scale", since=18)
def blockwise(b: Builder, data: Value, scale: Value, offset: Value | None = None) -> Value:
    is_idle = offset is not None and offset.dims == scale.dims and is_zero(b, offset)
    return compression.scaled(b, data, scale, None if is_idle else offset)


@op("constexpr_lut_to_dense", since=16)
def packed_palette(b: Builder, indices: Value, lut: Value, shape: list[int]) -> Value:
    if lut.rank != 1:
        raise SourceError(f"`lut` must be a vector, but is {show(lut.dims)}")
    with b.exact_types():
        codes = unpack(b, indices, _bits_for(lut.shape[0]), shape or [1])
        table = b.reshape(lut, [*[1] * codes.rank, lut.size, 1])
        return b.reshape(compression.palette(b, codes, table), shape)


def _bits_for(entries: int) -> int:
    bits = entries.bit_length() - 1
    if not 1 <= bits <= 8 or entries != 1 << bits:
        raise SourceError(f"a palette has 2, 4, ... or 256 entries, but `lut` has {entries}")
    return bits


@op("constexpr_lut_to_dense", since=18)
def palette(b: Builder, indices: Value, lut: Value, vector_axis: int | None = None) -> Value:
    require_rank(lut, 2)
    *_, entries, length = lut.shape
    _bits_for(entries)
    if vector_axis is None and length > 1:
        raise SourceError("`lut` holds vectors, so `vector_axis` is needed")
    return compression.palette(b, indices, lut, indices.axis(vector_axis or 0))


@op("constexpr_sparse_to_dense", since=16)
def packed_sparse(b: Builder, nonzero_data: Value, mask: Value, shape: list[int]) -> Value:
    return sparse(b, nonzero_data, unpack(b, mask, 1, shape))


@op("constexpr_sparse_to_dense", since=18)
def sparse(b: Builder, nonzero_data: Value, mask: Value) -> Value:
    with b.exact_types():
        if dense := _before_selection(nonzero_data, mask):
            wide = b.cast(dense, F32) if dense.dtype == F16 else dense
            return b.cast(b.Where(b.cast(mask, BOOL), wide, 0), dense.dtype)
    return compression.sparse(b, nonzero_data, mask)


@op("constexpr_lut_to_sparse", since=18)
def sparse_palette(
    b: Builder,
    indices_mask: Value,
    indices_nonzero_data: Value,
    lut: Value,
    vector_axis: int | None = None,
) -> list[Value]:
    mask = indices_mask
    dense = palette(b, sparse(b, indices_nonzero_data, mask), lut, vector_axis)
    length = lut.shape[-1]
    if length > 1:
        axis = mask.axis(vector_axis or 0) + 1
        with b.exact_types():
            wider = [*mask.shape[:axis], length, *mask.shape[axis:]]
            mask = b.reshape(b.expand(b.unsqueeze(mask, [axis]), wider), dense.shape)
    return [mask, _selection(b, dense, mask, indices_nonzero_data.shape[0] * length)]


@op("constexpr_sparse_blockwise_shift_scale", since=18)
def sparse_blockwise(
    b: Builder, data_mask: Value, nonzero_data: Value, scale: Value, offset: Value | None = None
) -> list[Value]:
    dense = blockwise(b, sparse(b, nonzero_data, data_mask), scale, offset)
    return [data_mask, _selection(b, dense, data_mask, nonzero_data.shape[0])]


def _selection(b: Builder, dense: Value, mask: Value, count: int) -> Value:
    """The elements under the mask. These nodes go if a later operator scatters them back."""
    with b.exact_types():
        (flags,) = b.append("Cast", [mask], [(BOOL, mask.dims)], {"to": BOOL})
        flat = b.Reshape(flags, [-1])
        return b.append("Compress", [dense, flat], [(dense.dtype, [count])], {})[0]


def _before_selection(values: Value, mask: Value) -> Value | None:
    """The dense tensor of which `values` are the `_selection` under this same mask."""
    compress = values.node
    if compress is None or compress.op != "Compress":
        return None
    reshape = compress[1].node
    cast = reshape[0].node if reshape else None
    return compress[0] if cast and cast[0] is mask else None
