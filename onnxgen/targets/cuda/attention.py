"""The attention kernels of the CUDA provider."""

from __future__ import annotations

import math

from onnxgen.analysis.view_tracing import trace
from onnxgen.building.builder import Builder
from onnxgen.ir.graph import CONTRIB, Node, Value
from onnxgen.passes.attention.fuse import ATTENTION, attention
from onnxgen.passes.linear import plain_gemm
from onnxgen.passes.rotary import SWAP_HEADS_AND_SEQUENCE
from onnxgen.passes.weights.matrices import code_bits
from onnxgen.rewriting.rules import Outcome, rule
from onnxgen.targets.attention import (
    contrib_attrs,
    expand_bias,
    multi_head_attention,
    on_joined_heads,
)

# With a mask, MultiHeadAttention takes its memory-efficient kernel if the number of queries is a
# multiple of this. That kernel then fails unless the number of keys is aligned too.
MASK_ALIGNMENT = 8


@rule(ATTENTION)
def packed_attention(b: Builder, node: Node) -> Value | None:
    """Self-attention together with its three projections, as one product and one kernel."""
    batch, heads, length, width = node[0].dims
    layers = []
    for operand in node.operands[:3]:
        found = trace(operand)
        layer = plain_gemm(found.base)
        if layer is None or not found.is_exclusive or operand.dims != node[0].dims:
            return None
        if not found.view.transposed(SWAP_HEADS_AND_SEQUENCE).is_reshape:
            return None
        if found.base.dims[1] != heads * width or not all(
            v.is_constant for v in layer.operands[1:]
        ):
            return None
        if code_bits(layer[1]) in (4, 8):  # This kernel would need the weight expanded.
            return None
        layers.append(layer)
    rows = layers[0][0]
    if any(layer[0] is not rows for layer in layers):
        return None
    weights = [b.swap_last_axes(g[1]) if g.attrs.get("transB") else g[1] for g in layers]
    biases = [g.optional(2) or b.full([heads * width], 0, rows.dtype) for g in layers]
    x = b.reshape(rows, [batch, length, rows.dims[1]])
    inputs = [
        x,
        b.concat(weights, 1),
        b.concat(biases, 0),
        None,
        None,
        expand_bias(b, node, node.optional(3)),
    ]
    return on_joined_heads(b, node, f"{CONTRIB}Attention", inputs, contrib_attrs(node))


def _may_be_misaligned(node: Node) -> bool:
    queries, keys = node[0].dims[2], node[1].dims[2]
    if not node.optional(3) or queries == keys or keys % MASK_ALIGNMENT == 0:
        return False
    return not isinstance(queries, int) or queries % MASK_ALIGNMENT == 0


@rule(ATTENTION)
def aligned_attention(b: Builder, node: Node) -> Outcome:
    """Use MultiHeadAttention where it runs at every length that the model allows."""
    return None if _may_be_misaligned(node) else multi_head_attention.function(b, node)


@rule(ATTENTION)
def pad_keys(b: Builder, node: Node) -> Value | None:
    """Append masked keys up to an aligned length, for opsets without the standard Attention."""
    if not _may_be_misaligned(node):
        return None
    length = node[1].dims[2]
    aligned = (length + MASK_ALIGNMENT - 1) // MASK_ALIGNMENT * MASK_ALIGNMENT

    def padded(x: Value, axis: int, fill: float) -> Value:
        ends = [aligned - length if index == axis else 0 for index in range(4)]
        y = b.Pad(x, b.sizes([0, 0, 0, 0, *ends]), b.scalar(fill, x))
        return b.refine(y, [*x.dims[:axis], aligned, *x.dims[axis + 1 :]])

    bias = expand_bias(b, node, node[3])
    assert bias
    inputs = [node[0], padded(node[1], 2, 0), padded(node[2], 2, 0), padded(bias, 3, -math.inf)]
    return attention(b, inputs, **node.attrs)
