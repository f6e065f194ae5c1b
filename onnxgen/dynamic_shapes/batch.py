"""Makes a batch of several rows dynamic. No node may mix the rows or tell them apart."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from onnxgen.dynamic_shapes.axis_factors import AxisFactor, NotDynamic, Tracked
from onnxgen.dynamic_shapes.rebuild import Rebuilder
from onnxgen.ir.dims import Dims
from onnxgen.ir.graph import Graph, Node, Value
from onnxgen.semantics.axes import AxisMap


class Batch(Rebuilder):
    def output(self, old: Value) -> Tracked:
        """An output with its rows, even if it was folded to a constant as `zeros_like(x)` is."""
        if old.is_constant and old.dims[:1] == (self.source,):
            with suppress(NotDynamic):
                return self.conform(old, [AxisFactor(0, self.source)])
        return self[old]

    def rewrite(self, node: Node) -> list[Tracked]:
        if node.subgraphs:
            with self._undone_if_refused():
                return self.branch(node) if node.op == "If" else self._loop(node)
        return super().rewrite(node)

    def emit(
        self,
        node: Node,
        axes: AxisMap,
        operands: Mapping[int, Tracked],
        results: Sequence[tuple[AxisFactor, ...]],
    ) -> list[Tracked]:
        if any(len(factors) > 1 for factors in results):
            raise NotDynamic("pairs each row with every other")
        return super().emit(node, axes, operands, results)

    @contextmanager
    def _undone_if_refused(self) -> Iterator[None]:
        symbols, warned = self.b.symbols.copy(), len(self.warnings)
        try:
            yield
        except NotDynamic:
            self.b.symbols = symbols
            del self.warnings[warned:]
            raise

    @contextmanager
    def subgraph(self) -> Iterator[Graph]:
        with self.scope(Graph()) as graph:
            try:
                yield graph
            except NotDynamic:
                graph.discard()
                raise

    def _shared(self, condition: Value | None) -> Value | None:
        if condition and self[condition].factors:
            raise NotDynamic("may take another path for each row")
        return condition and self[condition].value

    def branch(self, node: Node) -> list[Tracked]:
        flag = self._shared(node[0])
        olds = {name: node.attrs[name] for name in ("then_branch", "else_branch")}
        factors: list[tuple[AxisFactor, ...]] = [()] * len(node.outputs)
        for old in olds.values():  # A trial run finds where each branch leaves the batch.
            with self._trial():
                self.run(old)
                factors = [p or self[x].factors for p, x in zip(factors, old.outputs, strict=True)]
        shapes = [self._stated(x, found) for x, found in zip(node.outputs, factors, strict=True)]
        graphs: dict[str, Graph] = {}
        try:
            for name, old in olds.items():
                with self.subgraph() as graph:
                    self.run(old)
                    graph.set_outputs(self._conform_all(old.outputs, factors))
                graphs[name] = graph
        except NotDynamic:
            for graph in graphs.values():
                graph.discard()
            raise
        return list(map(Tracked, self.append(node, [flag], shapes, dict(graphs)), factors))

    def _loop(self, node: Node) -> list[Tracked]:
        if node.op != "Loop":
            raise NotDynamic("may mix its elements")
        header = [self._shared(node.optional(0)), self._shared(node.optional(1))]
        old, initial = node.attrs["body"], [x for x in node.inputs[2:] if x]
        carried, count = [self[x].factors for x in initial], len(initial)
        while True:  # A variable that starts as a constant gains the batch in the body.
            try:
                with self._undone_if_refused(), self._trial():
                    after = self._body(old, carried)
            except NotDynamic as refusal:
                value, needed = refusal.lacking or (None, ())
                if value not in old.inputs[2:] or carried[old.inputs.index(value) - 2]:
                    raise
                carried[old.inputs.index(value) - 2] = needed
                continue
            grown = [mine or theirs for mine, theirs in zip(carried, after, strict=False)]
            if grown == carried:
                break
            carried = grown
        if any(factors and not x.rank for factors, x in zip(after, old.outputs[1:], strict=True)):
            raise NotDynamic("carries a scalar for each row")
        factors = carried + [tuple(p.on(p.axis + 1) for p in found) for found in after[count:]]
        shapes = [self._stated(x, found) for x, found in zip(node.outputs, factors, strict=True)]
        inputs = [*header, *self._conform_all(initial, carried)]
        with self.subgraph() as graph:
            self._body(old, carried)
            graph.set_outputs(self._conform_all(old.outputs, [(), *carried, *after[count:]]))
        return list(map(Tracked, self.append(node, inputs, shapes, {"body": graph}), factors))

    def _body(
        self, old: Graph, carried: Sequence[tuple[AxisFactor, ...]]
    ) -> list[tuple[AxisFactor, ...]]:
        b, factors = self.b, [(), (), *carried]
        pairs = zip(old.inputs, factors, strict=True)
        b.graph.inputs = [b.fresh(x.dtype, self._stated(x, found)) for x, found in pairs]
        self.define(old.inputs, list(map(Tracked, b.graph.inputs, factors)))
        self.run(old)
        self._shared(old.outputs[0])
        return [self[value].factors for value in old.outputs[1:]]

    @contextmanager
    def _trial(self) -> Iterator[None]:
        symbols, warned = self.b.symbols.copy(), len(self.warnings)
        with self.subgraph() as graph:
            yield
        graph.discard()
        self.b.symbols = symbols
        del self.warnings[warned:]

    def _stated(self, old: Value, factors: Sequence[AxisFactor]) -> Dims:
        """The new shape of a result of control flow, which may differ between paths or turns."""
        for factor in factors:
            self.readable(old.dims[factor.axis : factor.axis + 1])
        return self.dims(old, factors)

    def _conform_all(
        self, olds: Sequence[Value], factors: Sequence[Sequence[AxisFactor]]
    ) -> list[Value]:
        return [self.conform(x, found).value for x, found in zip(olds, factors, strict=True)]
