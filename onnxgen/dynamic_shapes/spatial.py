"""Makes a height or width dynamic: the same layers slide over, or attend to, more or less."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from onnxgen.building.builder import Builder
from onnxgen.dynamic_shapes import ambiguities, size_constants
from onnxgen.dynamic_shapes.axis_factors import (
    CONVOLUTIONS,
    POOLS,
    AxisFactor,
    NotDynamic,
    Tracked,
    after_reshape,
    grown,
    margins,
    reach,
    stride,
    whole_axis,
)
from onnxgen.dynamic_shapes.rebuild import Rebuilder
from onnxgen.ir.dims import Dim, Dims
from onnxgen.ir.graph import Graph, Node, Value
from onnxgen.recipes.adaptive_pooling import ADAPTIVE_POOL
from onnxgen.semantics.axes import AxisMap
from onnxgen.semantics.evaluation import small_contents
from onnxgen.semantics.operators import VIEWS

# Their results do not grow with the area. A sum's would, and its 1/n has been folded to a number.
_STATISTICS = {
    *("GlobalAveragePool", "GlobalMaxPool", "InstanceNormalization", "Softmax", ADAPTIVE_POOL),
    *("ReduceMax", "ReduceMean", "ReduceMin"),
}
_LARGEST_BLOCK = 8


class Spatial(Rebuilder):
    """Rebuilds a graph for another height or width.

    A stride usually restricts the sizes to a multiple, since the source's padding may have been
    worked out for its own remainder. If all strides belong to convolutions that provably never
    pad, as in wav2vec2, any size is allowed.
    """

    def __init__(self, b: Builder, source: int, size: Dim) -> None:
        super().__init__(b, source, size)
        self._has_padded = self._needs_multiple = False
        self._slacks: dict[tuple[int, Fraction], Fraction] = {}

    @property
    def multiple(self) -> int:
        return super().multiple if self._needs_multiple else 1

    def run(self, graph: Graph) -> None:
        super().run(graph)
        self.warnings += size_constants.review(graph, self)
        self.warnings += ambiguities.review(graph, self)

    def extent(self, factor: AxisFactor) -> Dim:
        if self._slacks.setdefault((factor.extent, factor.rate), factor.slack) != factor.slack:
            self._needs_multiple = True  # Two paths would round differently.
        return super().extent(factor)

    def crossed(
        self, node: Node, axes: AxisMap, operands: Mapping[int, Tracked], label: int
    ) -> list[AxisFactor]:
        if node.op in _STATISTICS:
            return [factor for factor in operands[0].factors if factor.axis == label]
        if node.op in ("MatMul", "ReduceSum") and any(map(self._is_weighted, node.operands)):
            return []
        if node.op == "Concat" or axes.inputs[0] != axes.outputs[0]:
            raise NotDynamic("works across that axis")
        factor = whole_axis(node[0], operands[0], label)
        gain = _gain(node, factor)
        result = grown(node, factor, gain)
        self._has_padded |= node.op == "Pad" or any(node.attrs.get("pads", ()))
        unused = None if self._has_padded or gain >= 1 else _unused_elements(node, factor)
        if unused is not None:
            result = replace(result, slack=(factor.slack + unused) * gain)
        if (gain != 1 and unused is None) or factor not in operands[0].factors:
            self._needs_multiple = True
        return [result]

    def _is_weighted(self, value: Value) -> bool:
        """Whether `value` holds attention weights, which make a sum over positions a mean."""
        if (node := value.node) is None or not self[value].factors:
            return False
        if node.op == "Softmax":
            return any(
                f.axis == value.axis(node.attrs.get("axis", -1)) for f in self[value].factors
            )
        is_passed_on = node.op in (*VIEWS, "Cast", "Expand", "Identity", "Mul")
        return is_passed_on and any(map(self._is_weighted, dict.fromkeys(node.operands)))

    def moved(self, factor: AxisFactor, source: Dims, target: Dims) -> AxisFactor:
        """Follow a reshape, which may cut the axis into small blocks as space-to-depth does."""
        found = after_reshape(factor, source, target)
        if factor.extent == 1:
            if len(source) == len(target) and factor in found and target[factor.axis] == 1:
                return factor
            raise NotDynamic("drops or moves an axis that has shrunk to 1, and would now grow")
        self._needs_multiple |= not found
        for block in range(2, _LARGEST_BLOCK + 1):
            if not found and factor.extent % block == 0 and factor.extent // block > block:
                blocks = replace(factor, extent=factor.extent // block, rate=factor.rate / block)
                found = after_reshape(blocks, source, target)
        return found[0] if found else super().moved(factor, source, target)

    def demand(self, old: Value, factors: Sequence[AxisFactor]) -> Tracked:
        """Resize a tensor of a fixed size, as in a pyramid, to that of the tensor that it meets."""
        node = old.node
        if not node or node.op != "Resize" or self[old].factors:
            return super().demand(old, factors)
        b, x = self.b, self[node[0]].value
        dims = self.readable(self.dims(old, factors))
        resized = {factor.axis for factor in factors}
        if all(x.dims[axis] == 1 for axis in resized):
            kept = [1 if axis in resized else size for axis, size in enumerate(dims)]
            if all(size in (1, new) for size, new in zip(x.dims, kept, strict=True)):
                return Tracked(b.expand(x, dims), tuple(factors))
        # With whole factors, all ways to pick the nearest pixel agree, so the source's is unknown.
        if node.attrs.get("mode") != "linear" or min(resized) < 2 or "axes" in node.attrs:
            return super().demand(old, factors)
        values = self.append(node, [x, None, None, b.sizes(dims)], [dims])
        return Tracked(values[0], tuple(factors))


def _gain(node: Node, factor: AxisFactor) -> Fraction:
    """By how much the result's axis grows with each element of the operand's."""
    op, axis, result = node.op, factor.axis, node.output.dims[factor.axis]
    if op in POOLS and result == 1 and reach(node, axis) == factor.extent:
        raise NotDynamic(
            "covers that whole axis, so it may stand for a global pool or a sliding one"
        )
    if op in (*CONVOLUTIONS, *POOLS):
        return Fraction(1, stride(node, axis))
    if op == "ConvTranspose" and "output_shape" not in node.attrs:
        return Fraction(stride(node, axis))
    if op == "Pad":
        return Fraction(1)
    if op == "Slice" and 2 * sum(margins(node, axis)) < factor.extent:
        return Fraction(1, stride(node, axis))
    if op in ("Resize", "DepthToSpace", "SpaceToDepth") and isinstance(result, int):
        gain = Fraction(result, factor.extent)
        scales = small_contents(node.optional(2)) if op == "Resize" else None
        if 1 in (gain.numerator, gain.denominator) and (scales is None or float(gain) in scales):
            return gain
        raise NotDynamic("resizes that axis by a factor that is not whole")
    raise NotDynamic("works across that axis")


def _unused_elements(node: Node, factor: AxisFactor) -> int | None:
    """How many elements a convolution leaves over at the end, if it provably never pads.

    One whose windows tile the axis may have `same` padding, which is 0 at the source's size.
    """
    if node.op not in CONVOLUTIONS or "auto_pad" in node.attrs:
        return None
    span, hop = reach(node, factor.axis), stride(node, factor.axis)
    count, unused = divmod(factor.extent - span, hop)
    return unused if count < (factor.extent - 1) // hop else None
