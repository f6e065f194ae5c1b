"""Quantized activations, and the convolution whose weight is quantized in place."""

from __future__ import annotations

from typing import Literal

from irsource.arrays import DType
from irsource.errors import SourceError
from mil2onnx.lower.convolution import conv
from mil2onnx.lower.registry import op
from mil2onnx.lower.windows import PadType
from mil2onnx.program import DTYPES
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32
from onnxgen.ir.graph import Value
from onnxgen.recipes.broadcasting import per_tensor_or_channel
from onnxgen.recipes.quantization import Quantization, is_zero


def _quantization(
    b: Builder, x: Value, scale: Value, zero_point: Value | None, axis: int | None, dtype: DType
) -> Quantization:
    """The scale and zero point of an operator, both in `dtype`."""
    zero = zero_point if zero_point and not is_zero(b, zero_point) else b.constant(0, dtype)
    if axis is None and (scale.size != 1 or zero.size != 1):
        raise SourceError("a scale or zero point is a vector, so `axis` is needed")
    return Quantization(*(per_tensor_or_channel(b, p, x, axis or 0, dtype) for p in (scale, zero)))


@op("quantize", since=17)
def quantize(
    b: Builder,
    input_: Value,
    scale: Value,
    output_dtype: Literal["int8", "uint8"],
    zero_point: Value | None = None,
    axis: int | None = None,
) -> Value:
    how = _quantization(b, input_, scale, zero_point, axis, F32)
    return how.quantize(b, input_, DTYPES[output_dtype])


@op("dequantize", since=17)
def dequantize(
    b: Builder,
    input_: Value,
    scale: Value,
    zero_point: Value | None = None,
    axis: int | None = None,
) -> Value:
    return _quantization(b, input_, scale, zero_point, axis, scale.dtype).dequantize(b, input_)


@op("conv_quantized")
def conv_quantized(
    b: Builder,
    x: Value,
    weight: Value,
    quantization_type: Literal["linear", "lut"],
    quant_scale: Value,
    quant_bias: Value,
    nbits: int = 8,
    bias: Value | None = None,
    strides: list[int] | None = None,
    pad_type: PadType = "valid",
    pad: list[int] | None = None,
    dilations: list[int] | None = None,
    groups: int = 1,
) -> Value:
    """A convolution whose weight is dequantized first.

    `weight` has one code in each byte, so `nbits` changes nothing.
    """
    if quantization_type == "lut":
        raise SourceError(
            "the mode `lut` has no defined meaning, as the operator takes no table",
            hint="convert the original again, and compress it with coremltools.optimize",
        )
    scale, offset = (per_tensor_or_channel(b, p, weight, 0, F32) for p in (quant_scale, quant_bias))
    with b.exact_types():
        weight = b.cast(b.Add(b.Mul(b.cast(weight, F32), scale), offset), x.dtype)
    return conv(
        b, x, weight, bias and b.cast(bias, x.dtype), strides, pad_type, pad, dilations, groups
    )
