"""Matrix products."""

from __future__ import annotations

from onnxgen.building.builder import Builder
from onnxgen.ir.graph import Value
from relay2onnx.lower.arguments import check_units, oriented
from relay2onnx.lower.layouts import to_plain
from relay2onnx.lower.products import Factor, multiply
from relay2onnx.lower.registry import element_type, op


@op("nn.matmul")
def matmul(
    b: Builder,
    tensor_a: Value,
    tensor_b: Value,
    *,
    units: int | None = None,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Value:
    x, y = oriented(b, tensor_a, transpose_a), oriented(b, tensor_b, transpose_b)
    return check_units(multiply(b, Factor(x), Factor(y), element_type(out_dtype, x.dtype)), units)


@op("nn.batch_matmul")
def batch_matmul(
    b: Builder,
    tensor_a: Value,
    tensor_b: Value,
    *,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Value:
    return matmul(
        b, tensor_a, tensor_b, out_dtype=out_dtype, transpose_a=transpose_a, transpose_b=transpose_b
    )


@op("nn.dense")
def dense(
    b: Builder, data: Value, weight: Value, *, units: int | None = None, out_dtype: str = ""
) -> Value:
    return matmul(b, data, weight, units=units, out_dtype=out_dtype, transpose_b=True)


@op("nn.contrib_dense_pack")
def dense_pack(
    b: Builder,
    data: Value,
    weight: Value,
    *,
    units: int | None = None,
    out_dtype: str = "",
    weight_layout: str = "NC",
) -> Value:
    if weight_layout == "NC" and weight.rank == 3:  # Releases before 0.8 did not name the layout.
        weight_layout = f"NC{weight.shape[2]}n"
    plain = to_plain(b, weight, weight_layout.replace("K", "C").replace("k", "c"), "NC")
    return dense(b, data, plain, units=units, out_dtype=out_dtype)
