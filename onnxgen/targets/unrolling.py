"""Replaces short recurrent layers and small branches by straight-line code."""

from __future__ import annotations

from collections.abc import Sequence

from onnxgen.building.builder import Builder
from onnxgen.ir.dims import Dim
from onnxgen.ir.graph import Node, Value, fixed
from onnxgen.rewriting.rules import Outcome, rule
from onnxgen.semantics.operators import ELEMENTWISE, NORMS, REDUCTIONS, VIEWS

MOST_STEPS = 32
# Both branches of an If are computed, so each may have only so many nodes.
MOST_BRANCH_NODES = 32
USUAL_ACTIVATIONS = {
    "GRU": ["Sigmoid", "Tanh"],
    "LSTM": ["Sigmoid", "Tanh", "Tanh"],
    "RNN": ["Tanh"],
}
_BIAS, _LENGTHS, _HIDDEN, _PEEPHOLES = 3, 4, 5, 7
# Whatever their operands' values, these raise no error, apart from a division of integers.
_INFALLIBLE = {*ELEMENTWISE, *NORMS, *REDUCTIONS, *VIEWS, "Concat", "Gemm", "MatMul", "Softmax"}


@rule(*USUAL_ACTIVATIONS)
def unroll_recurrent_layer(b: Builder, node: Node) -> Outcome:
    steps, usual = node[0].dims[0], USUAL_ACTIVATIONS[node.op]
    if not isinstance(steps, int) or not 0 < steps <= MOST_STEPS:
        return None
    if node.optional(_LENGTHS) or node.optional(_PEEPHOLES) or "clip" in node.attrs:
        return None
    if list(node.attrs.get("activations", usual)) not in (usual, 2 * usual):
        return None
    directions = [_unrolled(b, node, index) for index in range(node[1].shape[0])]
    # The axis for the direction is the third from the end in every result.
    results = [b.concat(parts, -3) for parts in zip(*directions, strict=True)]
    return [b.refine(new, old.dims) for new, old in zip(results, node.outputs, strict=False)]


def _unrolled(b: Builder, node: Node, direction: int) -> list[Value]:
    """One direction's hidden states [T, 1, B, H], then its last states [1, B, H]."""
    x, width = node[0], node[2].shape[2]

    def operand(index: int, dims: Sequence[Dim]) -> Value:
        given = node.optional(index)
        return b.Gather(given, direction, axis=0) if given else b.full(dims, 0, x.dtype)

    weight, recurrence = operand(1, []), operand(2, [])
    input_bias, hidden_bias = _parts(b, operand(_BIAS, [2 * weight.dims[0]]), 2)
    count = 2 if node.op == "LSTM" else 1
    states = [operand(_HIDDEN + index, [x.dims[1], width]) for index in range(count)]
    projected = b.Add(b.MatMul(x, b.swap_last_axes(weight)), input_bias)
    is_reverse = direction == 1 or node.attrs.get("direction") == "reverse"
    hidden_states = {}
    for time in sorted(range(fixed(x.dims[0], "the length")), reverse=is_reverse):
        states = _step(b, node, b.Gather(projected, time, axis=0), states, recurrence, hidden_bias)
        hidden_states[time] = b.unsqueeze(states[0], [0, 1])
    sequence = b.concat([hidden_states[time] for time in sorted(hidden_states)], 0)
    return [sequence, *(b.unsqueeze(state, [0]) for state in states)]


def _step(
    b: Builder, node: Node, x: Value, states: list[Value], recurrence: Value, bias: Value
) -> list[Value]:
    """The next states, given the projection `x` of the input."""
    hidden = states[0]
    recurrent = b.Gemm(hidden, recurrence, bias, transB=1)
    if node.op == "RNN":
        return [b.Tanh(b.Add(x, recurrent))]
    if node.op == "LSTM":
        input_gate, output_gate, forget_gate, candidate = _parts(b, b.Add(x, recurrent), 4)
        kept = b.Mul(b.Sigmoid(forget_gate), states[1])
        cell = b.Add(kept, b.Mul(b.Sigmoid(input_gate), b.Tanh(candidate)))
        return [b.Mul(b.Sigmoid(output_gate), b.Tanh(cell)), cell]
    from_input, from_hidden = _parts(b, x, 3), _parts(b, recurrent, 3)
    update, reset = (b.Sigmoid(b.Add(from_input[i], from_hidden[i])) for i in (0, 1))
    if node.attrs.get("linear_before_reset"):
        gated = b.Mul(reset, from_hidden[2])
    else:
        gated = _parts(b, b.Gemm(b.Mul(reset, hidden), recurrence, bias, transB=1), 3)[2]
    candidate = b.Tanh(b.Add(from_input[2], gated))
    return [b.Add(b.Mul(b.Sub(1, update), candidate), b.Mul(update, hidden))]


def _parts(b: Builder, x: Value, count: int) -> list[Value]:
    size = x.dims[-1] // count
    return [b.slice(x, -1, index * size, (index + 1) * size) for index in range(count)]


@rule("If")
def compute_both_branches(b: Builder, node: Node) -> Outcome:
    """Turn a small If into Where, if computing the branch that is not taken can do no harm."""
    then, otherwise = node.attrs["then_branch"], node.attrs["else_branch"]
    for graph in then, otherwise:
        computed = [inner for inner in graph.walk() if not inner.output.is_constant]
        if len(computed) > MOST_BRANCH_NODES or not all(map(_is_harmless, computed)):
            return None
    if not all(result.is_static and result.dtype.kind in "fi" for result in node.outputs):
        return None
    for graph in then, otherwise:
        b.graph.nodes += [inner for inner in graph.nodes if inner.alive]
        graph.nodes = []
    condition = b.reshape(node[0], [])
    pairs = zip(then.outputs, otherwise.outputs, strict=True)
    return [b.Where(condition, first, second) for first, second in pairs]


def _is_harmless(node: Node) -> bool:
    divides_integers = node.op in ("Div", "Mod") and not node[0].is_float
    return node.op in _INFALLIBLE and not divides_integers and node.output.is_static
