"""Frees the height or width of a convolutional network: the same layers slide over more or less."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from onnxgen.dynamic_shapes.axis_factors import AxisFactor, NotDynamic, Tracked, after_reshape
from onnxgen.dynamic_shapes.axis_maps import AxisMap
from onnxgen.dynamic_shapes.rebuild import Rebuilder
from onnxgen.dynamic_shapes.windows import (
    CONVOLUTIONS,
    POOLS,
    grown,
    margins,
    reach,
    stride,
    whole_axis,
)
from onnxgen.ir.dims import Dims
from onnxgen.ir.graph import Node, Value
from onnxgen.semantics.evaluation import small_contents

# Their results do not grow with the area. A sum's would, and its 1/n has been folded to a number.
_STATISTICS = {
    *("GlobalAveragePool", "GlobalMaxPool", "InstanceNormalization"),
    *("ReduceMax", "ReduceMean", "ReduceMin"),
}
_LARGEST_BLOCK = 8


class Spatial(Rebuilder):
    def crossed(
        self, node: Node, axes: AxisMap, operands: Mapping[int, Tracked], label: int
    ) -> list[AxisFactor]:
        if node.op in _STATISTICS:
            return [place for place in operands[0].places if place.axis == label]
        if node.op == "Concat" or axes.inputs[0] != axes.outputs[0]:
            raise NotDynamic("works across that axis")
        place = whole_axis(node[0], operands[0], label)
        return [grown(node, place, _gain(node, place))]

    def moved(self, place: AxisFactor, source: Dims, target: Dims) -> AxisFactor:
        """A reshape may also cut the axis into small blocks, as space-to-depth does."""
        found = after_reshape(place, source, target)
        if place.extent == 1:
            if len(source) == len(target) and place in found and target[place.axis] == 1:
                return place
            raise NotDynamic("drops or moves an axis that has shrunk to 1, and would now grow")
        for block in range(2, _LARGEST_BLOCK + 1):
            if not found and place.extent % block == 0 and place.extent // block > block:
                blocks = replace(place, extent=place.extent // block, rate=place.rate / block)
                found = after_reshape(blocks, source, target)
        return found[0] if found else super().moved(place, source, target)

    def demand(self, old: Value, places: Sequence[AxisFactor]) -> Tracked:
        """Enlarging one pixel, as after the global pool of a pyramid, is a broadcast."""
        node = old.node
        if node and node.op == "Resize" and all(
            size in (1, new) for size, new in zip(node[0].dims, old.dims, strict=True)
        ) and all(node[0].dims[place.axis] == 1 for place in places):  # fmt: skip
            dims = self.readable(self.dims(old, places))
            return Tracked(self.b.expand(self[node[0]].value, dims), tuple(places))
        return super().demand(old, places)


def _gain(node: Node, place: AxisFactor) -> Fraction:
    """By how much the result's axis grows with each element of the operand's."""
    op, axis, result = node.op, place.axis, node.output.dims[place.axis]
    if op in POOLS and result == 1 and reach(node, axis) == place.extent:
        raise NotDynamic(
            "covers that whole axis, so it may stand for a global pool or a sliding one"
        )
    if op in (*CONVOLUTIONS, *POOLS):
        return Fraction(1, stride(node, axis))
    if op == "ConvTranspose" and "output_shape" not in node.attrs:
        return Fraction(stride(node, axis))
    if op == "Pad":
        return Fraction(1)
    if op == "Slice" and 2 * sum(margins(node, axis)) < place.extent:
        return Fraction(1, stride(node, axis))
    if op in ("Resize", "DepthToSpace", "SpaceToDepth") and isinstance(result, int):
        gain = Fraction(result, place.extent)
        scales = small_contents(node.optional(2)) if op == "Resize" else None
        if 1 in (gain.numerator, gain.denominator) and (scales is None or float(gain) in scales):
            return gain
        raise NotDynamic("resizes that axis by a factor that is not whole")
    raise NotDynamic("works across that axis")
