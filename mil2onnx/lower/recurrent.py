"""rnn, gru and lstm. A reversed one gives its sequence in the order computed, unlike ONNX's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from irsource.arrays import DType
from irsource.errors import SourceError
from mil2onnx.lower.arguments import require_rank, require_shape
from mil2onnx.lower.registry import op
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import Dim
from onnxgen.ir.dtypes import BOOL, I64
from onnxgen.ir.graph import Graph, Value

Direction = Literal["forward", "reverse"]
Activation = Literal[
    "sigmoid", "tanh", "relu", "linear", "scaled_tanh", "hard_sigmoid", "sigmoid_hard"
]
# ONNX's name for each, and its (alpha, beta) if it takes them.
ACTIVATIONS: dict[str, tuple[str, tuple[float, float] | None]] = {
    "sigmoid": ("Sigmoid", None),
    "tanh": ("Tanh", None),
    "scaled_tanh": ("Tanh", None),
    "relu": ("Relu", None),
    "linear": ("Affine", (1.0, 0.0)),
    "hard_sigmoid": ("HardSigmoid", (0.2, 0.5)),
    "sigmoid_hard": ("HardSigmoid", (0.2, 0.5)),
}
# For each of ONNX's gates, its position in MIL.
GRU_GATES = (2, 0, 1)
LSTM_GATES = (0, 2, 1, 3)
PEEPHOLES = (0, 2, 1)


@dataclass(frozen=True)
class Cell:
    """The weights of one direction, in MIL's layout."""

    weight_ih: Value
    weight_hh: Value
    bias: Value | None
    input_bias: Value | None = None
    peephole: Value | None = None

    def check(self, x: Value, states: Sequence[Value], gates: int) -> None:
        require_rank(x, 3, exact=True)
        require_rank(self.weight_hh, 2, exact=True)
        hidden = self.weight_hh.shape[1]
        require_shape("weight_ih", self.weight_ih, [gates * hidden, x.dims[2]])
        require_shape("weight_hh", self.weight_hh, [gates * hidden, hidden])
        for name, state in zip(("initial_h", "initial_c"), states, strict=False):
            require_shape(name, state, [x.dims[1], hidden])
        vectors = {"bias": self.bias, "input_bias": self.input_bias, "peephole": self.peephole}
        for name, vector in vectors.items():
            if vector is not None:
                require_shape(name, vector, [(3 if name == "peephole" else gates) * hidden])


@op("rnn")
def rnn(
    b: Builder,
    x: Value,
    initial_h: Value,
    weight_ih: Value,
    weight_hh: Value,
    bias: Value | None = None,
    direction: Direction = "forward",
    output_sequence: bool = False,
    activation: Activation = "tanh",
) -> list[Value]:
    cell = Cell(weight_ih, weight_hh, bias)
    results = _layer(b, "RNN", _ordered(b, x, direction), [initial_h], cell, [0], [activation])
    return _results(b, results, output_sequence)


@op("gru")
def gru(
    b: Builder,
    x: Value,
    initial_h: Value,
    weight_ih: Value,
    weight_hh: Value,
    bias: Value | None = None,
    direction: Direction = "forward",
    output_sequence: bool = False,
    recurrent_activation: Activation = "sigmoid",
    activation: Activation = "tanh",
    reset_after: bool = False,
    input_bias: Value | None = None,
) -> list[Value]:
    results = _layer(
        b,
        "GRU",
        _ordered(b, x, direction),
        [initial_h],
        Cell(weight_ih, weight_hh, bias, input_bias),
        GRU_GATES,
        [recurrent_activation, activation],
        linear_before_reset=reset_after,
    )
    return _results(b, results, output_sequence)


@op("lstm")
def lstm(
    b: Builder,
    x: Value,
    initial_h: Value,
    initial_c: Value,
    weight_ih: Value,
    weight_hh: Value,
    bias: Value | None = None,
    peephole: Value | None = None,
    weight_ih_back: Value | None = None,
    weight_hh_back: Value | None = None,
    bias_back: Value | None = None,
    peephole_back: Value | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    output_sequence: bool = False,
    recurrent_activation: Activation = "sigmoid",
    cell_activation: Activation = "tanh",
    activation: Activation = "tanh",
    clip: Value | None = None,
) -> list[Value]:
    activations = [recurrent_activation, cell_activation, activation]

    def run(cell: Cell, order: str, states: Sequence[Value]) -> list[Value]:
        steps = _ordered(b, x, order)
        if clip is not None:
            return _clipped_lstm(b, steps, states, cell, activations, clip)
        return _layer(b, "LSTM", steps, states, cell, LSTM_GATES, activations)

    cell, states = Cell(weight_ih, weight_hh, bias, peephole=peephole), [initial_h, initial_c]
    if direction != "bidirectional":
        return _results(b, run(cell, direction, states), output_sequence)
    if weight_ih_back is None or weight_hh_back is None:
        raise SourceError("both directions need `weight_ih_back` and `weight_hh_back`")
    hidden = weight_hh.shape[-1]
    back = Cell(weight_ih_back, weight_hh_back, bias_back, peephole=peephole_back)
    forward = run(cell, "forward", [b.slice(state, 1, 0, hidden) for state in states])
    backward = run(back, "reverse", [b.slice(state, 1, hidden) for state in states])
    backward[0] = _ordered(b, backward[0], "reverse")
    joined = [b.concat(pair, -1) for pair in zip(forward, backward, strict=True)]
    return _results(b, joined, output_sequence)


def _ordered(b: Builder, sequence: Value, direction: str) -> Value:
    if direction == "forward":
        return sequence
    return b.refine(b.slice(sequence, 0, step=-1), sequence.dims)


def _results(b: Builder, results: list[Value], output_sequence: bool) -> list[Value]:
    return results if output_sequence else [b.unsqueeze(results[1], [0]), *results[1:]]


def _layer(
    b: Builder,
    kind: str,
    x: Value,
    states: Sequence[Value],
    cell: Cell,
    gates: Sequence[int],
    activations: Sequence[str],
    **attrs: Any,
) -> list[Value]:
    """Lower a recurrent layer. The results are the whole sequence, and then each last state."""
    cell.check(x, states, len(gates))
    hidden = cell.weight_hh.shape[1]

    def regated(weight: Value | None, order: Sequence[int] = gates) -> Value:
        if weight is None:
            return b.full([1, len(order) * hidden], 0, x.dtype)
        parts = b.Gather(b.reshape(weight, [len(order), -1]), order) if order[1:] else weight
        return b.cast(b.reshape(parts, [1, *weight.dims]), x.dtype)

    has_bias = cell.bias or cell.input_bias
    names, parameters = zip(*(ACTIVATIONS[name] for name in activations), strict=True)
    sequence, *last = b.multi(
        kind,
        x,
        regated(cell.weight_ih),
        regated(cell.weight_hh),
        b.concat([regated(cell.input_bias), regated(cell.bias)], 1) if has_bias else None,
        None,
        *(b.unsqueeze(b.cast(state, x.dtype), [0]) for state in states),
        regated(cell.peephole, PEEPHOLES) if cell.peephole else None,
        outputs=1 + len(states),
        hidden_size=hidden,
        activations=list(names),
        activation_alpha=[pair[0] for pair in parameters if pair] or None,
        activation_beta=[pair[1] for pair in parameters if pair] or None,
        **attrs,
    )
    return [b.squeeze(sequence, [1]), *(b.squeeze(state, [0]) for state in last)]


def _clipped_lstm(
    b: Builder,
    x: Value,
    states: Sequence[Value],
    cell: Cell,
    activations: Sequence[str],
    clip: Value,
) -> list[Value]:
    """Lower an LSTM with `clip` to a loop.

    ONNX's `clip` bounds what enters the gates and MIL's the cell state, so this is a loop.
    """
    cell.check(x, states, 4)
    dims = [x.dims[1], cell.weight_hh.dims[1]]
    projected = b.MatMul(x, b.swap_last_axes(cell.weight_ih))
    projected = b.Add(projected, cell.bias) if cell.bias else projected
    recurrence = b.swap_last_axes(cell.weight_hh)
    peepholes = _parts(b, cell.peephole, 3) if cell.peephole else []
    high = b.reshape(b.cast(clip, x.dtype), [])
    low = b.Neg(high)

    def gate(entering: Value, index: int, memory: Value) -> Value:
        entering = b.Add(entering, b.Mul(memory, peepholes[index])) if peepholes else entering
        return _activated(b, entering, activations[0])

    with b.inside(Graph()) as body:
        types: list[tuple[DType, list[Dim]]] = [(I64, []), (BOOL, []), *[(x.dtype, dims)] * 2]
        step, going, h, c = body.inputs = [b.fresh(*found) for found in types]
        i, f, o, z = _parts(b, b.Add(b.Gather(projected, step), b.MatMul(h, recurrence)), 4)
        added = b.Mul(gate(i, 0, c), _activated(b, z, activations[1]))
        c = b.Clip(b.Add(b.Mul(gate(f, 1, c), c), added), low, high)
        h = b.Mul(gate(o, 2, c), _activated(b, c, activations[2]))
        body.set_outputs([going, h, c, h])
    operands = [b.size(x.dims[0]), b.constant(True), *states]
    results = [*types[2:], (x.dtype, [x.dims[0], *dims])]
    h, c, sequence = b.append("Loop", operands, results, {"body": body})
    return [sequence, h, c]


def _parts(b: Builder, x: Value, count: int) -> list[Value]:
    size = x.dims[-1] // count
    return [b.slice(x, -1, index * size, (index + 1) * size) for index in range(count)]


def _activated(b: Builder, x: Value, activation: str) -> Value:
    """Apply a gate's activation. The defaults of ONNX's HardSigmoid are MIL's."""
    return x if activation == "linear" else b.op(ACTIVATIONS[activation][0], x)
