"""Quantization of activations, and the quantized convolution."""

from __future__ import annotations

from typing import Literal

import numpy as np

from irsource.arrays import Array
from mil2onnx.reference.arguments import along
from mil2onnx.reference.convolution import conv
from mil2onnx.reference.registry import op
from mil2onnx.reference.windows import PadType


@op("quantize", since=17)
def quantize(
    input_: Array,
    scale: Array,
    output_dtype: Literal["int8", "uint8"],
    zero_point: Array | None = None,
    axis: int | None = None,
) -> Array:
    codes = np.round(input_ / along(scale, axis or 0, input_.ndim))
    if zero_point is not None:
        codes = codes + along(zero_point, axis or 0, input_.ndim)
    limits = np.iinfo(output_dtype)
    return np.asarray(np.clip(codes, limits.min, limits.max)).astype(output_dtype)


@op("dequantize", since=17)
def dequantize(
    input_: Array, scale: Array, zero_point: Array | None = None, axis: int | None = None
) -> Array:
    codes = input_.astype(np.float32)
    if zero_point is not None:
        codes -= along(zero_point, axis or 0, codes.ndim)
    return codes * along(scale, axis or 0, codes.ndim)


@op("conv_quantized")
def conv_quantized(
    x: Array,
    weight: Array,
    quantization_type: Literal["linear"],
    quant_scale: Array,
    quant_bias: Array,
    nbits: int = 8,
    bias: Array | None = None,
    strides: list[int] | None = None,
    pad_type: PadType = "valid",
    pad: list[int] | None = None,
    dilations: list[int] | None = None,
    groups: int = 1,
) -> Array:
    """A convolution whose weight is quantized linearly.

    The definition also names a `lut` type, but gives it no table.
    """
    real = weight * along(quant_scale, 0, weight.ndim) + along(quant_bias, 0, weight.ndim)
    return conv(x, real, bias, strides, pad_type, pad, dilations, groups)
