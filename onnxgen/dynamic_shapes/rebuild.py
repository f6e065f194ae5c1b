"""Rebuilds a graph node by node with one size changed, following that size through each operator.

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
)
from onnxgen.dynamic_shapes.axis_maps import AxisMap, axis_map, is_expansion
from onnxgen.dynamic_shapes.copying import Copier
from onnxgen.dynamic_shapes.windows import margins
from onnxgen.ir.dims import Dim, Dims, exact_quotient
from onnxgen.ir.graph import Graph, Node, Value
from onnxgen.semantics.accessors import slices_of
from onnxgen.semantics.operators import RESHAPES

# How many nodes back `conform` looks for the constant or the broadcast that an axis came from.
LONGEST_DEMAND = 40
Factors = dict[int, list[AxisFactor]]


class Rebuilder(Copier):
    """`source` is the size in the old graph, and `size` the one in the new.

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
        places = tuple(AxisFactor(axis, self.source) for axis in axes)
        new = self.b.fresh(old.dtype, self.dims(old, places))
        new.label = old.label
        self.b.graph.inputs.append(new)
        self.values[old] = Tracked(new, places)

    def run(self, graph: Graph) -> None:
        for node in graph.nodes:
            self.visit(node)

    def output(self, old: Value) -> Tracked:
        return self[old]

    def visit(self, node: Node) -> None:
        with self.b.at(node.site):
            if not any(self[value].places for value in node.reads()):
                self.copy(node)
                return
            try:
                self.define(node.outputs, self.rewrite(node))
            except NotDynamic as tie:
                tie.site = tie.site or node.site
                raise

    def extent(self, place: AxisFactor) -> Dim:
        """The size of a factor in the new graph."""
        rate = place.rate
        self._stride = math.lcm(self._stride, rate.denominator)
        self.least = max(self.least, math.ceil(self.source - (place.extent - 1) / rate))
        growth = (self.size - self.source) * rate.numerator + int(place.slack * rate.denominator)
        return place.extent + growth // rate.denominator

    def dims(self, old: Value, places: Sequence[AxisFactor]) -> Dims:
        dims = list(old.dims or (1,) * len(places))
        for place in places:
            if (others := exact_quotient(dims[place.axis], place.extent)) is None:
                raise NotDynamic("meets a tensor whose shape is known only at run time")
            dims[place.axis] = others * self.extent(place)
        return tuple(dims)

    def readable(self, dims: Dims) -> Dims:
        if not all(map(self.b.symbols.can_read, dims)):
            raise NotDynamic("has a shape that is known only at run time")
        return dims

    def rewrite(self, node: Node) -> list[Tracked]:
        """The results of a node that reads the freed size."""
        if node.op == "Shape":  # Shape arithmetic keeps the source's sizes.
            sizes = node[0].dims[node.attrs.get("start", 0) : node.attrs.get("end")]
            return [Tracked(self.b.sizes(self.readable(sizes)))]
        if node.op in RESHAPES and not any(self[x].places for x in node.operands[1:]):
            return [self.reshaped(node, self[node[0]])]
        if (axes := axis_map(node)) is None:
            raise NotDynamic("may mix its elements")
        return self.mapped(node, axes, {index: self[node[index]] for index in axes.inputs})

    def reshaped(self, node: Node, operand: Tracked) -> Tracked:
        old = node.output
        places = tuple(self.moved(place, node[0].dims, old.dims) for place in operand.places)
        with self.b.exact_types(node.exact_types):
            value = self.b.reshape(operand.value, self.readable(self.dims(old, places)))
        return replace(operand, value=value, places=places)

    def moved(self, place: AxisFactor, source: Dims, target: Dims) -> AxisFactor:
        if found := after_reshape(place, source, target):
            return found[0]
        raise NotDynamic("splits that axis")

    def mapped(
        self,
        node: Node,
        axes: AxisMap,
        operands: dict[int, Tracked],
        wanted: Factors | None = None,
    ) -> list[Tracked]:
        """Give all operands the places that any has, or that are `wanted`, and emit the node."""
        factors = self._factors(node, axes, operands, wanted or {})
        for index, labels in axes.inputs.items():
            old = node[index]
            places = [
                place.on(axis)
                for axis, label in enumerate(labels)
                if label in factors and label is not None
                for place in factors[label]
                if old.dims[axis] != 1 or index not in axes.broadcast
                or place.on(axis) in operands[index].places
            ]  # fmt: skip
            if set(places) != set(operands[index].places):
                operands[index] = self.conform(old, places)
        for label in factors.keys() & set(axes.crossed):
            factors[label] = self.crossed(node, axes, operands, label)
        results = [
            tuple(p.on(axis) for axis, label in enumerate(labels) for p in _at(factors, label))
            for labels in axes.outputs
        ]
        return self.emit(node, axes, operands, results)

    def _factors(
        self, node: Node, axes: AxisMap, operands: Mapping[int, Tracked], wanted: Factors
    ) -> Factors:
        """The places on each label, on which the operands must agree."""
        others = (x for index, x in enumerate(node.inputs) if x and index not in axes.inputs)
        if any(self[x].places for x in others):
            raise NotDynamic("takes a parameter that depends on it")
        factors = {label: [place.on(0) for place in found] for label, found in wanted.items()}
        for index, operand in operands.items():
            labels, dims = axes.inputs[index], node[index].dims
            for axis in {place.axis for place in operand.places}:
                if not labels or (label := labels[axis]) is None:
                    raise NotDynamic("works across that axis")
                own = [place.on(0) for place in operand.places if place.axis == axis]
                fewer, factors[label] = sorted((factors.get(label, []), own), key=len)
                is_broadcast = axes.is_parallel(label) and any(
                    result.dims[found.index(label)] != dims[axis]
                    for result, found in zip(node.outputs, axes.outputs, strict=True)
                )
                if is_broadcast or not set(fewer) <= set(factors[label]):
                    raise NotDynamic("combines tensors that do not grow alike")
        return factors

    def crossed(
        self, node: Node, axes: AxisMap, operands: Mapping[int, Tracked], label: int
    ) -> list[AxisFactor]:
        """The places on `label` in the results of a node that works across it."""
        if node.op != "Tile":
            raise NotDynamic("works across that axis")
        count = node.output.dims[label] // node[0].dims[label]
        return [replace(p, outer=p.outer * count) for p in operands[0].places if p.axis == label]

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
        return [Tracked(value, places) for value, places in zip(values, results, strict=True)]

    def _bounds_from_the_ends(self, node: Node, places: Sequence[AxisFactor]) -> list[Value]:
        """`2:126` of 128 becomes `2:-2`, and `0:128` becomes `0:`."""
        b, bounds = self.b, [self[node[1]].value, self[node[2]].value]
        axes = list(slices_of(node) or ())
        for axis in {place.axis for place in places} & set(axes):
            before, after = margins(node, axis)
            ends = before, -after or np.iinfo(bounds[1].dtype).max
            here = b.constant(np.equal(axes, axis))
            bounds = [b.Where(here, end, old) for end, old in zip(ends, bounds, strict=True)]
        return bounds

    def conform(self, old: Value, places: Sequence[AxisFactor]) -> Tracked:
        """`old` with the freed size at `places`, though no input has carried it there.

        A mask tiled to `[1, 1, 128, 128]` shows that its third axis is the length only when it
        meets the scores. Its producers are then emitted again, back to a constant or a broadcast.
        """
        if set(places) == set(self[old].places):
            return self[old]
        key = old, frozenset(places)
        if key not in self.variants:
            self._depth += 1
            try:
                make = self.constant if old.is_constant else self.demand
                self.variants[key] = make(old, places)
            finally:
                self._depth -= 1
        return self.variants[key]

    def demand(self, old: Value, places: Sequence[AxisFactor]) -> Tracked:
        node = old.node
        if node is None:
            hint = f"give that axis of `{old.label}` the same name"
            tie = NotDynamic(f"meets `{old.label or 'a variable'}`, which keeps its size", hint)
            tie.lacking = old, tuple(places)
            raise tie
        if self._depth < LONGEST_DEMAND and set(self[old].places) < set(places):
            if node.op in RESHAPES:
                before = [self.moved(place, old.dims, node[0].dims) for place in places]
                return self.reshaped(node, self.conform(node[0], before))
            if axes := axis_map(node):
                index = node.outputs.index(old)
                wanted: Factors = {}
                for place in places:
                    label = axes.outputs[index][place.axis]
                    if label is not None and axes.is_parallel(label):
                        wanted.setdefault(label, []).append(place)
                operands = {index: self[node[index]] for index in axes.inputs}
                result = self.mapped(node, axes, operands, wanted)[index]
                if set(result.places) == set(places):
                    return result
        raise NotDynamic("meets a tensor that keeps its size")

    def constant(self, old: Value, places: Sequence[AxisFactor]) -> Tracked:
        b = self.b
        if not old.is_static:
            raise NotDynamic("meets a tensor that keeps its size")
        shape, axes = factorized(old.shape, places)
        array = b.known(old)
        assert array is not None
        array, value = array.reshape(shape), b.reshape(self[old].value, shape)
        grown: list[Dim] = list(shape)
        for axis, place in zip(axes, places, strict=True):
            grown[axis] = self.extent(place)
            if (array == array.take([0], axis)).all():
                value = b.slice(value, axis, 0, 1)
            else:
                value = self.cut(value, axis, grown[axis])
        return Tracked(b.reshape(b.expand(value, grown), self.dims(old, places)), tuple(places))

    def cut(self, constant: Value, axis: int, size: Dim) -> Value:
        """Resize a constant that varies along `axis`."""
        raise NotDynamic("uses a constant that varies along that axis")


def _at(factors: Factors, label: int | None) -> list[AxisFactor]:
    return [] if label is None else factors.get(label, [])
