"""Computes a value of a loop's body ahead of the loop, for all iterations at once."""

from __future__ import annotations

from onnxgen.analysis.algebra import scalar_of
from onnxgen.analysis.loops import Loop
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import Dim, symbols_in
from onnxgen.ir.dtypes import I64
from onnxgen.ir.graph import Node, Value
from onnxgen.semantics.operators import BROADCASTING, RESHAPES, UNARY

DEEPEST = 40
MOST_TRIPS = 1 << 20


class Vectorizer:
    """Vectorizes values in the graph around the loop, with the iterations as a new axis 0.

    `known` starts with the counter. Callers add what they have computed in other ways.
    """

    def __init__(self, b: Builder, loop: Loop) -> None:
        self.b, self.loop = b, loop
        self.known: dict[Value, Value | None] = {}
        self.trips: Dim | None = None
        if (counter := loop.counter) is None or (limit := self._whole(counter.limit)) is None:
            return
        counts = b.Range(counter.start, limit, 1)
        self.trips = counts.dims[0]
        variable = counter.variable.current
        self.known[variable] = b.reshape(
            b.cast(counts, variable.dtype), [self.trips, *variable.dims]
        )

    def _whole(self, limit: Value) -> Value | None:
        """The loop's limit as an int64 scalar."""
        b = self.b
        if (number := scalar_of(limit)) is not None:
            return b.constant(int(number)) if number.is_integer() and number < MOST_TRIPS else None
        return None if limit.is_float else b.cast(b.reshape(self.hoisted(limit), []), I64)

    def hoisted(self, invariant: Value) -> Value:
        """Move the nodes that compute an invariant value out of the body."""
        pending, moved = [invariant], set()
        while pending:
            value = pending.pop()
            if value in self.loop.inner and value.node:
                moved.add(value.node)
                self.loop.inner.difference_update(value.node.outputs)
                pending += value.node.operands
        body = self.loop.body
        self.b.graph.nodes += [node for node in body.nodes if node in moved]
        body.nodes = [node for node in body.nodes if node not in moved]
        return invariant

    def vectorized(self, value: Value, depth: int = DEEPEST) -> Value | None:
        """`value` for all iterations, [trips, *value.dims]; None if it depends on the state."""
        if self.trips is None or not depth or not self._has_invariant_shape(value):
            return None
        if value not in self.loop.varying:
            return self.b.expand(self.hoisted(value), [self.trips, *value.dims])
        if value not in self.known:
            node = value.node
            is_plain = node is not None and not node.exact_types and len(node.outputs) == 1
            found = self._apply(node, depth - 1) if node and is_plain else None
            self.known[value] = found and self.b.reshape(found, [self.trips, *value.dims])
        return self.known[value]

    def _has_invariant_shape(self, value: Value) -> bool:
        atoms = (atom for size in value.dims for atom in symbols_in(size))
        return all(self.b.symbols.witness(atom)[0] not in self.loop.inner for atom in atoms)

    def _apply(self, node: Node, depth: int) -> Value | None:
        b, varying = self.b, self.loop.varying
        if node.op in RESHAPES:
            return self.vectorized(node[0], depth)
        if node.op == "Gather" and node[0] not in varying:
            return self._gather(node, depth)
        if node.op == "Concat":
            parts = [x for part in node.operands if (x := self.vectorized(part, depth))]
            axis = 1 + node.output.axis(node.attrs["axis"])
            return b.concat(parts, axis) if len(parts) == len(node.inputs) else None
        if node.op not in BROADCASTING and not varying.isdisjoint(node.operands[1:]):
            return None
        if node.op == "Gemm" and set(node.attrs) <= {"transB"}:
            return self._product(node, depth)
        if node.op not in UNARY and node.op not in BROADCASTING - {"PRelu"}:
            return None
        operands: list[Value | None] = []
        for value in node.inputs:
            if value is None or value not in varying:
                operands.append(value and self.hoisted(value))
            elif (found := self.vectorized(value, depth)) is None:
                return None
            else:
                operands.append(b.unsqueeze(found, range(1, 1 + node.output.rank - value.rank)))
        return b.op(node.op, *operands, **node.attrs)

    def _gather(self, node: Node, depth: int) -> Value | None:
        b, axis = self.b, node[0].axis(node.attrs.get("axis", 0))
        start = self.loop.offset(node[1]) if node[1].size == 1 else None
        if start == 0 and self.trips == node[0].dims[axis]:
            return b.move_axis(self.hoisted(node[0]), axis, 0)
        indices = self.vectorized(node[1], depth)
        return indices and b.move_axis(b.Gather(self.hoisted(node[0]), indices, axis=axis), axis, 0)

    def _product(self, node: Node, depth: int) -> Value | None:
        x, bias = self.vectorized(node[0], depth), node.optional(2)
        if x is None or (bias and bias.rank > 1 and bias.dims[0] != 1):
            return None
        rows = self.b.reshape(x, [x.dims[0] * x.dims[1], x.dims[2]])
        return self.b.Gemm(rows, *map(self.hoisted, node.operands[1:]), **node.attrs)
