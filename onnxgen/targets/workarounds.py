"""Avoids faults of ONNX Runtime. These rules run for every target, also under --no-optimize.

Each rule names the fault and the releases that have it, so that it can go when they do.
"""

from __future__ import annotations

import numpy as np

from onnxgen.analysis.algebra import scalar_of
from onnxgen.analysis.ranges import fits_type
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dtypes import F16, F32, I32, I64
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.rotary import SWAP_HEADS_AND_SEQUENCE
from onnxgen.recipes.windows import pad_spatial
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.accessors import pad_fill
from onnxgen.semantics.evaluation import small_contents
from onnxgen.targets.attention import join_heads
from onnxgen.targets.decompositions import by_comparisons
from onnxgen.targets.tiny_values import keep_small_sigmoids


@rule("Pad")
def keep_zero_padding_before_max_pool(b: Builder, node: Node) -> Value | None:
    """Keep the runtime from merging a Pad of zeros into a MaxPool.

    Up to 1.27, a Pad of zeros is merged into MaxPool, whose own padding never wins. The merge needs
    a fill of zero bytes, which -0.0 is not.
    """
    users = node.output.users
    pools = users[0].output.users if [user.op for user in users] == ["Cast"] else users
    if [user.op for user in pools] != ["MaxPool"]:
        return None
    fill = pad_fill(node)
    if fill is None or node.output.dtype.kind not in "fi" or any(fill.tobytes()):
        return None
    x = node[0]
    if x.is_float:
        padded = b.Pad(x, node[1], b.constant(np.array(-0.0, x.dtype)), node.optional(3))
    else:  # Integers have no -0, but nothing is merged through a Clip.
        padded = b.Clip(b.Pad(x, node[1], None, node.optional(3)), np.iinfo(x.dtype).min)
    return b.refine(padded, node.output.dims)


@rule("Clip", "Max", "Min", "Sign")
def compare_wide_integers(b: Builder, node: Node) -> Value | None:
    """Decompose int64 extrema and signs into comparisons.

    Up to 1.31, these kernels compare the low halves of int64 values as signed: 2**31 < 0. Greater
    and Less are right, and so is a single element, which takes no vector instruction.
    """
    if node[0].dtype != I64 or node.output.size == 1:
        return None
    if all(fits_type(x, I32) for x in node.operands):
        return None
    return by_comparisons(b, node)


@rule("ReduceMax", "ReduceMin")
def reduce_wide_integers(b: Builder, node: Node) -> Value | None:
    """Reduce int64 by its high halves, then the winners' low halves, to avoid the fault above."""
    x = node[0]
    if x.dtype != I64 or fits_type(x, I32):
        return None

    def reduced(halves: Value, **attrs: int) -> Value:
        return b.op(node.op, halves, node.optional(1), **node.attrs | attrs)

    remainder = b.Mod(x, 1 << 32)
    high = b.cast(b.Div(b.Sub(x, remainder), 1 << 32), I32)
    low = b.cast(b.Sub(remainder, 1 << 31), I32)
    losing = -(1 << 31) if node.op == "ReduceMax" else (1 << 31) - 1
    low = b.Where(b.Equal(high, reduced(high, keepdims=1)), low, b.scalar(losing, low))
    high, low = b.cast(reduced(high), I64), b.cast(reduced(low), I64)
    wide = b.Add(b.Mul(high, 1 << 32), b.Add(low, 1 << 31))
    # OpenVINO computes int64 in 32 bits and garbles the halves, so what fits does without them.
    beyond = b.cast(b.Or(b.Less(x, -(1 << 31)), b.Greater(x, (1 << 31) - 1)), I32)
    fits = b.Equal(b.ReduceMax(beyond, node.optional(1), **node.attrs), 0)
    return b.refine(b.Where(fits, b.cast(reduced(b.cast(x, I32)), I64), wide), node.output.dims)


@rule("ReverseSequence")
def reverse_at_least_one(b: Builder, node: Node) -> Value | None:
    """Raise the lengths of ReverseSequence to at least 1.

    Up to 1.27, a sequence of length 0 is not copied. A length of 1 means the same.
    """
    x, lengths = node.operands
    cast, known = lengths.node, small_contents(lengths, 4096)
    clip = cast[0].node if cast and cast.op == "Cast" else None
    is_clipped = clip is not None and clip.op == "Clip" and scalar_of(clip[1]) == 1
    if x.size == 0 or is_clipped or (known is not None and known.all()):
        return None
    return b.ReverseSequence(x, b.cast(b.Clip(b.cast(lengths, I32), 1), I64), **node.attrs)


@rule("AveragePool")
def pad_before_average_pool(b: Builder, node: Node) -> Value | None:
    """Move the padding of an AveragePool into a Pad.

    In 1.23, the count of a window takes the end padding of axis i from `pads[2 * i + 1]`. Where
    that is too little, pad first. A fill of -0.0 keeps the Pad from being merged back.
    """
    x, attrs = node[0], dict(node.attrs)
    count = x.rank - 2
    if count < 2 or not attrs.get("count_include_pad") or attrs.get("ceil_mode"):
        return None
    pads, mode = attrs.pop("pads", [0] * 2 * count), attrs.pop("auto_pad", "NOTSET")
    before, after = pads[:count], pads[count:]
    if mode.startswith("SAME"):
        strides, gaps = (attrs.get(name, [1] * count) for name in ("strides", "dilations"))
        axes = zip(
            x.dims[2:], node.output.dims[2:], attrs["kernel_shape"], strides, gaps, strict=True
        )
        totals = [d.maximum((m - 1) * s + (k - 1) * gap + 1 - n, 0) for n, m, k, s, gap in axes]
        halves = [total // 2 for total in totals], [total - total // 2 for total in totals]
        before, after = halves if mode == "SAME_UPPER" else halves[::-1]
    elif all(pads[2 * i + 1] >= after[i] for i in range(count)):
        return None
    padded = pad_spatial(b, x, before, after, b.constant(np.array(-0.0, x.dtype)))
    return b.refine(b.AveragePool(padded, **attrs), node.output.dims)


@rule("AveragePool")
def average_pool_in_fp32(b: Builder, node: Node) -> Value | None:
    """Compute an fp16 AveragePool in fp32, as the x86-64 builds do by themselves.

    On ARM64, 1.32 moves it to a channels-last kernel that is missing from opset 19 on.
    """
    if node.output.dtype != F16:
        return None
    pooled = b.AveragePool(b.cast(node[0], F32), **node.attrs)
    return b.refine(b.cast(pooled, F16), node.output.dims)


@rule("LayerNormalization", "RMSNormalization")
def normalize_single_element(b: Builder, node: Node) -> Value | None:
    """Decompose a norm over one element.

    From 1.21 to 1.23, these kernels refuse to normalize over one element.
    """
    x = node[0]
    if len(node.outputs) > 1 or any(size != 1 for size in x.dims[node.attrs.get("axis", -1) :]):
        return None
    if node.op == "LayerNormalization":
        y = b.Sub(x, x)
    else:
        wide = b.cast(x, F32)
        root = b.Sqrt(b.Add(b.Mul(wide, wide), node.attrs.get("epsilon", 1e-5)))
        y = b.cast(b.Div(wide, root), x.dtype)
    y = b.Mul(y, node[1])
    return b.Add(y, node[2]) if node.optional(2) else y


@rule("Attention")
def split_grouped_heads(b: Builder, node: Node) -> Value | None:
    """Give fp16 Attention with grouped heads its operands at rank 4.

    Up to 1.24, the CPU kernel is wrong for grouped heads at rank 3 in fp16.
    """
    attrs = dict(node.attrs)
    heads, groups = attrs.pop("q_num_heads", 0), attrs.pop("kv_num_heads", 0)
    if heads == groups or node[0].dtype != F16:
        return None
    query, key, value = (
        b.transpose(b.reshape(x, [*x.dims[:2], n, x.dims[2] // n]), SWAP_HEADS_AND_SEQUENCE)
        for x, n in zip(node.operands, (heads, groups, groups), strict=False)
    )
    result = (F16, [*query.dims[:3], value.dims[3]])
    return join_heads(
        b, b.append(node.op, [query, key, value, *node.inputs[3:]], [result], attrs)[0]
    )


RULES = [
    keep_small_sigmoids,
    keep_zero_padding_before_max_pool,
    compare_wide_integers,
    reduce_wide_integers,
    reverse_at_least_one,
    normalize_single_element,
    pad_before_average_pool,
    average_pool_in_fp32,
    split_grouped_heads,
]
