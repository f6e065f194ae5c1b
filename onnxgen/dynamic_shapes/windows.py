"""How an axis grows through operators that slide along it: convolutions, pools, pads and crops."""

from __future__ import annotations

from dataclasses import replace
from fractions import Fraction

from onnxgen.dynamic_shapes.axis_factors import AxisFactor, NotDynamic, Tracked
from onnxgen.ir.graph import Node, Value
from onnxgen.semantics.accessors import (
    conv_attributes,
    pad_amounts,
    slices_of,
)

CONVOLUTIONS = ("Conv", "ConvInteger")
POOLS = ("MaxPool", "AveragePool", "LpPool")


def whole_axis(old: Value, operand: Tracked, axis: int) -> AxisFactor:
    """The place that fills `axis`. After a pixel shuffle, that is all of `[height, 2]`."""
    place, *others = (place for place in operand.places if place.axis == axis)
    inner = place.inner(old.dims)
    if others or place.outer != 1 or not isinstance(inner, int):
        raise NotDynamic("works across that axis")
    return replace(place, extent=place.extent * inner, rate=place.rate * inner)


def grown(node: Node, place: AxisFactor, gain: Fraction | int = 1) -> AxisFactor:
    """The result's place, where each element more of the operand gives `gain` more."""
    extent = node.output.dims[place.axis]
    if not isinstance(extent, int) or extent < 1:
        raise NotDynamic("works across that axis")
    return replace(place, extent=extent, rate=place.rate * gain)


def stride(node: Node, axis: int) -> int:
    if node.op == "Slice":
        return (slices_of(node) or {})[axis].step
    return conv_attributes(node).strides[axis - 2]


def reach(node: Node, axis: int) -> int:
    """How many elements one window spans."""
    kernel = node.attrs.get("kernel_shape") or node[1].shape[2:]
    return int((kernel[axis - 2] - 1) * conv_attributes(node).dilations[axis - 2] + 1)


def pads(node: Node, axis: int) -> tuple[int, int]:
    """The padding before and after."""
    if node.op == "Pad" and (amounts := pad_amounts(node)):
        before, after = amounts[axis]
        if isinstance(before, int) and isinstance(after, int):
            return before, after
    elif node.op != "Pad" and not (attrs := conv_attributes(node)).auto_pad:
        before, after = attrs.pads[axis - 2 :: node[0].rank - 2]
        return before, after
    raise NotDynamic("pads that axis by amounts that depend on its size")


def margins(node: Node, axis: int) -> tuple[int, int]:
    """How many elements a Slice drops before its start and from its stop, along `axis`."""
    size, (start, stop, step) = node[0].dims[axis], (slices_of(node) or {})[axis]
    if size == node.output.dims[axis] and step == 1:
        return 0, 0
    if not (isinstance(start, int) and isinstance(stop, int) and isinstance(size, int)) or step < 0:
        raise NotDynamic("slices that axis")
    start, stop, _ = slice(start, stop).indices(size)
    return start, size - stop
