"""Quantised operators, in the integer arithmetic that TVM lowers them to."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import numpy as np

from irsource.arrays import Array, DType
from relay2onnx.attribute_records import AvgPoolAttrs, ConvAttrs, ConvTransposeAttrs
from relay2onnx.reference.common import along, carrier, relayout, round_half_away
from relay2onnx.reference.convolution import centred, convolution
from relay2onnx.reference.elementwise import REAL_FUNCTIONS
from relay2onnx.reference.linear import dense, matmul
from relay2onnx.reference.pooling import fixed_pool
from relay2onnx.reference.registry import op


def _saturated(x: Array, dtype: DType) -> Array:
    """Clamp to the range of an integer type. NaN becomes the largest value, as in TVM."""
    limits = np.iinfo(dtype)
    return np.asarray(np.fmax(np.fmin(x.astype(np.float64), limits.max), limits.min), dtype)


def _multiplied(x: Array, multiplier: Array, shift: Array, halves_away: bool = False) -> Array:
    """Compute `x * multiplier * 2 ** (shift - 31)`, rounding halves upward or away from zero."""
    shift = shift.astype(np.int64)
    product = (x.astype(np.int64) << np.maximum(shift, 0)) * multiplier.astype(np.int64)
    dropped = np.minimum(31 + np.maximum(-shift, 0), 63)
    half = (1 << (dropped - 1)) - (halves_away & (product < 0))
    return np.asarray((product + half) >> dropped, np.int32)


def _scaled(x: Array, factor: Array, halves_away: bool = False) -> Array:
    fraction, exponent = np.frexp(factor.astype(np.float64))
    return _multiplied(x, round_half_away(fraction * 2**31), np.asarray(exponent), halves_away)


@op("fixed_point_multiply")
def fixed_point_multiply(x: Array, *, multiplier: int, shift: int) -> Array:
    return _multiplied(x, np.array(multiplier), np.array(shift)).astype(x.dtype)


@op("fixed_point_multiply_per_axis")
def fixed_point_multiply_per_axis(
    x: Array,
    multiplier: Array,
    left_shift: Array,
    right_shift: Array,
    *,
    axes: list[int],
    is_lshift_required: bool = False,
    is_rshift_required: bool = False,
) -> Array:
    chosen = {axis % x.ndim for axis in axes}
    shape = [size if axis in chosen else 1 for axis, size in enumerate(x.shape)]
    grown = x.astype(np.int64) << left_shift.reshape(shape) if is_lshift_required else x
    return _multiplied(grown, multiplier.reshape(shape), -right_shift.reshape(shape))


@op("qnn.quantize")
def quantize(x: Array, scale: Array, zero: Array, *, out_dtype: str, axis: int = -1) -> Array:
    levels = round_half_away(x / along(scale, axis, x.ndim))
    return _saturated(levels + along(zero, axis, x.ndim), carrier(out_dtype))


@op("qnn.dequantize")
def dequantize(
    x: Array, scale: Array, zero: Array, *, out_dtype: str = "", axis: int = -1
) -> Array:
    levels = x.astype(np.int32) - along(zero, axis, x.ndim)
    return np.asarray(levels.astype(np.float32) * along(scale, axis, x.ndim), carrier(out_dtype))


@op("qnn.requantize")
def requantize(
    x: Array,
    scale: Array,
    zero: Array,
    out_scale: Array,
    out_zero: Array,
    *,
    axis: int = -1,
    rounding: Literal["None", "UPWARD", "TONEAREST"] = "None",
    compute_dtype: Literal["None", "int64", "float32", "float64"] = "None",
    out_dtype: str = "",
) -> Array:
    levels = x.astype(np.int32) - along(zero, axis, x.ndim)
    factor = np.divide(along(scale, axis, x.ndim), along(out_scale, axis, x.ndim), dtype=np.float64)
    offset, halves_away = along(out_zero, axis, x.ndim), rounding == "TONEAREST"
    if compute_dtype.startswith("float"):
        real = levels.astype(compute_dtype) * factor.astype(compute_dtype)
        real = real + offset.astype(compute_dtype)
        result = round_half_away(real) if halves_away else np.floor(real + 0.5)
    else:
        result = _scaled(levels, factor, halves_away) + offset
    return _saturated(result, carrier(out_dtype, x.dtype))


@op("qnn.conv2d")
def quantised_conv(
    x: Array,
    weight: Array,
    zero: Array,
    weight_zero: Array,
    scale: Array,
    weight_scale: Array,
    attrs: ConvAttrs,
) -> Array:
    return convolution(x, weight, 2, attrs, zero, weight_zero)


@op("qnn.conv2d_transpose")
def quantised_conv_transpose(
    x: Array,
    weight: Array,
    zero: Array,
    weight_zero: Array,
    scale: Array,
    weight_scale: Array,
    attrs: ConvTransposeAttrs,
) -> Array:
    return convolution(x, weight, 2, attrs, zero, weight_zero)


@op("qnn.dense", "qnn.contrib_dense_pack")
def quantised_dense(
    x: Array,
    weight: Array,
    zero: Array,
    weight_zero: Array,
    scale: Array,
    weight_scale: Array,
    *,
    units: int | None = None,
    out_dtype: str = "",
    weight_layout: str = "NC",
) -> Array:
    rows = centred(relayout(weight, weight_layout, "NC"), weight_zero)
    return dense(centred(x, zero, x.ndim - 1), rows, out_dtype=out_dtype or "int32")


@op("qnn.batch_matmul")
def quantised_batch_matmul(
    a: Array,
    b: Array,
    a_zero: Array,
    b_zero: Array,
    a_scale: Array,
    b_scale: Array,
    *,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Array:
    return matmul(
        centred(a, a_zero),
        centred(b, b_zero),
        out_dtype=out_dtype or "int32",
        transpose_a=transpose_a,
        transpose_b=transpose_b,
    )


def _register_binary(name: str) -> None:
    @op(f"qnn.{name}")
    def binary(
        a: Array,
        b: Array,
        a_scale: Array,
        a_zero: Array,
        b_scale: Array,
        b_zero: Array,
        scale: Array,
        zero: Array,
        *,
        lhs_axis: int = -1,
        rhs_axis: int = -1,
    ) -> Array:
        if name == "mul":
            left = a.astype(np.int32) - along(a_zero, lhs_axis, a.ndim)
            right = b.astype(np.int32) - along(b_zero, rhs_axis, b.ndim)
            both = along(a_scale, lhs_axis, a.ndim) * along(b_scale, rhs_axis, b.ndim)
            return _saturated(
                _scaled(left * right, both / scale.astype(np.float64)) + zero, a.dtype
            )
        left = requantize(a, a_scale, a_zero, scale, zero, axis=lhs_axis, out_dtype="int32")
        right = requantize(b, b_scale, b_zero, scale, zero, axis=rhs_axis, out_dtype="int32")
        return _saturated(left + right - zero if name == "add" else left - right + zero, a.dtype)


def _register_unary(name: str, function: Callable[[Array], Array]) -> None:
    @op(f"qnn.{name}")
    def unary(x: Array, scale: Array, zero: Array, out_scale: Array, out_zero: Array) -> Array:
        real = function(dequantize(x, scale, zero))
        return quantize(real, out_scale, out_zero, out_dtype=x.dtype.name)


def _register() -> None:
    for name in ("add", "subtract", "mul"):
        _register_binary(name)
    for name in ("abs", "erf", "exp", "log", "rsqrt", "sigmoid", "sqrt", "tanh"):
        _register_unary(name, REAL_FUNCTIONS[name])
    _register_unary("hardswish", lambda x: x * np.clip(x + 3, 0, 6) / 6)


_register()


@op("qnn.concatenate")
def concatenate(
    parts: list[Array],
    scales: list[Array],
    zeros: list[Array],
    scale: Array,
    zero: Array,
    *,
    axis: int = 0,
) -> Array:
    operands = zip(parts, scales, zeros, strict=True)
    dtype = parts[0].dtype.name
    return np.concatenate(
        [requantize(*one, scale, zero, out_dtype=dtype) for one in operands], axis
    )


@op("qnn.leaky_relu")
def leaky_relu(
    x: Array, scale: Array, zero: Array, out_scale: Array, out_zero: Array, *, alpha: float = 0.25
) -> Array:
    kept = requantize(x, scale, zero, out_scale, out_zero, out_dtype="int32")
    leaked = _scaled(kept, np.array(alpha)) + _scaled(out_zero, np.array(1 - alpha))
    return _saturated(np.where(x < zero, leaked, kept), x.dtype)


@op("qnn.avg_pool2d")
def avg_pool2d(
    x: Array, scale: Array, zero: Array, out_scale: Array, out_zero: Array, attrs: AvgPoolAttrs
) -> Array:
    pooled = fixed_pool(
        requantize(x, scale, zero, out_scale, out_zero, out_dtype="int32"), 2, attrs
    )
    return _saturated(pooled, x.dtype)


@op("qnn.softmax")
def softmax(
    x: Array, scale: Array, zero: Array, out_scale: Array, out_zero: Array, *, axis: int = -1
) -> Array:
    """Softmax by algorithm 1 of I-ViT, in 128ths. Its int32 arithmetic wraps as TVM's does."""
    unit = round_half_away(np.float32(1) / scale).astype(np.int32)
    below = x.astype(np.int32) - x.max(axis, keepdims=True)
    base_two = below + (below >> 1) - (below >> 4)  # Times log2(e).
    halvings = np.clip(-base_two // unit, 0, 20)
    mantissas = ((base_two + halvings * unit) >> 1) + unit
    powers = mantissas << (halvings.max(axis, keepdims=True) - halvings)
    total = powers.sum(axis, keepdims=True, dtype=np.int32)
    reciprocal = np.sign(total) * (2**30 // np.abs(total))
    shares = (reciprocal * powers) >> 23
    return requantize(shares, np.array(2.0**-7), np.array(0), out_scale, out_zero, out_dtype="int8")


# Any other code makes the simulated operators pass their input through.
_SIMULATED_TYPES = {1: "int8", 2: "uint8", 3: "int32"}


@op("qnn.simulated_quantize")
def simulated_quantize(
    x: Array, code: Array, scale: Array, zero: Array, *, axis: int = -1
) -> Array:
    dtype = _SIMULATED_TYPES.get(code.item())
    if dtype is None:
        return x
    return quantize(x, scale, zero, out_dtype=dtype, axis=axis).astype(x.dtype)


@op("qnn.simulated_dequantize")
def simulated_dequantize(
    x: Array, code: Array, scale: Array, zero: Array, *, out_dtype: str = "", axis: int = -1
) -> Array:
    if code.item() not in _SIMULATED_TYPES:
        return x
    levels = x - along(zero, axis, x.ndim).astype(x.dtype)
    return np.asarray(levels * along(scale, axis, x.ndim), x.dtype)
