"""Operators on quantised tensors, other than products. They round where TVM rounds."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32, I8, I32
from onnxgen.ir.graph import Value
from onnxgen.recipes.arithmetic import floor_divide
from onnxgen.recipes.quantization import Quantization, saturate
from relay2onnx.attribute_records import AvgPoolAttrs
from relay2onnx.lower.pooling import avg_pool
from relay2onnx.lower.qnn.fixed_point import scaled_by_ratio
from relay2onnx.lower.qnn.quantize import read_quantization, rescale
from relay2onnx.lower.registry import op

Quantized = tuple[Value, Quantization]
Combine = Callable[[Builder, Quantized, Quantized, Quantization], Value]


def _add(b: Builder, lhs: Quantized, rhs: Quantized, target: Quantization) -> Value:
    return b.Sub(b.Add(rescale(b, *lhs, target), rescale(b, *rhs, target)), target.zero)


def _subtract(b: Builder, lhs: Quantized, rhs: Quantized, target: Quantization) -> Value:
    return b.Add(b.Sub(rescale(b, *lhs, target), rescale(b, *rhs, target)), target.zero)


def _multiply(b: Builder, lhs: Quantized, rhs: Quantized, target: Quantization) -> Value:
    (x, first), (y, second) = lhs, rhs
    with b.exact_types():
        source = Quantization(b.Mul(first.scale, second.scale), b.constant(0, I32))
    return rescale(b, b.Mul(first.centered(b, x), second.centered(b, y)), source, target)


def _register_binary(name: str, combine: Combine) -> None:
    @op(name)
    def binary(
        b: Builder,
        lhs: Value,
        rhs: Value,
        lhs_scale: Value,
        lhs_zero_point: Value,
        rhs_scale: Value,
        rhs_zero_point: Value,
        output_scale: Value,
        output_zero_point: Value,
        *,
        lhs_axis: int = -1,
        rhs_axis: int = -1,
    ) -> Value:
        first = read_quantization(b, lhs, lhs_scale, lhs_zero_point, lhs_axis)
        second = read_quantization(b, rhs, rhs_scale, rhs_zero_point, rhs_axis)
        target = read_quantization(b, lhs, output_scale, output_zero_point)
        return saturate(b, combine(b, (lhs, first), (rhs, second), target), lhs.dtype)


def _register_unary(name: str, function: Callable[[Builder, Value], Value]) -> None:
    @op(name)
    def unary(
        b: Builder,
        data: Value,
        scale: Value,
        zero_point: Value,
        output_scale: Value,
        output_zero_point: Value,
    ) -> Value:
        target = read_quantization(b, data, output_scale, output_zero_point)
        x = read_quantization(b, data, scale, zero_point).dequantize(b, data)
        with b.exact_types():
            y = function(b, x)
        return target.quantize(b, y, data.dtype, ties_away=True)


_BINARY: dict[str, Combine] = {"add": _add, "subtract": _subtract, "mul": _multiply}
_UNARY: dict[str, Callable[[Builder, Value], Value]] = {
    "abs": lambda b, x: b.Abs(x),
    "erf": lambda b, x: b.Erf(x),
    "exp": lambda b, x: b.Exp(x),
    "hardswish": lambda b, x: b.Div(b.Mul(x, b.Clip(b.Add(x, 3), 0, 6)), 6),
    "log": lambda b, x: b.Log(x),
    "rsqrt": lambda b, x: b.Reciprocal(b.Sqrt(x)),
    "sigmoid": lambda b, x: b.Reciprocal(b.Add(b.Exp(b.Neg(x)), 1)),
    "sqrt": lambda b, x: b.Sqrt(x),
    "tanh": lambda b, x: b.Tanh(x),
}
for _name, _combine in _BINARY.items():
    _register_binary(f"qnn.{_name}", _combine)
for _name, _function in _UNARY.items():
    _register_unary(f"qnn.{_name}", _function)


@op("qnn.concatenate")
def concatenate(
    b: Builder,
    data: list[Value],
    input_scales: list[Value],
    input_zero_points: list[Value],
    output_scale: Value,
    output_zero_point: Value,
    *,
    axis: int = 0,
) -> Value:
    if not len(data) == len(input_scales) == len(input_zero_points):
        raise SourceError(f"{len(data)} tensors need as many scales and zero points")
    parts = []
    for x, scale, zero in zip(data, input_scales, input_zero_points, strict=True):
        source = read_quantization(b, x, scale, zero)
        target = read_quantization(b, x, output_scale, output_zero_point)
        parts.append(x if source == target else saturate(b, rescale(b, x, source, target), x.dtype))
    return b.concat(parts, axis)


@op("qnn.leaky_relu")
def leaky_relu(
    b: Builder,
    data: Value,
    input_scale: Value,
    input_zero_point: Value,
    output_scale: Value,
    output_zero_point: Value,
    *,
    alpha: float = 0.25,
) -> Value:
    source = read_quantization(b, data, input_scale, input_zero_point)
    target = read_quantization(b, data, output_scale, output_zero_point)
    x = rescale(b, data, source, target)
    sloped = b.Add(scaled_by_ratio(b, x, alpha), scaled_by_ratio(b, target.zero, 1 - alpha))
    return saturate(b, b.Where(b.Less(b.cast(data, I32), source.zero), sloped, x), data.dtype)


@op("qnn.avg_pool2d")
def average_pool(
    b: Builder,
    data: Value,
    input_scale: Value,
    input_zero_point: Value,
    output_scale: Value,
    output_zero_point: Value,
    attrs: AvgPoolAttrs,
) -> Value:
    source = read_quantization(b, data, input_scale, input_zero_point)
    target = read_quantization(b, data, output_scale, output_zero_point)
    pooled = avg_pool(b, rescale(b, data, source, target), attrs)
    return saturate(b, pooled, data.dtype)


@op("qnn.softmax")
def softmax(
    b: Builder,
    data: Value,
    scale: float,
    zero_point: Value,
    output_scale: Value,
    output_zero_point: Value,
    *,
    axis: int = -1,
) -> Value:
    """Softmax as TVM approximates it by shifts (after I-ViT), with probabilities in 128ths."""
    if not 2**-30 < scale <= 2:
        raise SourceError(f"the scale must be positive and at most 2, but is {scale}")

    def shifted(x: Value, bits: int) -> Value:
        return floor_divide(b, x, b.scalar(2**bits, x))

    one = int(np.float32(1) / np.float32(scale) + 0.5)
    x = b.cast(data, I32)
    x = b.Sub(x, b.reduce("ReduceMax", x, [axis]))
    exponent = b.Sub(b.Add(x, shifted(x, 1)), shifted(x, 4))
    whole = b.Clip(b.Div(exponent, -one), 0, 20)
    fraction = b.Add(shifted(b.Add(exponent, b.Mul(whole, one)), 1), one)
    powers = b.constant(2 ** np.arange(21), I32)
    exps = b.Mul(fraction, b.Gather(powers, b.Sub(b.reduce("ReduceMax", whole, [axis]), whole)))
    shares = shifted(b.Mul(b.Div(2**30, b.reduce("ReduceSum", exps, [axis])), exps), 23)
    source = Quantization(b.constant(1 / 128, F32), b.constant(0, I32))
    target = read_quantization(b, data, output_scale, output_zero_point)
    return saturate(b, rescale(b, shares, source, target), I8)
