"""Makes the length of a padded sequence dynamic. Each new tensor is the start of the source's.

That holds by itself for operators that treat positions alone. One that works across positions is
allowed only if it looks backwards, or if the source's padding has no effect on it.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from onnxgen.building.builder import Builder
from onnxgen.dynamic_shapes import padding, positions
from onnxgen.dynamic_shapes.axis_factors import (
    CONVOLUTIONS,
    POOLS,
    AxisFactor,
    NotDynamic,
    Tracked,
    factorized,
    grown,
    margins,
    pads,
    stride,
    whole_axis,
)
from onnxgen.dynamic_shapes.padding import ANYTHING, ORDINARY, Fill, exactly
from onnxgen.dynamic_shapes.rebuild import Rebuilder
from onnxgen.ir.dims import Dim, product
from onnxgen.ir.graph import Node, Value
from onnxgen.semantics.accessors import pad_fill, pad_mode
from onnxgen.semantics.axes import AxisMap
from onnxgen.semantics.evaluation import small_contents
from onnxgen.semantics.operators import ELEMENTWISE, RESHAPES

_SUMS = ("ReduceSum", "ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare")
_MOVES = ("Concat", "Expand", "Gather", "Slice", "Split", "Tile", "Transpose")
_LARGEST_READ = 1 << 24
_PICKS = "picks positions that may be padding"
_LEAKS = "lets the padding reach real tokens"


class Length(Rebuilder):
    """Rebuilds a graph for another length. `fills` has the number that pads each input."""

    def __init__(self, b: Builder, source: int, size: Dim, fills: Mapping[str, float]) -> None:
        super().__init__(b, source, size)
        self._fills = fills
        # The old values that are a real token's position, plus the number given.
        self._positions: dict[Value, int] = {}

    def add_input(self, old: Value, axes: Sequence[int]) -> None:
        """Declare an input. A mask padded with 0 is 1 at real tokens, and any other is 0 there."""
        super().add_input(old, axes)
        if axes:
            fill, found = self._fills[old.label or ""], self[old]
            factors = tuple(replace(factor, padding=exactly(fill)) for factor in found.factors)
            self.values[old] = Tracked(found.value, factors, exactly(float(fill == 0)))

    def constant(self, old: Value, factors: Sequence[AxisFactor]) -> Tracked:
        found, array = super().constant(old, factors), self.b.known(old)
        assert array is not None
        shape, axes = factorized(old.shape, factors)
        fills, real = padding.of_constant(array.reshape(shape), axes)
        padded = (
            replace(factor, padding=fill) for factor, fill in zip(factors, fills, strict=True)
        )
        return Tracked(found.value, tuple(padded), real)

    def cut(self, constant: Value, axis: int, size: Dim) -> Value:
        shape = [size if i == axis else None for i in range(constant.rank)]
        return self.b.refine(self.b.slice(constant, axis, 0, size), shape)

    def crossed(
        self, node: Node, axes: AxisMap, operands: Mapping[int, Tracked], label: int
    ) -> list[AxisFactor]:
        op = node.op
        on_label = {
            index: [p for p in operand.factors if axes.inputs[index][p.axis] == label]
            for index, operand in operands.items()
        }
        factors = [factor for found in on_label.values() for factor in found]
        if op == "Tile":
            return super().crossed(node, axes, operands, label)
        if op in ("MatMul", "MatMulInteger", "Softmax", "ArgMax", "ReduceMax", "ReduceMin", *_SUMS):
            reduced = [p for p in operands[0].factors if axes.inputs[0][p.axis] in axes.crossed]
            if len(reduced) != 1 or not _ignores_padding(node, operands[0].real, factors):
                raise NotDynamic(_leak(node))
            if op == "ArgMax" or (positions.is_token_count(node) and operands[0].real.exact == 1):
                self._note_position(node, reduced[0])
            return [replace(reduced[0], padding=exactly(0))]
        index = max(index for index, found in on_label.items() if found)
        factor = whole_axis(node[index], operands[index], label)
        # Nothing is known of the corner where two axes of one length are both padded.
        if factor.rate != 1 or sum(p.axis in axes.crossed for p in operands[index].factors) > 1:
            raise NotDynamic("works across that axis")
        if op not in ("Gather", "GatherND"):
            return _along_time(node, factor)
        origins = self._positions if factor.extent >= self.source else {}
        if not positions.picks_real_tokens(node, factor.axis, self.source, origins):
            raise NotDynamic(_PICKS)
        return []

    def _note_position(self, node: Node, factor: AxisFactor) -> None:
        if factor.extent == self.source and node[0].size == node.output.size * factor.extent:
            self._positions[node.output] = int(node.op != "ArgMax")

    def emit(
        self,
        node: Node,
        axes: AxisMap,
        operands: Mapping[int, Tracked],
        results: Sequence[tuple[AxisFactor, ...]],
    ) -> list[Tracked]:
        emitted = super().emit(node, axes, operands, results)
        if node.op == "ReduceMean" and any(p.axis in axes.crossed for p in operands[0].factors):
            emitted[0] = replace(emitted[0], value=self._mean(node, axes, operands[0].value))
        if node.op == "Softmax":
            return [_forget(emitted[0], keep=axes.crossed)]
        if node.op in ELEMENTWISE or node.op in _MOVES or node.op == "ConstantOfShape":
            return [self._propagate(node, axes, operands, result) for result in emitted]
        is_large = any(p.padding.is_large for x in operands.values() for p in x.factors)
        keep = axes.crossed if node.op == "Pad" and len(axes.crossed) == 1 else ()
        return [_forget(result, keep, ANYTHING if is_large else ORDINARY) for result in emitted]

    def _mean(self, node: Node, axes: AxisMap, x: Value) -> Value:
        """A mean that divides by the source's length, which counts the padding too."""
        b, count = self.b, product(node[0].dims[axis] for axis in axes.crossed)
        total = b.reduce("ReduceSum", x, axes.crossed, bool(node.attrs.get("keepdims", 1)))
        return b.Div(total, b.size(self.readable((count,))[0], x.dtype))

    def _propagate(
        self, node: Node, axes: AxisMap, operands: Mapping[int, Tracked], result: Tracked
    ) -> Tracked:
        """Work out the padding and the real values of a result from those of the operands."""

        def fill_of(index: int, factor: AxisFactor | None) -> Fill:
            operand = operands.get(index) or self[node[index]]
            if factor is None and operand.factors:
                return operand.real
            for own in operand.factors:
                is_same = factor and axes.inputs[index][own.axis] == axes.outputs[0][factor.axis]
                if factor and is_same and own.outer == factor.outer:
                    return own.padding
            if any(own.padding.is_large for own in operand.factors) or operand.real.is_large:
                return ANYTHING
            known = small_contents(_before_resizing(node[index]), _LARGEST_READ)
            return ORDINARY if known is None else padding.spanning(known)

        def combined(factor: AxisFactor | None) -> Fill:
            if node.op == "ConstantOfShape":
                return padding.spanning(node.attrs.get("value", [0]))
            if node.op in ELEMENTWISE:
                fills = [fill_of(i, factor) if x else None for i, x in enumerate(node.inputs)]
                return padding.after_elementwise(node, fills)
            if node.op == "Gather" and not operands[0].factors:
                return ORDINARY
            if node.op != "Concat":
                return fill_of(0, factor)
            if factor and factor.axis in axes.crossed:
                return factor.padding
            return padding.either([fill_of(index, factor) for index in operands])

        factors = tuple(replace(factor, padding=combined(factor)) for factor in result.factors)
        return Tracked(result.value, factors, combined(None))


def _before_resizing(value: Value) -> Value:
    """The constant that another dynamic dimension has cut or repeated, or else `value`."""
    while not value.is_constant and (move := value.made_by("Expand", "Slice", *RESHAPES)):
        value = move[0]
    return value


def _forget(result: Tracked, keep: Collection[int], fill: Fill = ORDINARY) -> Tracked:
    factors = (p if p.axis in keep else replace(p, padding=fill) for p in result.factors)
    return Tracked(result.value, tuple(factors))


def _leak(node: Node) -> str:
    if node.op == "Softmax":
        return "gives weight to the padding, as no mask is shown to hide it"
    return "has a weight for each position" if _has_weight(node) else _LEAKS


def _has_weight(node: Node) -> bool:
    return node.op.startswith("MatMul") and any(x.is_constant for x in node.operands[:2])


def _ignores_padding(node: Node, real: Fill, factors: Sequence[AxisFactor]) -> bool:
    fill = factors[0].padding
    if node.op in ("Softmax", "ReduceMax"):
        return fill.is_masked_beside(real)
    if node.op == "ReduceMin":
        return (-fill).is_masked_beside(-real)
    if node.op == "MatMulInteger" or _has_weight(node):
        return False
    if node.op == "ArgMax" and not positions.is_largest_token(node):
        return False
    return any(factor.padding.exact == 0 for factor in factors)


def _along_time(node: Node, factor: AxisFactor) -> list[AxisFactor]:
    """The result's factors, for an operator that looks only backwards or at padding of 0."""
    op, axis, attrs = node.op, factor.axis, node.attrs
    if op == "Slice" and stride(node, axis) == 1:
        before, after = margins(node, axis)
        if (before, after) == (0, factor.extent - 1):
            return []
        if not after and 2 * before < factor.extent:
            return [grown(node, factor)]
    if op == "Slice":
        raise NotDynamic(_PICKS)
    if op == "Concat":
        return [grown(node, factor)]
    if op == "Pad" and min(amounts := pads(node, axis)) >= 0:
        number = pad_fill(node)
        is_alike = number is not None and padding.spanning(number).exact == factor.padding.exact
        is_alike &= factor.padding.exact is not None
        if pad_mode(node) == "constant" and (not amounts[1] or is_alike):
            return [grown(node, factor)]
    if op in (*CONVOLUTIONS, *POOLS) and stride(node, axis) == 1:
        sees_zeros = op == "Conv" and factor.padding.exact == 0
        if not pads(node, axis)[1] or sees_zeros:
            return [grown(node, factor)]
    if op == "CumSum" and not attrs.get("reverse"):
        return [factor]
    is_forward = op in ("RNN", "GRU", "LSTM") and attrs.get("direction", "forward") == "forward"
    if is_forward and not node.optional(4) and not any(last.uses for last in node.outputs[1:]):
        return [factor]
    raise NotDynamic(_LEAKS)
