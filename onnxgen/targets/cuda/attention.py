"""The attention kernel that only CUDA gains from."""

from __future__ import annotations

from onnxgen.analysis.view_tracing import trace
from onnxgen.building.builder import Builder
from onnxgen.ir.graph import CONTRIB, Node, Value
from onnxgen.passes.attention.fuse import ATTENTION
from onnxgen.passes.linear import plain_gemm
from onnxgen.passes.rotary import SWAP_HEADS_AND_SEQUENCE
from onnxgen.passes.weights.matrices import code_bits
from onnxgen.rewriting.rules import rule
from onnxgen.targets.attention import contrib_attrs, expand_bias, on_joined_heads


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
