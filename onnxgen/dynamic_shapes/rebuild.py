"""Rebuilds a graph node by node with one dimension changed, following it through each operator.

Subclasses say what the change means, and so what is allowed where an operator works across it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from irsource.frontend import Site
from onnxgen.building.builder import Builder
from onnxgen.dynamic_shapes.axis_factors import (
    AxisFactor,
    NotDynamic,
    Tracked,
    after_reshape,
    factorized,
    margins,
)
from onnxgen.dynamic_shapes.copying import Copier
from onnxgen.ir.dims import Dim, Dims, exact_quotient
from onnxgen.ir.graph import Graph, Node, Value
from onnxgen.semantics.accessors import slices_of
from onnxgen.semantics.axes import AxisMap, axis_map, is_expansion
from onnxgen.semantics.operators import RESHAPES

# How many nodes back `conform` looks for the constant or the broadcast that an axis came from.
LONGEST_DEMAND = 40
FactorsByLabel = dict[int, list[AxisFactor]]


class Rebuilder(Copier):
    """Copies a graph in which a dimension has the size `source`, giving it the size `size`.

    Afterwards every tensor is non-empty if `size` is at least `least`, and every stride divides
    evenly if `size - source` is a multiple of `multiple`.
    """

    def __init__(self, b: Builder, source: int, size: Dim) -> None:
        super().__init__(b)
        self.source, self.size = source, size
        self.warnings: list[tuple[str, Site | None]] = []
        self.least = self._stride = 1
        self._depth = 0

    @property
    def multiple(self) -> int:
        return self._stride

    def add_input(self, old: Value, axes: Sequence[int]) -> None:
        factors = tuple(AxisFactor(axis, self.source) for axis in axes)
        new = self.b.fresh(old.dtype, self.dims(old, factors))
        new.label = old.label
        self.b.graph.inputs.append(new)
        self.values[old] = Tracked(new, factors)

    def run(self, graph: Graph) -> None:
        for node in graph.nodes:
            self.visit(node)

    def output(self, old: Value) -> Tracked:
        return self[old]

    def visit(self, node: Node) -> None:
        with self.b.at(node.site):
            if not any(self[value].factors for value in node.reads()):
                self.copy(node)
                return
            try:
                self.define(node.outputs, self.rewrite(node))
            except NotDynamic as refusal:
                refusal.site = refusal.site or node.site
                raise

    def extent(self, factor: AxisFactor) -> Dim:
        """The size of a factor in the new graph."""
        rate = factor.rate
        self._stride = math.lcm(self._stride, rate.denominator)
        self.least = max(self.least, math.ceil(self.source - (factor.extent - 1) / rate))
        growth = (self.size - self.source) * rate.numerator + int(factor.slack * rate.denominator)
        return factor.extent + growth // rate.denominator

    def dims(self, old: Value, factors: Sequence[AxisFactor]) -> Dims:
        dims = list(old.dims or (1,) * len(factors))
        for factor in factors:
            if (others := exact_quotient(dims[factor.axis], factor.extent)) is None:
                raise NotDynamic("meets a tensor whose shape is known only at run time")
            dims[factor.axis] = others * self.extent(factor)
        return tuple(dims)

    def readable(self, dims: Dims) -> Dims:
        if not all(map(self.b.symbols.can_read, dims)):
            raise NotDynamic("has a shape that is known only at run time")
        return dims

    def rewrite(self, node: Node) -> list[Tracked]:
        """The results of a node that reads the dynamic dimension."""
        if node.op == "Shape":  # Shape arithmetic keeps the source's sizes.
            sizes = node[0].dims[node.attrs.get("start", 0) : node.attrs.get("end")]
            return [Tracked(self.b.sizes(self.readable(sizes)))]
        if node.op in RESHAPES and not any(self[x].factors for x in node.operands[1:]):
            return [self.reshaped(node, self[node[0]])]
        if (axes := axis_map(node)) is None:
            raise NotDynamic("may mix its elements")
        return self.mapped(node, axes, {index: self[node[index]] for index in axes.inputs})

    def reshaped(self, node: Node, operand: Tracked) -> Tracked:
        old = node.output
        factors = tuple(self.moved(factor, node[0].dims, old.dims) for factor in operand.factors)
        with self.b.exact_types(node.exact_types):
            value = self.b.reshape(operand.value, self.readable(self.dims(old, factors)))
        return replace(operand, value=value, factors=factors)

    def moved(self, factor: AxisFactor, source: Dims, target: Dims) -> AxisFactor:
        if found := after_reshape(factor, source, target):
            return found[0]
        raise NotDynamic("splits that axis")

    def mapped(
        self,
        node: Node,
        axes: AxisMap,
        operands: dict[int, Tracked],
        wanted: FactorsByLabel | None = None,
    ) -> list[Tracked]:
        """Give all operands the factors that any has, or that are `wanted`, and emit the node."""
        by_label = self._factors_by_label(node, axes, operands, wanted or {})
        for index, labels in axes.inputs.items():
            old = node[index]
            factors = [
                factor.on(axis)
                for axis, label in enumerate(labels)
                if label in by_label and label is not None
                for factor in by_label[label]
                if old.dims[axis] != 1 or index not in axes.broadcast
                or factor.on(axis) in operands[index].factors
            ]  # fmt: skip
            if set(factors) != set(operands[index].factors):
                operands[index] = self.conform(old, factors)
        for label in by_label.keys() & set(axes.crossed):
            by_label[label] = self.crossed(node, axes, operands, label)
        results = [
            tuple(p.on(axis) for axis, label in enumerate(labels) for p in _at(by_label, label))
            for labels in axes.outputs
        ]
        return self.emit(node, axes, operands, results)

    def _factors_by_label(
        self, node: Node, axes: AxisMap, operands: Mapping[int, Tracked], wanted: FactorsByLabel
    ) -> FactorsByLabel:
        """The factors on each label, on which the operands must agree."""
        others = (x for index, x in enumerate(node.inputs) if x and index not in axes.inputs)
        if any(self[x].factors for x in others):
            raise NotDynamic("takes a parameter that depends on it")
        by_label = {label: [factor.on(0) for factor in found] for label, found in wanted.items()}
        for index, operand in operands.items():
            labels, dims = axes.inputs[index], node[index].dims
            for axis in {factor.axis for factor in operand.factors}:
                if not labels or (label := labels[axis]) is None:
                    raise NotDynamic("works across that axis")
                own = [factor.on(0) for factor in operand.factors if factor.axis == axis]
                fewer, by_label[label] = sorted((by_label.get(label, []), own), key=len)
                is_broadcast = axes.is_parallel(label) and any(
                    result.dims[found.index(label)] != dims[axis]
                    for result, found in zip(node.outputs, axes.outputs, strict=True)
                )
                if is_broadcast or not set(fewer) <= set(by_label[label]):
                    raise NotDynamic("combines tensors that do not grow alike")
        return by_label

    def crossed(
        self, node: Node, axes: AxisMap, operands: Mapping[int, Tracked], label: int
    ) -> list[AxisFactor]:
        """The factors on `label` in the results of a node that works across it."""
        if node.op != "Tile":
            raise NotDynamic("works across that axis")
        count = node.output.dims[label] // node[0].dims[label]
        return [replace(p, outer=p.outer * count) for p in operands[0].factors if p.axis == label]

    def emit(
        self,
        node: Node,
        axes: AxisMap,
        operands: Mapping[int, Tracked],
        results: Sequence[tuple[AxisFactor, ...]],
    ) -> list[Tracked]:
        b = self.b
        inputs = [x and operands.get(index, self[x]).value for index, x in enumerate(node.inputs)]
        shapes = [self.dims(old, found) for old, found in zip(node.outputs, results, strict=True)]
        if is_expansion(node):
            with b.exact_types(node.exact_types):
                values = [b.expand(operands[0].value, self.readable(shapes[0]))]
        else:
            if node.op == "ConstantOfShape":
                inputs[0] = b.sizes(self.readable(shapes[0]))
            elif node.op == "Resize" and node.optional(3):
                listed = node.attrs.get("axes", range(node[0].rank))
                inputs[3] = b.sizes(self.readable(tuple(shapes[0][axis] for axis in listed)))
            elif node.op == "Slice":
                inputs[1:3] = self._bounds_from_the_ends(node, results[0])
            values = self.append(node, inputs, shapes)
        return [Tracked(value, factors) for value, factors in zip(values, results, strict=True)]

    def _bounds_from_the_ends(self, node: Node, factors: Sequence[AxisFactor]) -> list[Value]:
        """A Slice's bounds counted from the axis's ends: `2:126` of 128 becomes `2:-2`."""
        b, bounds = self.b, [self[node[1]].value, self[node[2]].value]
        axes = list(slices_of(node) or ())
        for axis in {factor.axis for factor in factors} & set(axes):
            before, after = margins(node, axis)
            ends = before, -after or np.iinfo(bounds[1].dtype).max
            here = b.constant(np.equal(axes, axis))
            bounds = [b.Where(here, end, old) for end, old in zip(ends, bounds, strict=True)]
        return bounds

    def conform(self, old: Value, factors: Sequence[AxisFactor]) -> Tracked:
        """`old` with the dimension at `factors`, though no input has carried it there.

        A mask tiled to `[1, 1, 128, 128]` shows that its third axis is the length only when it
        meets the scores. Its producers are then emitted again, back to a constant or a broadcast.
        """
        if set(factors) == set(self[old].factors):
            return self[old]
        key = old, frozenset(factors)
        if key not in self.variants:
            self._depth += 1
            try:
                make = self.constant if old.is_constant else self.demand
                self.variants[key] = make(old, factors)
            finally:
                self._depth -= 1
        return self.variants[key]

    def demand(self, old: Value, factors: Sequence[AxisFactor]) -> Tracked:
        node = old.node
        if node is None:
            hint = f"give that axis of `{old.label}` the same name"
            refusal = NotDynamic(f"meets `{old.label or 'a variable'}`, which keeps its size", hint)
            refusal.lacking = old, tuple(factors)
            raise refusal
        if self._depth < LONGEST_DEMAND and set(self[old].factors) < set(factors):
            if node.op in RESHAPES:
                before = [self.moved(factor, old.dims, node[0].dims) for factor in factors]
                return self.reshaped(node, self.conform(node[0], before))
            if axes := axis_map(node):
                index = node.outputs.index(old)
                wanted: FactorsByLabel = {}
                for factor in factors:
                    label = axes.outputs[index][factor.axis]
                    if label is not None and axes.is_parallel(label):
                        wanted.setdefault(label, []).append(factor)
                operands = {index: self[node[index]] for index in axes.inputs}
                result = self.mapped(node, axes, operands, wanted)[index]
                if set(result.factors) == set(factors):
                    return result
        raise NotDynamic("meets a tensor that keeps its size")

    def constant(self, old: Value, factors: Sequence[AxisFactor]) -> Tracked:
        b = self.b
        if not old.is_static:
            raise NotDynamic("meets a tensor that keeps its size")
        shape, axes = factorized(old.shape, factors)
        array = b.known(old)
        assert array is not None
        array, value = array.reshape(shape), b.reshape(self[old].value, shape)
        grown: list[Dim] = list(shape)
        for axis, factor in zip(axes, factors, strict=True):
            grown[axis] = self.extent(factor)
            if (array == array.take([0], axis)).all():
                value = b.slice(value, axis, 0, 1)
            else:
                value = self.cut(value, axis, grown[axis])
        return Tracked(b.reshape(b.expand(value, grown), self.dims(old, factors)), tuple(factors))

    def cut(self, constant: Value, axis: int, size: Dim) -> Value:
        """Resize a constant that varies along `axis`."""
        raise NotDynamic("uses a constant that varies along that axis")


def _at(by_label: FactorsByLabel, label: int | None) -> list[AxisFactor]:
    return [] if label is None else by_label.get(label, [])
