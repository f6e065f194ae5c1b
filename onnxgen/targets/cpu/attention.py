"""Which kernel the CPU takes for attention, and when it takes none."""

from __future__ import annotations

from onnxgen.building.builder import Builder
from onnxgen.ir.dims import at_most
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.attention.fuse import ATTENTION
from onnxgen.passes.attention.products import (
    Stored,
    attend_by_products,
    is_decoder_step,
    is_transposed,
)
from onnxgen.passes.states.attention import cache_read
from onnxgen.rewriting.rules import rule
from onnxgen.targets.attention import multi_head_kernel

# As measured: the two CPU kernels tie at about this many queries and keys.
LONGEST_UNTILED = 640


@rule(ATTENTION, fusion="transposed_cache")
def attend_to_transposed_cache(b: Builder, node: Node) -> Value | None:
    """Use plain products if a step's cache is [B, H, D, T], as the kernels need [B, H, T, D]."""
    if not is_decoder_step(node) or not (is_transposed(node[1]) and is_transposed(node[2])):
        return None
    if cache_read(node[1]):  # A split state can be stored the other way round.
        return None
    return attend_by_products(b, node.inputs, node.attrs["scale"], Stored(node[1]), Stored(node[2]))


@rule(ATTENTION)
def tiled_attention(b: Builder, node: Node) -> Value | None:
    """Lower long attention without a mask to MultiHeadAttention.

    For 3-D inputs without a mask it has a flash-attention path on the CPU, and otherwise it is
    slower than the standard kernel. A dynamic length counts as long.
    """
    if node.optional(3) or node.attrs["causal"]:
        return None
    if any(at_most(x.dims[2], LONGEST_UNTILED) for x in node.operands[:2]):
        return None
    return multi_head_kernel(b, node, joins_keys=True)
