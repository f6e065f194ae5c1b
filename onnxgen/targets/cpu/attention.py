"""When the CPU fuses attention, and which kernel it takes."""

from __future__ import annotations

from onnxgen.analysis.view_tracing import trace
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import at_most
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.attention.fuse import ATTENTION, fuse_attention
from onnxgen.passes.states.attention import cache_read
from onnxgen.rewriting.rules import Declined, Outcome, rule
from onnxgen.targets.attention import multi_head_kernel

# As measured: the two CPU kernels tie at about this many queries and keys.
LONGEST_UNTILED = 640
# Up to this many queries, transposing more keys than this costs more than a fused kernel saves.
FEW_QUERIES = 32
FEW_KEYS = 128


@rule(*fuse_attention.roots, fusion=fuse_attention.fusion)
def fuse_attention_for_cpu(b: Builder, node: Node) -> Outcome:
    """Leave a decoder step unfused if its cache is [B, H, D, T]: the kernels need [B, H, T, D]."""
    start = len(b.graph.nodes)
    outcome = fuse_attention.function(b, node)
    fused = next((new for new in b.graph.nodes[start:] if new.op == ATTENTION), None)
    if fused is None or not at_most(fused[0].dims[2], FEW_QUERIES):
        return outcome
    if cache_read(fused[1]):  # A split state can be stored the other way round.
        return outcome
    if all(_is_long_and_sequence_last(x) for x in fused.operands[1:3]):
        return Declined("for so few queries, transposing the keys and values would cost more")
    return outcome


def _is_long_and_sequence_last(x: Value) -> bool:
    is_short = at_most(x.dims[2], FEW_KEYS) or x.dims[3] == 1
    return not is_short and trace(x).view.transposed((0, 1, 3, 2)).is_reshape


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
