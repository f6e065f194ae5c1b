"""The attention kernels that more than one target uses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxgen.analysis.view_tracing import is_free_after
from onnxgen.building.builder import Builder
from onnxgen.ir.graph import CONTRIB, Node, Value
from onnxgen.passes.attention.fuse import ATTENTION, LARGEST_MASK_READ, attention
from onnxgen.passes.rotary import SWAP_HEADS_AND_SEQUENCE
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.evaluation import small_contents


def join_heads(b: Builder, x: Value) -> Value:
    batch, heads, length, width = x.dims
    return b.reshape(b.transpose(x, SWAP_HEADS_AND_SEQUENCE), [batch, length, heads * width])


def on_joined_heads(
    b: Builder, node: Node, op: str, inputs: Sequence[Value | None], attrs: dict[str, Any]
) -> Value:
    """Run a kernel whose result is [batch, length, heads * width]."""
    batch, heads, length, width = node.output.dims
    inputs = list(inputs)
    while inputs[-1] is None:
        inputs.pop()
    (result,) = b.append(op, inputs, [(node.output.dtype, [batch, length, heads * width])], attrs)
    return b.transpose(b.reshape(result, [batch, length, heads, width]), SWAP_HEADS_AND_SEQUENCE)


def expand_bias(b: Builder, node: Node, bias: Value | None) -> Value | None:
    """Expand a bias over queries and keys, since kernels broadcast only over batch and heads."""
    return bias and b.expand(bias, [*bias.dims[:2], node[0].dims[2], node[1].dims[2]])


def above_lowest(b: Builder, bias: Value) -> Value:
    """Replace the lowest float by the next one above it.

    The standard kernel treats a row of it as fully masked and gives zeros, where Softmax would
    give equal weights.
    """
    lowest = np.finfo(bias.dtype).min
    known = small_contents(bias, LARGEST_MASK_READ)
    if known is not None and not (known.max(axis=-1) == lowest).any():
        return bias
    above = np.nextafter(lowest, lowest.dtype.type(0))
    return b.Where(b.Equal(bias, float(lowest)), float(above), bias)


def _has_joined_keys(node: Node) -> bool:
    return all(is_free_after(node[index], SWAP_HEADS_AND_SEQUENCE) for index in (1, 2))


@rule(ATTENTION)
def standard_attention(b: Builder, node: Node) -> Value:
    attrs = {"scale": node.attrs["scale"], **({"is_causal": 1} if node.attrs["causal"] else {})}
    operands, bias = node.operands[:3], node.optional(3)
    bias = expand_bias(b, node, bias and above_lowest(b, bias))
    if not _has_joined_keys(node):
        inputs = [*operands, bias] if bias else operands
        return b.append("Attention", inputs, [(node.output.dtype, node.output.dims)], attrs)[0]
    attrs |= {"q_num_heads": node[0].dims[1], "kv_num_heads": node[1].dims[1]}
    return on_joined_heads(
        b, node, "Attention", [*(join_heads(b, x) for x in operands), bias], attrs
    )


def contrib_attrs(node: Node) -> dict[str, Any]:
    causal = {"unidirectional": 1} if node.attrs["causal"] else {}
    return {"num_heads": node[0].dims[1], "scale": node.attrs["scale"], **causal}


def multi_head_kernel(b: Builder, node: Node, joins_keys: bool) -> Value | None:
    """MultiHeadAttention. With `joins_keys` it takes keys as [B, T, H * D], not [B, H, T, D]."""
    query, key, value = node.operands[:3]
    if query.dims[1] != key.dims[1]:
        return None
    if joins_keys or node.attrs["causal"] or key.dims[3] != value.dims[3]:
        key, value = join_heads(b, key), join_heads(b, value)
    inputs = [join_heads(b, query), key, value, None, None, expand_bias(b, node, node.optional(3))]
    return on_joined_heads(b, node, f"{CONTRIB}MultiHeadAttention", inputs, contrib_attrs(node))


@rule(ATTENTION)
def multi_head_attention(b: Builder, node: Node) -> Value | None:
    return multi_head_kernel(b, node, _has_joined_keys(node))


@rule(ATTENTION)
def repeat_key_heads(b: Builder, node: Node) -> Value:
    """Undo grouped-query attention, for kernels that need one key head per query head."""
    heads = node[0].dims[1]
    repeated = []
    for x in node[1], node[2]:
        batch, groups, *rest = x.dims
        copies = b.expand(b.unsqueeze(x, [2]), [batch, groups, heads // groups, *rest])
        repeated.append(b.reshape(copies, [batch, heads, *rest]))
    return attention(b, [node[0], *repeated, node.optional(3)], **node.attrs)
