"""Writes quantized layers as float operators between QuantizeLinear and DequantizeLinear pairs.

The integer passes fold a layer's three scales into that of its weight, and choose the zero point
of its result freely. A vendor's compiler reads one scale and one zero point for each tensor, so the
nodes that quantize and dequantize it must agree. `pair_quantizers` restores that.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32, U8
from onnxgen.ir.graph import Node, Value, redirect
from onnxgen.recipes.broadcasting import along
from onnxgen.recipes.quantization import as_qdq
from onnxgen.rewriting.driver import Rewriter
from onnxgen.rewriting.rules import Outcome, Rule, rule
from onnxgen.semantics.evaluation import small_contents
from onnxgen.semantics.operators import VIEWS
from onnxgen.semantics.quantization import DEQUANTIZE
from onnxgen.targets.quantization import as_dequantize_linear, has_safe_users

_MOVES = VIEWS | {"Clip", "MaxPool", "Pad", "Slice"}


@rule("QLinearConv")
def convolution_as_qdq(b: Builder, node: Node) -> Value:
    return b.refine(as_qdq(b, "Conv", node.operands, node.attrs), node.output.dims)


@rule("QLinearMatMul")
def product_as_qdq(b: Builder, node: Node) -> Value:
    x, y = (b.DequantizeLinear(*node.inputs[start : start + 3]) for start in (0, 3))
    return b.refine(b.QuantizeLinear(b.MatMul(x, y), node[6], node[7]), node.output.dims)


@rule(DEQUANTIZE)
def dequantize_codes(b: Builder, node: Node) -> Outcome:
    """Emit DequantizeLinear, except before a float layer, whose weight runtimes would quantize."""
    is_paired = _quantizer_of(node[0]) and has_safe_users(node.output)
    return as_dequantize_linear(b, node) if is_paired else None


def clips_codes(clip: Node) -> bool:
    """Whether a Clip has constant bounds, and is the only user of a QuantizeLinear."""
    made, has_bounds = clip[0].node, all(bound.is_constant for bound in clip.operands[1:])
    return bool(made and made.op == "QuantizeLinear" and clip[0].has_one_user and has_bounds)


@rule("Clip")
def clip_before_quantizing(b: Builder, node: Node) -> Outcome:
    quantizer = node[0].node
    if quantizer is None or not clips_codes(node):
        return None
    x, scale, zero = quantizer[0], _number(quantizer[1]), _number(quantizer[2])
    low = _number(node[1]) if node.optional(1) else 0
    high = _number(node[2]) if node.optional(2) else 255
    if (low, high) == (zero, 255):
        limited = b.Relu(x)
    else:
        limited = b.Clip(x, (low - zero) * scale, (high - zero) * scale)
    return b.QuantizeLinear(limited, quantizer[1], quantizer[2])


@rule(*VIEWS, "MaxPool")
def move_between_pairs(b: Builder, node: Node) -> Outcome:
    """Pool or rearrange floats rather than codes, so that each quantizer has its dequantizer."""
    quantizer = node[0].node
    if quantizer is None or quantizer.op != "QuantizeLinear" or len(node.outputs) > 1:
        return None
    x = b.DequantizeLinear(node[0], *quantizer.inputs[1:])
    moved = b.refine(b.op(node.op, x, *node.inputs[1:], **node.attrs), node.output.dims)
    return b.QuantizeLinear(moved, *quantizer.inputs[1:])


@rule("Conv")
def add_bias_separately(b: Builder, node: Node) -> Outcome:
    """Move the bias of a quantized layer into an Add.

    ONNX Runtime's quantizer fails on a Conv that has both a bias and a dequantized weight. Its
    integer kernel needs the bias inside, so --quantize int8 leaves it there.
    """
    weight, bias = node[1].node, node.optional(2)
    if bias is None or weight is None or weight.op != "DequantizeLinear":
        return None
    y = b.refine(b.Conv(node[0], node[1], **node.attrs), node.output.dims)
    return b.Add(y, along(b, bias, y, 1))


@rule("Gemm")
def transpose_codes(b: Builder, node: Node) -> Outcome:
    """Store a quantized weight as [inputs, outputs].

    Tools that make a MatMul of a Gemm would put a Transpose behind the DequantizeLinear.
    """
    weight = node[1].node
    if weight is None or weight.op != "DequantizeLinear" or not node.attrs.get("transB"):
        return None
    axis = 1 - weight[0].axis(weight.attrs.get("axis", 1)) if weight[1].rank else None
    matrix = b.DequantizeLinear(b.swap_last_axes(weight[0]), *weight.inputs[1:], axis=axis)
    return b.Gemm(node[0], matrix, node.optional(2), **node.attrs | {"transB": None})


def _number(value: Value) -> float:
    array = small_contents(value, 1)
    assert array is not None
    return float(array.item())


def _quantizer_of(codes: Value) -> Node | None:
    """The QuantizeLinear whose codes these are, apart from moves and limits."""
    while codes.node and codes.node.op in _MOVES:
        codes = codes.node[0]
    return codes.node if codes.node and codes.node.op == "QuantizeLinear" else None


def _dequantizers(node: Node) -> list[Node]:
    """The producers of the operands, if each is a DequantizeLinear that nothing else reads."""
    found = [x.node for x in node.operands if x.node and x.node.op == "DequantizeLinear"]
    is_whole = len(set(found)) == len(node.operands) and all(n.output.has_one_user for n in found)
    return found if is_whole else []


@dataclass(frozen=True, eq=False)
class _Group:
    """An operator between the nodes that dequantize its operands and quantize its result."""

    inputs: list[Node]
    quantizer: Node

    @property
    def is_layer(self) -> bool:
        return len(self.inputs) == 3


def _groups(b: Builder) -> list[_Group]:
    return [
        _Group(inputs, node.output.users[0])
        for node in b.main.walk()
        if node.op in ("Add", "Conv", "Gemm") and (inputs := _dequantizers(node))
        if [user.op for user in node.output.users] == ["QuantizeLinear"]
    ]


def pair_quantizers(rewriter: Rewriter) -> None:
    """Give each quantizer the scale and zero point of its dequantizers, where the result allows.

    A sum gives the same codes if all its scales are multiplied by one factor. A layer can have any
    scales and zero point, since the scale of its weight and its bias make up for them.
    """
    b, groups = rewriter.b, _groups(rewriter.b)
    layers = [group for group in groups if group.is_layer]
    sums = {node: group for group in groups if not group.is_layer for node in group.inputs}
    adaptable = {group.inputs[0] for group in layers}
    without_scale = {group.quantizer for group in layers}
    scales: dict[Node, float] = {}
    zeros: dict[Node, float] = {}
    for node in b.main.walk():
        if node.op != "DequantizeLinear" or (quantizer := _quantizer_of(node[0])) is None:
            continue
        zeros.setdefault(quantizer, _number(node[2]))
        if quantizer in without_scale and node not in adaptable and node not in sums:
            scales.setdefault(quantizer, _number(node[1]))
    for group in dict.fromkeys(sums.values()):
        _rescale_sum(b, group, without_scale, scales)
    for group in layers:
        _rescale_layer(b, group, scales.get(group.quantizer, 1), zeros.get(group.quantizer))
    b.main.remove_dead_nodes()
    rewriter.run([clip_before_quantizing, move_between_pairs], required=True)


def _rescale_sum(
    b: Builder, group: _Group, without_scale: set[Node], scales: dict[Node, float]
) -> None:
    """Fit a sum to the first operand that has a scale, and give the other operand its own."""
    sources = {node: source for node in group.inputs if (source := _quantizer_of(node[0]))}
    factors = [
        scales.get(source, _number(source[1])) / _number(node[1])
        for node, source in sources.items()
        if source in scales or source not in without_scale
    ]
    for node in (*group.inputs, group.quantizer) if factors else ():
        node.set_input(1, b.constant(_number(node[1]) * factors[0], F32))
    for node, source in sources.items():
        if source in without_scale:
            scales.setdefault(source, _number(node[1]))


def _rescale_layer(b: Builder, group: _Group, scale: float, zero: float | None) -> None:
    """Give a layer's input the scale of its quantizer, and its result `scale` and `zero`.

    The bias becomes a float initializer, which more tools read than a dequantized int32.
    """
    (x, weight, bias), y = group.inputs, group.quantizer
    source = _quantizer_of(x[0])
    weight_scale, sums = b.known(weight[1]), b.known(bias[0])
    assert weight_scale is not None and sums is not None
    # The codes of the result for each unit of the integer sum.
    gain = weight_scale.astype(np.float64) * _number(x[1]) / _number(y[1])
    if source:
        x.set_input(1, source[1])
    y.set_input(1, b.constant(scale, F32))
    weight.set_input(1, b.constant(gain * scale / _number(x[1]), F32))
    shift = 0 if zero is None else _number(y[2]) - zero
    y.set_input(2, b.constant(_number(y[2]) - shift, U8))
    redirect(bias.output, b.constant((sums * gain + shift) * scale, F32))


RULES: list[Rule] = [convolution_as_qdq, dequantize_codes, product_as_qdq]
