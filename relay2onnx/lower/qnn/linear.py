"""Quantised convolutions and matrix products: sums of `(x - zx) * (w - zw)`. Scales are unused."""

from __future__ import annotations

from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import I32
from onnxgen.ir.graph import Value
from relay2onnx.attribute_records import ConvAttrs, ConvTransposeAttrs
from relay2onnx.lower.arguments import check_units, oriented
from relay2onnx.lower.convolution import Convolution
from relay2onnx.lower.layouts import Image, to_plain
from relay2onnx.lower.products import Factor, multiply
from relay2onnx.lower.registry import element_type, op


@op("qnn.conv2d")
def conv(
    b: Builder,
    data: Value,
    weight: Value,
    input_zero_point: Value,
    kernel_zero_point: Value,
    input_scale: Value,
    kernel_scale: Value,
    attrs: ConvAttrs,
) -> Value:
    shape = Convolution(Image.of(attrs.data_layout, 2), attrs)
    zeros = input_zero_point, kernel_zero_point
    return shape.forward(b, data, weight, element_type(attrs.out_dtype, I32), zeros)


@op("qnn.conv2d_transpose")
def conv_transpose(
    b: Builder,
    data: Value,
    weight: Value,
    input_zero_point: Value,
    kernel_zero_point: Value,
    input_scale: Value,
    kernel_scale: Value,
    attrs: ConvTransposeAttrs,
) -> Value:
    shape = Convolution(Image.of(attrs.data_layout, 2), attrs)
    zeros = input_zero_point, kernel_zero_point
    dtype = element_type(attrs.out_dtype, I32)
    return shape.transposed(b, data, weight, attrs.output_padding, dtype, zeros)


@op("qnn.dense", "qnn.contrib_dense_pack")
def dense(
    b: Builder,
    data: Value,
    weight: Value,
    input_zero_point: Value,
    kernel_zero_point: Value,
    input_scale: Value,
    kernel_scale: Value,
    *,
    units: int | None = None,
    out_dtype: str = "",
    weight_layout: str = "NC",
) -> Value:
    columns = b.swap_last_axes(to_plain(b, weight, weight_layout, "NC"))
    x, y = Factor.of(b, data, input_zero_point), Factor.of(b, columns, kernel_zero_point, 1)
    return check_units(multiply(b, x, y, element_type(out_dtype, I32)), units)


@op("qnn.batch_matmul")
def batch_matmul(
    b: Builder,
    x: Value,
    y: Value,
    x_zero_point: Value,
    y_zero_point: Value,
    x_scale: Value,
    y_scale: Value,
    *,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Value:
    """Multiply two batches of quantised matrices.

    Unlike `nn.batch_matmul`, TVM only ever builds this with `y` transposed.
    """
    left = Factor.of(b, oriented(b, x, transpose_a), x_zero_point)
    right = Factor.of(b, oriented(b, y, transpose_b), y_zero_point)
    return multiply(b, left, right, element_type(out_dtype, I32))
