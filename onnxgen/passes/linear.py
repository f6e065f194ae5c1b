"""Makes each linear layer one Gemm on [tokens, channels].

Gemm takes the bias and reads a transposed weight in place. At rank 2 ONNX Runtime also does not
fuse Add and LayerNormalization into SkipLayerNormalization, which is slower on the CPU.
"""

from __future__ import annotations

from onnxgen.analysis.algebra import is_filled_with
from onnxgen.analysis.view_tracing import (
    disjoint_slices,
    is_free_after,
    plain_slice_of,
    trace,
    traces,
)
from onnxgen.analysis.views import View
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import product
from onnxgen.ir.dtypes import F16, F32
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.convolution import batch_norm_terms, is_pointwise
from onnxgen.passes.layout import apply_view
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.evaluation import small_contents
from onnxgen.semantics.operators import REPEATS, VIEWS

MOST_PARTS = 3
LARGEST_STACK_READ = 1 << 26


def _is_transposed(matrix: Value) -> bool:
    return any(
        not found.view.is_reshape and found.view.transposed((1, 0)).is_reshape
        for found in traces(matrix)
    )


def gemm(b: Builder, rows: Value, weight: Value, bias: Value | None, transposed: bool) -> Value:
    return b.Gemm(rows, weight, bias, transB=transposed or None)


def plain_gemm(value: Value) -> Node | None:
    """The Gemm that makes `value`, if it has no scales and its bias, if any, is a vector."""
    node = value.made_by("Gemm")
    if node is None or set(node.attrs) - {"transB"}:
        return None
    return node if not node.optional(2) or node[2].dims == value.dims[1:] else None


def _one_matrix(b: Builder, stack: Value) -> Value | None:
    """The matrix, if every batch entry of `stack` is the same. TVM stores such broadcasts."""
    found = trace(stack, (*VIEWS, *REPEATS))
    copies, matrix = View(found.view.axes[:-2]), View(found.view.axes[-2:])
    if all(f.repeated for f in copies.factors) and not any(f.repeated for f in matrix.factors):
        return apply_view(b, found.base, matrix)
    array = small_contents(stack, LARGEST_STACK_READ)
    if array is None or not array.size or not (array == array[(0,) * (array.ndim - 2)]).all():
        return None
    flat = b.reshape(stack, [-1, *stack.dims[-2:]])
    return b.squeeze(b.slice(flat, 0, 0, 1), [0])


@rule("MatMul")
def broadcast_batch_implicitly(b: Builder, node: Node) -> Value | None:
    """Multiply by one matrix instead of a stack of its copies."""
    x, stack = node.operands
    if not 3 <= stack.rank <= x.rank or x.dims[:-2] != node.output.dims[:-2]:
        return None
    if product(stack.dims[:-2]) == 1:
        return None
    matrix = _one_matrix(b, stack)
    return matrix and b.MatMul(x, matrix)


@rule("MatMul")
def multiply_at_rank_two(b: Builder, node: Node) -> Value | None:
    """Turn a MatMul by one matrix into a Gemm between reshapes."""
    x, weight = node.operands
    if not x.is_float or x.rank < 2 or weight.rank < 2 or product(weight.dims[:-2]) != 1:
        return None
    if x.is_constant or not weight.is_static or 0 in (x.size, weight.size):
        return None
    weight = b.reshape(weight, weight.dims[-2:])
    transposed = _is_transposed(weight)
    rows = b.reshape(x, [product(x.dims[:-1]), x.dims[-1]])
    result = gemm(b, rows, b.swap_last_axes(weight) if transposed else weight, None, transposed)
    return b.reshape(result, node.output.dims)


@rule("Conv")
def pointwise_convolution_on_tokens(b: Builder, node: Node) -> Value | None:
    """Turn a 1x1 Conv into a Gemm, if its input was just transposed from channels-last."""
    x, weight = node[0], node[1]
    channels_last = (0, *range(2, x.rank), 1)
    if not is_pointwise(node) or not weight.is_static or x.dims[1] == 1:
        return None
    if product(x.dims[2:]) == 1 or not is_free_after(x, channels_last):
        return None
    return convolution_as_product(b, node)


def convolution_as_product(b: Builder, node: Node) -> Value:
    """A 1x1 convolution as a Gemm between two transposes."""
    x, weight = b.move_axis(node[0], 1, -1), node[1]
    rows = b.reshape(x, [product(x.dims[:-1]), x.dims[-1]])
    result = gemm(b, rows, b.reshape(weight, weight.dims[:2]), node.optional(2), True)
    return b.move_axis(b.reshape(result, [*x.dims[:-1], weight.dims[0]]), -1, 1)


def _row_vector(b: Builder, value: Value, like: Value) -> Value | None:
    """`value` as a vector [N], if it is the same for every row of `like` [M, N]."""
    if product(value.dims[:-1]) != 1:
        return None
    return b.expand(b.reshape(value, [value.size]), like.dims[1:])


@rule("Add", "Mul")
def absorb_into_gemm(b: Builder, node: Node) -> Value | None:
    """Fold a bias or a per-column scale into the Gemm before it."""
    for side in 0, 1:
        result, other = node[side], node[1 - side]
        layer = plain_gemm(result)
        if layer is None or not result.has_one_user or result.dims != node.output.dims:
            continue
        weight, bias, transposed = layer[1], layer.optional(2), bool(layer.attrs.get("transB"))
        is_first_bias = node.op == "Add" and bias is None and (other.is_constant or other.rank < 2)
        # Combining parameters in fp16 would round them again.
        all_constant = all(value.is_constant for value in (other, *layer.operands[1:]))
        if not is_first_bias and (result.dtype == F16 or not all_constant):
            continue
        if (vector := _row_vector(b, other, result)) is None:
            continue
        if node.op == "Add":
            bias = b.Add(bias, vector) if bias else vector
        elif weight.has_one_user:
            weight = b.Mul(weight, b.unsqueeze(vector, [1]) if transposed else vector)
            bias = bias and b.Mul(bias, vector)
        else:
            continue
        with b.at(layer.site):
            return gemm(b, layer[0], weight, bias, transposed)
    return None


@rule("BatchNormalization")
def split_norm_after_gemm(b: Builder, node: Node) -> Value | None:
    """Decompose a batch norm into a scale and an offset, which fold into the Gemm before it."""
    layer = plain_gemm(node[0])
    if layer is None or node[0].dtype != F32 or len(node.outputs) > 1:
        return None
    if not (node[0].has_one_user and layer[1].has_one_user):
        return None
    if not all(value.is_constant for value in (*layer.operands[1:], *node.operands[1:])):
        return None
    scale, offset = batch_norm_terms(b, node)
    return b.Add(b.Mul(node[0], scale), offset)


@rule("Gemm")
def drop_zero_bias(b: Builder, node: Node) -> Value | None:
    return b.Gemm(node[0], node[1], **node.attrs) if is_filled_with(node.optional(2), 0) else None


@rule("Slice")
def split_packed_projection(b: Builder, node: Node) -> Value | None:
    """Slice the weights of a packed QKV layer, which saves slicing its output at run time."""
    piece, layer = plain_slice_of(node.output), plain_gemm(node[0])
    if piece is None or layer is None or not layer[1].is_constant:
        return None
    # For a single row the slices are cheap, and one large Gemm is faster.
    if not disjoint_slices(node[0], 1, MOST_PARTS) or node[0].dims[0] == 1:
        return None
    transposed, bias = bool(layer.attrs.get("transB")), layer.optional(2)
    weight = b.slice(layer[1], 0 if transposed else 1, piece.start, piece.stop)
    with b.at(layer.site):
        return gemm(
            b, layer[0], weight, bias and b.slice(bias, 0, piece.start, piece.stop), transposed
        )


@rule("Slice")
def slice_rows_before_gemm(b: Builder, node: Node) -> Value | None:
    """Do not compute rows that nothing uses, such as the logits of all tokens but the last."""
    piece, layer = plain_slice_of(node.output), plain_gemm(node[0])
    if piece is None or layer is None or piece.axis != 0 or not node[0].has_one_user:
        return None
    with b.at(layer.site):
        rows = b.slice(layer[0], 0, piece.start, piece.stop)
        return b.Gemm(rows, *layer.inputs[1:], **layer.attrs)


RULES = [
    broadcast_batch_implicitly,
    multiply_at_rank_two,
    pointwise_convolution_on_tokens,
    absorb_into_gemm,
    split_norm_after_gemm,
    drop_zero_bias,
    split_packed_projection,
    slice_rows_before_gemm,
]
