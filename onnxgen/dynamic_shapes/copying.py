"""Copies nodes into a new graph. The old one is only read, so a failed attempt can be dropped."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from onnxgen.building.builder import Builder
from onnxgen.dynamic_shapes.axis_factors import AxisFactor, Tracked
from onnxgen.ir.dims import Dims
from onnxgen.ir.graph import Graph, Node, Value


class Copier:
    """Copies nodes, and remembers what stands for each old value.

    That is in `values`. `variants` has the same value with other axis factors.
    """

    def __init__(self, b: Builder) -> None:
        self.b = b
        self.values: ChainMap[Value, Tracked] = ChainMap()
        self.variants: ChainMap[tuple[Value, frozenset[AxisFactor]], Tracked] = ChainMap()

    def __getitem__(self, old: Value) -> Tracked:
        return self.values.get(old) or Tracked(old)  # The two graphs share their initializers.

    def define(self, olds: Sequence[Value], results: Sequence[Tracked]) -> None:
        for old, result in zip(olds, results, strict=True):
            self.values[old] = result
            if old.label and old.rank == result.value.rank:
                self.b.label(result.value, old.label)
            if name := old.flat_label or old.label:
                self.b.label_flat(result.value, name)

    @contextmanager
    def scope(self, graph: Graph) -> Iterator[Graph]:
        """Emit into a subgraph, whose values are forgotten afterwards."""
        outer = self.values, self.variants
        self.values, self.variants = self.values.new_child(), self.variants.new_child()
        try:
            with self.b.inside(graph):
                yield graph
        finally:
            self.values, self.variants = outer

    def copy(self, node: Node) -> None:
        b, attrs = self.b, dict(node.attrs)
        for name, old in node.attrs.items():
            if isinstance(old, Graph):
                with self.scope(Graph()) as attrs[name]:
                    b.graph.inputs = [b.fresh(value.dtype, value.dims) for value in old.inputs]
                    self.define(old.inputs, [Tracked(value) for value in b.graph.inputs])
                    for inner in old.nodes:
                        self.copy(inner)
                    b.graph.set_outputs([self[value].value for value in old.outputs])
        inputs = [value and self[value].value for value in node.inputs]
        results = self.append(node, inputs, [value.dims for value in node.outputs], attrs)
        for before, after in zip(node.outputs, results, strict=True):
            after.items, after.is_constant = before.items, before.is_constant
        self.define(node.outputs, [Tracked(value) for value in results])

    def append(
        self,
        node: Node,
        inputs: Sequence[Value | None],
        shapes: Sequence[Dims],
        attrs: dict[str, Any] | None = None,
    ) -> list[Value]:
        """A node like `node`, with other inputs and result shapes."""
        types = [(value.dtype, shape) for value, shape in zip(node.outputs, shapes, strict=True)]
        with self.b.at(node.site), self.b.exact_types(node.exact_types):
            return self.b.append(node.op, inputs, types, node.attrs | (attrs or {}))
