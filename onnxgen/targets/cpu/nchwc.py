"""Moves layers onto ONNX Runtime's NCHWc (blocked) 2-D convolution, its fastest CPU kernel."""

from __future__ import annotations

from itertools import accumulate, pairwise

from onnxgen.analysis.algebra import scalar_of
from onnxgen.analysis.linear_forms import unreshaped
from onnxgen.analysis.view_tracing import disjoint_slices, plain_slice_of
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import Dim, at_least, at_most
from onnxgen.ir.dtypes import F32
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.convolution import is_pointwise
from onnxgen.rewriting.rules import Outcome, rule
from onnxgen.semantics.accessors import conv_attributes
from onnxgen.targets.cpu.channel_padding import PER_CHANNEL_ARITHMETIC, is_plain_convolution

# The widest block, that of AVX-512.
WHOLE_BLOCKS = 16
# As measured: below these, the layout conversions cost more than the kernel saves.
LEAST_POSITIONS = 8
LEAST_DENSE_WINDOWS = 3072  # Positions times taps.
# From here on, a depthwise kernel of up to 3 taps saves less than the conversions cost.
MANY_POSITIONS = 1024
MOST_PARTS = 4
LONGEST_ACTIVATION = 4


def fills_blocks(*channels: Dim) -> bool:
    return all(isinstance(count, int) and count % WHOLE_BLOCKS == 0 for count in channels)


def _pays_alone(node: Node, is_depthwise: bool) -> bool:
    taps, positions = node[1].dims[2], node.output.dims[2]
    if is_depthwise:
        return not (at_most(taps, 3) and at_least(positions, MANY_POSITIONS))
    if conv_attributes(node).group != 1:
        return True
    # A pointwise 1-D Conv is one matrix product with no im2col, which is hard to beat.
    return taps != 1 and not at_most(positions * taps, LEAST_DENSE_WINDOWS - 1)


@rule("Conv")
def convolve_in_two_dimensions(b: Builder, node: Node) -> Value | None:
    """A 1-D Conv as a 2-D one of height 1."""
    x, weight, attrs = node[0], node[1], node.attrs
    if x.rank != 3 or x.dtype != F32 or not all(value.is_constant for value in node.operands[1:]):
        return None
    if at_least(LEAST_POSITIONS - 1, node.output.dims[2]):
        return None
    groups = conv_attributes(node).group
    is_depthwise = groups == x.dims[1] == weight.dims[0]
    # After a 2-D layer, staying in NCHWc saves a layout conversion instead of adding two.
    if not _pays_alone(node, is_depthwise) and unreshaped(x).rank != 4:
        return None
    if not fills_blocks(
        *([groups] if is_depthwise else [weight.dims[1], weight.dims[0] // groups])
    ):
        return None
    lifted: dict[str, list[int]] = {
        name: [1, *attrs[name]]
        for name in ("strides", "dilations", "kernel_shape")
        if name in attrs
    }
    if "pads" in attrs:
        lifted["pads"] = [0, attrs["pads"][0], 0, attrs["pads"][1]]
    result = b.Conv(
        b.unsqueeze(x, [2]), b.unsqueeze(weight, [2]), node.optional(2), **attrs | lifted
    )
    return b.squeeze(result, [2])


@rule("Conv")
def convolve_parts_apart(b: Builder, node: Node) -> Value | None:
    """Conv(Concat(a, b)) as Conv(a) + Conv(b). The kernel fuses the Add, which saves the copy."""
    joined = node[0].made_by("Concat")
    if joined is None or joined.attrs["axis"] != 1 or node[0].dtype != F32:
        return None
    if (
        not all(is_plain_convolution(user) for user in node[0].users)
        or len(joined.inputs) > MOST_PARTS
    ):
        return None
    counts = [part.dims[1] for part in joined.operands]
    if not fills_blocks(*counts):
        return None
    total = None
    for part, ends in zip(joined.operands, pairwise([0, *accumulate(counts)]), strict=True):
        bias = None if total else node.optional(2)
        share = b.Conv(part, b.slice(node[1], 1, *ends), bias, **node.attrs)
        total = b.Add(total, share) if total else share
    return total


@rule("Conv")
def convolve_enlarged_parts_apart(b: Builder, node: Node) -> Outcome:
    """Split a 1x1 Conv of upsampled parts, so that each share can move above its Resize."""
    joined = node[0].made_by("Concat")
    is_enlarged = joined is not None and any(part.made_by("Resize") for part in joined.operands)
    return convolve_parts_apart.function(b, node) if is_enlarged and is_pointwise(node) else None


def _layer_behind(result: Value) -> Node | None:
    """The Conv from which elementwise nodes compute `result`, if none of them has other users."""
    elementwise: list[Node] = []
    layers: set[Node] = set()
    values = [result]
    for value in values:
        node = value.made_by("Conv", *PER_CHANNEL_ARITHMETIC)
        if node is None or value.dims != result.dims or len(values) > LONGEST_ACTIVATION:
            return None
        if node.op == "Conv":
            layers.add(node)
            continue
        elementwise.append(node)
        values += {x for x in node.operands if scalar_of(x) is None} - {*values}
    if len(layers) != 1 or any(user not in elementwise for x in values[1:] for user in x.users):
        return None
    return layers.pop()


@rule("Slice")
def convolve_slices_apart(b: Builder, node: Node) -> Value | None:
    """Slice a Conv's weights instead of its result, which would leave and re-enter NCHWc."""
    mine, parts = plain_slice_of(node.output), disjoint_slices(node[0], 1, MOST_PARTS)
    if not (mine and parts and fills_blocks(*(part.stop - part.start for part in parts))):
        return None
    layer = _layer_behind(node[0])
    if layer is None or node[0].dtype != F32 or not is_plain_convolution(layer):
        return None
    with b.at(layer.site):
        parameters = (b.slice(x, 0, mine.start, mine.stop) for x in layer.operands[1:])
        narrow = b.Conv(layer[0], *parameters, **layer.attrs)

    def rebuilt(value: Value | None) -> Value | None:
        if value is None or value.node is None or scalar_of(value) is not None:
            return value
        if (producer := value.node) is layer:
            return narrow
        with b.at(producer.site):
            return b.op(producer.op, *map(rebuilt, producer.inputs), **producer.attrs)

    return rebuilt(node[0])
