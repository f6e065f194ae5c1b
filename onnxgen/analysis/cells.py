"""Matches one step of an LSTM, a GRU or a plain RNN, from the node that gives its new state."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import permutations

from onnxgen.analysis.algebra import is_filled_with
from onnxgen.analysis.linear_forms import Addend, LinearForm, linear_form, unreshaped, width_of
from onnxgen.ir.dtypes import F16, F32
from onnxgen.ir.graph import Node, Value

GATES = ("Sigmoid", "HardSigmoid")
ACTIVATIONS = (*GATES, "Tanh", "Relu")
# How many nodes lie between a GRU's new state and its candidate or its update gate.
BLEND_DEPTH = 3

# The coefficient of each product of distinct variables.
Polynomial = Counter[frozenset[Value]]


@dataclass(frozen=True, eq=False)
class Cell:
    """One step that computes `hidden` [batch, width]. Gates and activations are in ONNX's order.

    Every gate has one projection of each of `sources`, in that order. One source is the old
    hidden state; which one shows only from the step before, except in a GRU (`previous`).
    """

    op: str
    hidden: Value
    width: int
    gates: list[LinearForm]
    activations: list[Node]
    # LSTM: the cell state before and after the step.
    memory: tuple[Value, Value] | None = None
    previous: Value | None = None
    # GRU: the bias that the reset gate scales, or None if the gate applies before the product.
    reset_bias: list[Addend] | None = None
    # GRU: the update gate weighs the candidate, where ONNX's weighs the old state.
    inverts_update: bool = False

    @property
    def sources(self) -> list[Value]:
        return [projection.source for projection in self.gates[0].projections]

    @property
    def sequences(self) -> list[Value | None]:
        return [projection.sequence for projection in self.gates[0].projections]

    @property
    def addends(self) -> list[Addend]:
        return [*(a for gate in self.gates for a in gate.addends), *(self.reset_bias or ())]

    @property
    def parameters(self) -> list[Value]:
        weights = [projection.weight for gate in self.gates for projection in gate.projections]
        return weights + [addend.value for addend in self.addends]


def match_cell(node: Node) -> Cell | None:
    if node.exact_types or node.op not in _MATCHERS or node.output.dtype not in (F16, F32):
        return None
    width = width_of(node.output)
    if not isinstance(width, int) or width < 2 or node.output.is_constant:
        return None
    return next(filter(None, map(_aligned, _MATCHERS[node.op](node, width))), None)


def _aligned(cell: Cell) -> Cell | None:
    """The cell with every gate's projections in one order, if all have the same sources."""
    sources, gates = cell.sources, []
    if len(sources) < 2 or len(set(sources)) < len(sources):
        return None
    for gate in cell.gates:
        by_source = {projection.source: projection for projection in gate.projections}
        if len(gate.projections) != len(sources) or set(by_source) != set(sources):
            return None
        gates.append(LinearForm([by_source[source] for source in sources], gate.addends))
        if [p.sequence for p in gates[-1].projections] != cell.sequences:
            return None
    return replace(cell, gates=gates) if all(a.is_bias for a in cell.addends) else None


def _pairs(value: Value, op: str) -> Iterator[tuple[Value, Value]]:
    """The operands of a binary `op` that does not broadcast, in both orders."""
    node = unreshaped(value).made_by(op)
    if node and all(operand.size == value.size for operand in node.operands):
        first, second = map(unreshaped, node.operands)
        yield from ((first, second), (second, first))


def _gated(value: Value) -> Iterator[tuple[Node, Value]]:
    """Each reading of `value` as a gate times something else."""
    for first, second in _pairs(value, "Mul"):
        if gate := first.made_by(*GATES):
            yield gate, second


def _alike(*gates: Node) -> bool:
    return all((gate.op, gate.attrs) == (gates[0].op, gates[0].attrs) for gate in gates)


def _rnn(node: Node, width: int) -> Iterator[Cell]:
    yield Cell("RNN", node.output, width, [linear_form(node[0], width)], [node])


def _lstm(node: Node, width: int) -> Iterator[Cell]:
    """h = o * act(c), where c = f * old_c + i * act(g)."""
    for o, squashed in _gated(node.output):
        last = squashed.made_by(*ACTIVATIONS)
        for kept, added in _pairs(last[0], "Add") if last else ():
            for f, old in _gated(kept):
                for i, candidate in _gated(added):
                    g = candidate.made_by(*ACTIVATIONS)
                    if last and g and _alike(i, o, f):
                        gates = [linear_form(gate[0], width) for gate in (i, o, f, g)]
                        memory = old, unreshaped(last[0])
                        yield Cell("LSTM", node.output, width, gates, [i, g, last], memory)


def _gru(node: Node, width: int) -> Iterator[Cell]:
    """h = (1 - z) * n + z * old_h, however that is expanded."""
    for z, n in permutations(_nearby_activations(node.output), 2):
        update = linear_form(z[0], width) if z.op in GATES else LinearForm()
        sources = [projection.source for projection in update.projections]
        blend = sources and _expanded(node.output, [z.output, n.output, *sources], BLEND_DEPTH + 1)
        for previous in sources if blend else ():
            for inverts, (a, b) in enumerate(permutations((n.output, previous))):
                wanted = _sum((1, [a]), (-1, [z.output, a]), (1, [z.output, b]))
                # 1 - sigmoid(x) is sigmoid(-x).
                if blend == wanted and (z.op == "Sigmoid" or not inverts):
                    cell = Cell("GRU", node.output, width, [update], [z, n], previous=previous)
                    yield from _with_reset_gate(replace(cell, inverts_update=bool(inverts)))


def _with_reset_gate(cell: Cell) -> Iterator[Cell]:
    """Complete a GRU, whose candidate holds r * (old_h @ R + bias) or (r * old_h) @ R."""
    (z, n), width = cell.activations, cell.width
    candidate = linear_form(n[0], width)

    def completed(r: Node, form: LinearForm, bias: list[Addend] | None) -> Cell:
        return replace(cell, gates=[*cell.gates, linear_form(r[0], width), form], reset_bias=bias)

    for addend in candidate.addends:
        is_whole = addend.width == width and addend.value.size == cell.hidden.size
        for r, scaled in _gated(addend.value) if is_whole else ():
            inner = linear_form(scaled, width)
            if _alike(z, r) and [p.source for p in inner.projections] == [cell.previous]:
                others = [other for other in candidate.addends if other is not addend]
                form = LinearForm(candidate.projections + inner.projections, others)
                yield completed(r, form, inner.addends)
    for projection in candidate.projections:
        for r, scaled in _gated(projection.source):
            if _alike(z, r) and scaled is cell.previous:
                rest = [other for other in candidate.projections if other is not projection]
                form = LinearForm([*rest, replace(projection, source=scaled)], candidate.addends)
                yield completed(r, form, None)


def _nearby_activations(value: Value) -> list[Node]:
    level = [value]
    found: dict[Node, None] = {}
    for _ in range(BLEND_DEPTH):
        nodes = filter(None, (x.made_by("Add", "Sub", "Mul") for x in level))
        level = [unreshaped(operand) for node in nodes for operand in node.operands]
        found |= {node: None for x in level if (node := x.made_by(*ACTIVATIONS))}
    return [node for node in found if node.output.size == value.size]


def _sum(*terms: tuple[int, Collection[Value]]) -> Polynomial:
    total = Polynomial()
    for coefficient, variables in terms:
        total[frozenset(variables)] += coefficient
    return total


def _expanded(value: Value, variables: Collection[Value], depth: int) -> Polynomial | None:
    """`value` as a polynomial in `variables`; None if it has a square or any other operand."""
    value = unreshaped(value)
    if value in variables:
        return _sum((1, [value]))
    if is_filled_with(value, 1):
        return _sum((1, []))
    if is_filled_with(value, -1):
        return _sum((-1, []))
    node = value.made_by("Add", "Sub", "Mul") if depth else None
    if node is None or any(x.size not in (1, value.size) for x in node.operands):
        return None
    left, right = (_expanded(operand, variables, depth - 1) for operand in node.operands)
    if left is None or right is None:
        return None
    if node.op != "Mul":
        (left.update if node.op == "Add" else left.subtract)(right)
        return left
    if any(a & b for a in left for b in right):
        return None
    return _sum(*((left[a] * right[b], a | b) for a in left for b in right))


_MATCHERS = {
    "Mul": _lstm,
    "Add": _gru,
    "Sub": _gru,
    **dict.fromkeys(("Tanh", "Relu", "Sigmoid"), _rnn),
}
