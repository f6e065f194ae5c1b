"""Brings attention pseudo-ops into the form that kernels run best."""

from __future__ import annotations

import math

import numpy as np

from onnxgen.analysis.algebra import affine_step
from onnxgen.analysis.view_tracing import trace
from onnxgen.analysis.views import size_of
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import exact_quotient
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.attention.fuse import ATTENTION, LARGEST_MASK_READ, attention
from onnxgen.passes.layout import apply_view
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.evaluation import small_contents
from onnxgen.semantics.operators import MASK_LEVEL, REPEATS, VIEWS


@rule(ATTENTION)
def absorb_scale(b: Builder, node: Node) -> Value | None:
    """Move a constant factor of the query or the key into the `scale` attribute."""
    for index in 0, 1:
        found = trace(node[index])
        step = found.base.node and affine_step(found.base.node)
        if not step or step.offset or step.value.dtype != found.base.dtype:
            continue
        scale = node.attrs["scale"] * step.scale
        if 1e-30 < scale < math.inf:
            inputs = list(node.inputs)
            inputs[index] = apply_view(b, b.reshape(step.value, found.base.dims), found.view)
            return attention(b, inputs, scale, node.attrs["causal"])
    return None


@rule(ATTENTION)
def read_constant_mask(b: Builder, node: Node) -> Value | None:
    """Drop a mask of zeros, and turn a lower triangle into the causal flag."""
    bias = small_contents(node.optional(3), LARGEST_MASK_READ)
    if bias is None:
        return None
    if not bias.any():
        return attention(b, node.inputs[:3], **node.attrs)
    length = node[0].dims[2]
    if not isinstance(length, int) or {*bias.shape[2:], node[1].dims[2]} != {length}:
        return None
    is_causal = np.where(np.tri(length, dtype=bool), bias == 0, bias <= MASK_LEVEL).all()
    return attention(b, node.inputs[:3], node.attrs["scale"], causal=True) if is_causal else None


@rule(ATTENTION)
def share_key_heads(b: Builder, node: Node) -> Value | None:
    """Drop the copies of key and value heads, which grouped-query attention does not need."""
    shared = []
    for operand in node[1], node[2]:
        found = trace(operand, (*VIEWS, *REPEATS))
        heads = found.view.axes[1]
        if not heads or [f for f in found.view.factors if f.repeated] != [heads[-1]]:
            return None
        shared.append(apply_view(b, found.base, found.view.with_axis(1, heads[:-1])))
    if shared[0].dims[1] != shared[1].dims[1]:
        return None
    return attention(b, [node[0], *shared, node.optional(3)], **node.attrs)


@rule(ATTENTION)
def regroup_heads(b: Builder, node: Node) -> Value | None:
    """Choose batch and heads so that the operands are [batch, sequence, heads, width] in memory.

    Kernels read that layout without a Transpose. [B * H, 1, S, D] becomes [B, H, S, D], and
    sequence-first input [S, B, H * D] becomes one batch of B * H heads.
    """
    query, bias = node[0], node.optional(3)
    view = trace(node[1] if query.dims[2] == 1 else query).view
    leading, sequence = view.axes[0] + view.axes[1], view.axes[2]
    if not sequence or query.dims[1] != node[1].dims[1] or view.is_reshape:
        return None
    if not view.axes[3] or view.axes[3][-1] != view.base_order[-1]:
        return None
    batch = size_of(factor for factor in leading if factor.path < sequence[0].path)
    heads = exact_quotient(size_of(leading), batch)
    if batch == query.dims[0] or not isinstance(heads, int):
        return None
    if bias and bias.dims[:2] not in ((1, 1), query.dims[:2]):
        return None
    inputs = [
        x if x.dims[:2] == (1, 1) else b.reshape(x, [batch, heads, *x.dims[2:]])
        for x in node.operands
    ]
    return b.reshape(attention(b, inputs, **node.attrs), node.output.dims)


@rule("Concat")
def merge_attentions(b: Builder, node: Node) -> Value | None:
    """Merge per-head attentions (Apple's layout) and per-chunk ones (WhisperKit) into one."""
    parts = [trace(part) for part in node.operands]
    members = [member for part in parts if (member := part.base.made_by(ATTENTION))]
    if len(set(members)) < max(len(parts), 2) or not all(m.output.has_one_user for m in members):
        return None
    first, bias = members[0], members[0].optional(3)
    if any(
        (m.attrs, m.optional(3), [x.dims for x in m.operands])
        != (first.attrs, bias, [x.dims for x in first.operands])
        for m in members
    ):
        return None
    same_keys = all(member.inputs[1:3] == first.inputs[1:3] for member in members)
    axis = 2 if same_keys and not bias and not first.attrs["causal"] else 1
    size = first.output.dims[axis]
    if not isinstance(size, int) or (bias and bias.dims[1] != 1):
        return None
    inputs = [
        b.concat([member[index] for member in members], axis)
        if axis == 1 or index == 0
        else first[index]
        for index in range(3)
    ]
    with b.at(first.site):
        whole = attention(b, [*inputs, bias], **first.attrs)
    pieces = [
        apply_view(b, b.slice(whole, axis, index * size, (index + 1) * size), part.view)
        for index, part in enumerate(parts)
    ]
    return b.concat(pieces, node.attrs["axis"])


RULES = [absorb_scale, read_constant_mask, merge_attentions, share_key_heads]
