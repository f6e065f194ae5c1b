"""Matrix products and attention."""

from __future__ import annotations

import math

from mil2onnx.lower.arguments import require_positive, require_rank, require_shape
from mil2onnx.lower.registry import op
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import BOOL, F32
from onnxgen.ir.graph import Value
from onnxgen.recipes.einsum import einsum as contract


def _multipliable(b: Builder, result: Value, *operands: Value) -> list[Value]:
    """The operands in the type of `result`; in fp32 where that would cut off their fractions."""
    is_mixed = not result.is_float and any(operand.is_float for operand in operands)
    return [b.cast(operand, F32 if is_mixed else result.dtype) for operand in operands]


@op("linear")
def linear(b: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
    require_rank(weight, 2, exact=True)
    rows, matrix = _multipliable(b, x, x, weight)
    y = b.MatMul(rows, b.swap_last_axes(matrix))
    if bias is not None:
        require_shape("bias", bias, weight.dims[:1])
        y = b.Add(y, b.cast(bias, y.dtype))
    return b.cast(y, x.dtype)


@op("matmul")
def matmul(
    b: Builder, x: Value, y: Value, transpose_x: bool = False, transpose_y: bool = False
) -> Value:
    # From ios17 a constant may have another type than the operand that it multiplies.
    result = y if x.is_constant and not y.is_constant else x
    x, y = _multipliable(b, result, x, y)
    product = b.MatMul(
        b.swap_last_axes(x) if transpose_x else x, b.swap_last_axes(y) if transpose_y else y
    )
    return b.cast(product, result.dtype)


@op("einsum")
def einsum(b: Builder, values: list[Value], equation: str) -> Value:
    return contract(b, equation, values)


@op("scaled_dot_product_attention", since=18)
def scaled_dot_product_attention(
    b: Builder, query: Value, key: Value, value: Value, attn_mask: Value | None = None
) -> Value:
    require_rank(query, 2)
    width = query.dims[-1]
    require_positive(head_size=width)
    if isinstance(width, int):
        scale = b.scalar(1 / math.sqrt(width), like=query)
    else:
        scale = b.cast(b.Reciprocal(b.Sqrt(b.size(width, F32))), query.dtype)
    # Scaling first keeps fp16 scores in range.
    scores = b.MatMul(b.Mul(query, scale), b.swap_last_axes(key))
    if attn_mask is not None:
        if attn_mask.dtype == BOOL:
            attn_mask = b.Where(attn_mask, b.scalar(0, like=query), -math.inf)
        scores = b.refine(b.Add(scores, b.cast(attn_mask, query.dtype)), scores.dims)
    return b.MatMul(b.Softmax(scores, axis=scores.rank - 1), value)
