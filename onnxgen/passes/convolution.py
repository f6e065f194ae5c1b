"""Folds biases, scales, batch norms and zero padding into the convolutions beside them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.scales import sink_scale
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.accessors import ConvAttributes, conv_attributes, pad_amounts, pad_fill

MOST_USERS = 4


@dataclass(frozen=True)
class ChannelMap:
    """`x * scale + offset`, each a vector over axis 1 or absent."""

    x: Value
    scale: Value | None
    offset: Value | None


def is_pointwise(node: Node) -> bool:
    """Whether a Conv is 1x1, with stride 1, one group and no padding."""
    attrs = conv_attributes(node)
    is_dense = attrs.group == 1 and set(attrs.strides) == {1}
    return is_dense and set(node[1].dims[2:]) == {1} and not any(attrs.pads)


def _channel_vector(b: Builder, value: Value, x: Value) -> Value | None:
    dims = (1,) * (x.rank - value.rank) + value.dims
    if value.rank > x.rank or any(n != 1 for n in (dims[0], *dims[2:])):
        return None
    if dims[1] not in (1, x.dims[1]) or not isinstance(x.dims[1], int):
        return None
    return b.expand(b.reshape(value, [dims[1]]), [x.dims[1]])


def batch_norm_terms(b: Builder, node: Node) -> tuple[Value, Value]:
    """The scale and the offset of each channel."""
    gamma, beta, mean, variance = (b.cast(other, node[0].dtype) for other in node.operands[1:])
    scale = b.Div(gamma, b.Sqrt(b.Add(variance, node.attrs.get("epsilon", 1e-5))))
    return scale, b.Sub(beta, b.Mul(mean, scale))


def _channel_map(b: Builder, node: Node, x: Value) -> ChannelMap | None:
    """`node` as a per-channel affine map of `x`, if its other operands are constants."""
    others = [operand for operand in node.operands if operand is not x]
    if len(others) != len(node.inputs) - 1 or not all(other.is_constant for other in others):
        return None
    if len(node.outputs) > 1:  # In training mode, a batch norm uses the statistics of `x`.
        return None
    if node.op == "BatchNormalization":
        return ChannelMap(x, *batch_norm_terms(b, node))
    vector = _channel_vector(b, others[0], x)
    if vector is None or (node.op == "Sub" and node[0] is not x):
        return None
    if node.op == "Mul":
        return ChannelMap(x, vector, None)
    return ChannelMap(x, None, vector if node.op == "Add" else b.Neg(vector))


def _along(b: Builder, vector: Value, axis: int, weight: Value) -> Value:
    return b.reshape(vector, [-1, *[1] * (weight.rank - axis - 1)])


@rule("Add", "Sub", "Mul", "BatchNormalization")
def fold_into_convolution_before(b: Builder, node: Node) -> Value | None:
    """Fold a per-channel scale, offset or batch norm into the convolution that feeds it."""
    x = next((value for value in node.operands[:2] if value.made_by("Conv", "ConvTranspose")), None)
    if x is None or x.node is None or not x.has_one_user:
        return None
    layer = x.node
    weight, bias = layer[1], layer.optional(2)
    is_first_bias = node.op == "Add" and bias is None
    # Combining parameters in fp16 would round them again.
    if not is_first_bias and (x.dtype != F32 or not all(v.is_constant for v in layer.operands[1:])):
        return None
    if (found := _channel_map(b, node, x)) is None:
        return None
    if found.scale:
        if not weight.has_one_user or (layer.op != "Conv" and conv_attributes(layer).group != 1):
            return None
        weight = b.Mul(weight, _along(b, found.scale, layer.op != "Conv", weight))
        bias = bias and b.Mul(bias, found.scale)
    if found.offset:
        bias = b.Add(bias, found.offset) if bias else found.offset
    with b.at(layer.site):
        return b.op(layer.op, layer[0], weight, bias, **layer.attrs)


@rule("Conv")
def fold_into_convolution_after(b: Builder, node: Node) -> Value | None:
    """Fold a per-channel scale or batch norm into the Conv that reads it.

    An offset folds only into an unpadded Conv, as the padding would not receive it.
    """
    before = node[0].made_by("Mul", "BatchNormalization")
    weight, bias = node[1], node.optional(2)
    if before is None or node[0].dtype != F32 or not weight.has_one_user:
        return None
    if len(node[0].uses) > MOST_USERS or any(user.op != "Conv" for user in node[0].users):
        return None
    attrs = conv_attributes(node)
    if attrs.group != 1 or not all(v.is_constant for v in node.operands[1:]):
        return None
    x = next((operand for operand in before.operands[:2] if not operand.is_constant), None)
    if x is None or x.dims != node[0].dims or (attrs.is_padded and before.op != "Mul"):
        return None
    found = _channel_map(b, before, x)
    if found is None or found.scale is None:
        return None
    if found.offset:
        spread = b.Mul(weight, _along(b, found.offset, 1, weight))
        shift = b.reduce("ReduceSum", spread, range(1, weight.rank), keepdims=False)
        bias = b.Add(bias, shift) if bias else shift
    return b.Conv(x, b.Mul(weight, _along(b, found.scale, 1, weight)), bias, **node.attrs)


def merged_pads(conv: ConvAttributes, pad: Node, order: Sequence[int]) -> list[int] | None:
    """The `pads` of a convolution that also does the work of a Pad, whose axes come in `order`."""
    amounts = pad_amounts(pad)
    # A lowering names the axes of a Pad that must stay apart.
    if amounts is None or pad.optional(3) or conv.auto_pad:
        return None
    batch, channels, *spatial = (amounts[axis] for axis in order)
    extra = [
        n for side in zip(*spatial, strict=True) for n in side if isinstance(n, int) and n >= 0
    ]
    if len(extra) != len(conv.pads) or {batch, channels} != {(0, 0)}:
        return None
    return [own + more for own, more in zip(conv.pads, extra, strict=True)]


@rule("Conv")
def fold_zero_padding(b: Builder, node: Node) -> Value | None:
    """Add a Pad of zeros to the padding of the Conv that reads it."""
    pad = node[0].made_by("Pad")
    if pad is None or pad_fill(pad) != 0:
        return None
    pads = merged_pads(conv_attributes(node), pad, range(node[0].rank))
    return b.Conv(pad[0], *node.inputs[1:], **{**node.attrs, "pads": pads}) if pads else None


RULES = [fold_into_convolution_before, fold_into_convolution_after, fold_zero_padding, sink_scale]
