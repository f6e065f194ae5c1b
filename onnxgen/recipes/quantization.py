"""Builds the pseudo-ops of `semantics/quantization.py`, and decomposes them into plain arithmetic.

The decomposition rounds where the source does. ONNX Runtime would fuse QuantizeLinear and
DequantizeLinear into integer kernels that round and saturate in other places.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from irsource.arrays import DType
from onnxgen.building.builder import Builder
from onnxgen.building.operands import require_integer
from onnxgen.ir.dtypes import F32, F64, I64
from onnxgen.ir.graph import Node, Value
from onnxgen.recipes import fixed_point
from onnxgen.recipes.arithmetic import round_half_away
from onnxgen.semantics.evaluation import small_contents
from onnxgen.semantics.quantization import DEQUANTIZE, QUANTIZE, RESCALE, ROUND_AWAY, Rounding


def is_zero(b: Builder, zero_point: Value | None) -> bool:
    contents = np.zeros(()) if zero_point is None else b.known(zero_point)
    return contents is not None and not contents.any()


@dataclass(frozen=True)
class Quantization:
    """The scale and zero point by which `q` stands for `scale * (q - zero)`. Both broadcast."""

    scale: Value
    zero: Value

    def quantize(self, b: Builder, x: Value, dtype: DType, ties_away: bool = False) -> Value:
        require_integer(dtype, "a quantized tensor")
        operands = [b.cast(value, F32) for value in (x, self.scale, self.zero)]
        return _pseudo_op(b, QUANTIZE, operands, to=dtype, ties_away=ties_away)

    def dequantize(self, b: Builder, q: Value) -> Value:
        """The real numbers that `q` stands for, in the type of the scale."""
        return _pseudo_op(b, DEQUANTIZE, [q, self.scale, self.zero])

    def centered(self, b: Builder, q: Value) -> Value:
        """`q - zero`, in the type of the zero point."""
        q = b.cast(q, self.zero.dtype)
        return q if is_zero(b, self.zero) else b.Sub(q, self.zero)

    def levels(self, b: Builder, x: Value, ties_away: bool = False) -> Value:
        """The nearest integers, in fp32 and without limits. Ties go to even, or away from zero."""
        units = b.Div(b.cast(x, F32), b.cast(self.scale, F32))
        rounded = round_half_away(b, units) if ties_away else b.Round(units)
        return rounded if is_zero(b, self.zero) else b.Add(rounded, b.cast(self.zero, F32))


def rescale(b: Builder, x: Value, multiplier: Value, shift: Value, rounding: Rounding) -> Value:
    """`x * multiplier * 2^(shift - 31)` for integers, as int32."""
    operands = [x, b.cast(multiplier, I64), b.cast(shift, I64)]
    return _pseudo_op(b, RESCALE, operands, rounding=rounding)


def round_away(b: Builder, x: Value) -> Value:
    """`round_half_away` as one node, so that a quantizer written with it can be recognized."""
    return _pseudo_op(b, ROUND_AWAY, [x]) if x.is_float else x


def _pseudo_op(b: Builder, op: str, operands: Sequence[Value], **attrs: Any) -> Value:
    """Append a pseudo-op, or decompose it at once on constants and sizes so that it folds."""
    if all(value.is_constant or value.items is not None for value in operands):
        with b.exact_types():
            return decompose(b, op, operands, **attrs)
    return b.op(op, *operands, **attrs)


def decompose(b: Builder, op: str, operands: Sequence[Value], **attrs: Any) -> Value:
    """Compute one pseudo-op exactly with standard operators."""
    if op == ROUND_AWAY:
        return round_half_away(b, operands[0])
    x, first, second = operands
    if op == RESCALE:
        return fixed_point.in_int64(b, x, first, second, attrs["rounding"])
    how = Quantization(first, second)
    if op == DEQUANTIZE:
        units = b.cast(how.centered(b, x), first.dtype)
        is_unit = first.rank == 0 and small_contents(first) == 1
        return units if is_unit else b.Mul(units, first)
    ties_away = bool(attrs["ties_away"])
    return saturate(b, how.levels(b, x, ties_away), attrs["to"], nan_is_largest=ties_away)


def as_qdq(b: Builder, op: str, operands: Sequence[Value], attrs: Mapping[str, Any]) -> Value:
    """A Conv, or a Gemm with `transB`, between DequantizeLinear and QuantizeLinear nodes.

    `operands` are those of QLinearConv, with an input scale of 1. Runtimes fuse the group into one
    integer kernel, so it has `exact_types` to keep our own rules off it.
    """
    x, x_scale, x_zero, weight, scale, zero, y_scale, y_zero, bias = operands
    axis = 0 if scale.rank else None
    with b.exact_types():
        result = b.op(
            op,
            b.DequantizeLinear(x, x_scale, x_zero),
            b.DequantizeLinear(weight, scale, zero, axis=axis),
            b.DequantizeLinear(bias, scale, axis=axis),
            **attrs,
        )
        return b.QuantizeLinear(result, y_scale, y_zero)


def is_fused_wrongly(node: Node) -> bool:
    """Whether ONNX Runtime would turn the node's QDQ form into a kernel that cannot compute it.

    QLinearAveragePool refuses `dilations`, and counts the overhang of `ceil_mode` as padding.
    """
    counts_overhang = node.attrs.get("ceil_mode") and node.attrs.get("count_include_pad")
    return node.op == "AveragePool" and bool("dilations" in node.attrs or counts_overhang)


def saturate(b: Builder, x: Value, dtype: DType, nan_is_largest: bool = False) -> Value:
    """Cast to an integer type, with values beyond its range at its ends."""
    require_integer(dtype, "a quantized tensor")
    if x.dtype == dtype:
        return x
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    if x.is_float and dtype.itemsize >= 4:  # fp32 cannot hold the largest int32.
        x = b.cast(x, F64)
    if x.is_float and nan_is_largest:
        x = b.Max(b.Where(b.Less(x, high), x, high), low)
    elif x.is_float or dtype.itemsize < x.dtype.itemsize:
        x = b.Clip(x, low, high)
    return b.cast(x, dtype)
