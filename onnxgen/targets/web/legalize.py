"""Decomposes the operators that WebGPU leaves to the CPU, or gets wrong."""

from __future__ import annotations

from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dtypes import F16, F32, I32, I64
from onnxgen.ir.graph import Node, Value
from onnxgen.rewriting.rules import Outcome, Rule, rule
from onnxgen.semantics.accessors import conv_attributes
from onnxgen.targets import decompositions, opset_downgrade, unrolling
from onnxgen.targets.decompositions import float_rule


@float_rule("Conv")
def pad_input_channels(b: Builder, node: Node) -> Outcome:
    """Pad the input channels to a multiple of 4.

    In 1.31 the kernel reads multiples of 3 in threes, which is right only for exactly 3.
    """
    channels = node[1].dims[1]
    if conv_attributes(node).group != 1 or not isinstance(channels, int):
        return None
    if channels == 3 or channels % 3 or channels % 4 == 0:
        return None
    pads = [0] * 2 * node[0].rank
    pads[node[0].rank + 1] = -channels % 4
    y = b.Conv(b.Pad(node[0], pads), b.Pad(node[1], pads), node.optional(2), **node.attrs)
    return b.refine(y, node.output.dims)


@float_rule("Round")
def round_by_floor(b: Builder, node: Node) -> Value:
    """Round to the nearest whole number, and halves to the even one."""
    x = node[0]
    below = b.Floor(x)
    fraction, half = b.Sub(x, below), b.Mul(below, 0.5)
    is_odd = b.Greater(half, b.Floor(half))
    is_up = b.Or(b.Greater(fraction, 0.5), b.And(b.Equal(fraction, 0.5), is_odd))
    return b.Add(below, b.cast(is_up, x.dtype))


@rule("Sign")
def sign_by_comparing(b: Builder, node: Node) -> Outcome:
    x = node[0]
    if node.output.is_constant:
        return None
    if x.dtype.kind == "u":
        return b.Min(x, 1)
    # The input stands for 0 and NaN.
    return b.Where(b.Greater(x, 0), 1, b.Where(b.Less(x, 0), -1, x))


@float_rule("LogSoftmax")
def log_softmax(b: Builder, node: Node) -> Value:
    x, axes = decompositions.widened(b, node[0]), [node.attrs.get("axis", -1)]
    shifted = b.Sub(x, b.reduce("ReduceMax", x, axes))
    total = b.reduce("ReduceSum", b.Exp(shifted), axes)
    return b.cast(b.Sub(shifted, b.Log(total)), node.output.dtype)


@rule("Or", "Xor")
def by_and_and_not(b: Builder, node: Node) -> Outcome:
    if node.output.is_constant:
        return None
    x, y = node.operands
    either = b.Not(b.And(b.Not(x), b.Not(y)))
    return either if node.op == "Or" else b.And(either, b.Not(b.And(x, y)))


@rule("ArgMax", "ArgMin")
def search_in_int32(b: Builder, node: Node) -> Outcome:
    """Find the index by reductions, since the kernel's int64 can only be cast on the CPU."""
    x, axis = node[0], node[0].axis(node.attrs.get("axis", 0))
    if node.output.is_constant or not d.at_least(size := x.dims[axis], 1):
        return None
    is_maximum, is_last = node.op == "ArgMax", node.attrs.get("select_last_index")
    best = b.reduce("ReduceMax" if is_maximum else "ReduceMin", x, [axis])
    # Where the best is NaN nothing loses, so that the index is still a valid one.
    loses = b.Less(x, best) if is_maximum else b.Greater(x, best)
    places = b.unsqueeze(b.arange(size, I32), range(1, x.rank - axis))
    candidates = b.Where(loses, b.size(-1 if is_last else size, I32), places)
    keeps = bool(node.attrs.get("keepdims", 1))
    found = b.reduce("ReduceMax" if is_last else "ReduceMin", candidates, [axis], keeps)
    return b.refine(b.cast(found, I64), node.output.dims)


@rule("RNN")
def unroll_plain_cells(b: Builder, node: Node) -> Outcome:
    return unrolling.unroll_recurrent_layer.function(b, node)


@rule("Cast")
def skip_rounding_to_fp16(b: Builder, node: Node) -> Outcome:
    """Keep in fp32 what is only rounded to fp16, such as the looked-up rows of a packed table."""
    inner = node[0].node
    if node.output.is_constant or inner is None or inner.op != "Cast":
        return None
    return (
        inner[0] if (inner[0].dtype, node[0].dtype, node.output.dtype) == (F32, F16, F32) else None
    )


RULES: list[Rule] = [
    by_and_and_not,
    log_softmax,
    pad_input_channels,
    round_by_floor,
    search_in_int32,
    sign_by_comparing,
    unroll_plain_cells,
    decompositions.celu,
    decompositions.chain_of_additions,
    decompositions.integer_relu,
    decompositions.selu,
    decompositions.softsign,
    decompositions.transpose_blocks,
    opset_downgrade.expand_mish,
    opset_downgrade.transform_regular_grid,
]
