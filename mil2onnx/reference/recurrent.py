"""Recurrent layers. `x` is `[steps, batch, features]`; a reversed run stays reversed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from irsource.arrays import Array
from irsource.numerics import special
from mil2onnx.reference.activations import relu, sigmoid_hard
from mil2onnx.reference.registry import op

Activation = Literal[
    "tanh", "sigmoid", "relu", "linear", "scaled_tanh", "hard_sigmoid", "sigmoid_hard"
]
Direction = Literal["forward", "reverse"]

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": np.tanh,
    "scaled_tanh": np.tanh,
    "sigmoid": special.sigmoid,
    "relu": relu,
    "linear": np.asarray,
    "hard_sigmoid": sigmoid_hard,
    "sigmoid_hard": sigmoid_hard,
}


def _projected(x: Array, weight: Array, bias: Array | None, reverse: bool = False) -> Array:
    projected = (x[::-1] if reverse else x) @ weight.T
    return projected if bias is None else projected + bias


@op("rnn")
def rnn(
    x: Array,
    initial_h: Array,
    weight_ih: Array,
    weight_hh: Array,
    bias: Array | None = None,
    direction: Direction = "forward",
    output_sequence: bool = False,
    activation: Activation = "tanh",
) -> list[Array]:
    h, history = initial_h, []
    for step in _projected(x, weight_ih, bias, direction == "reverse"):
        h = _ACTIVATIONS[activation](step + h @ weight_hh.T)
        history.append(h)
    return [np.stack(history if output_sequence else [h]), h]


@op("gru")
def gru(
    x: Array,
    initial_h: Array,
    weight_ih: Array,
    weight_hh: Array,
    bias: Array | None = None,
    direction: Direction = "forward",
    output_sequence: bool = False,
    recurrent_activation: Activation = "sigmoid",
    activation: Activation = "tanh",
    reset_after: bool = False,
    input_bias: Array | None = None,
) -> list[Array]:
    """A gated recurrent unit.

    With `reset_after`, the reset gate scales the hidden product and `bias`, as in PyTorch.
    """
    gate, squash = _ACTIVATIONS[recurrent_activation], _ACTIVATIONS[activation]
    w_reset, w_new, w_update = np.split(weight_hh, 3)
    b_reset, b_new, b_update = (None,) * 3 if bias is None else np.split(bias, 3)
    h, history = initial_h, []
    for step in _projected(x, weight_ih, input_bias, direction == "reverse"):
        x_reset, x_new, x_update = np.split(step, 3, -1)
        reset = gate(x_reset + _projected(h, w_reset, b_reset))
        update = gate(x_update + _projected(h, w_update, b_update))
        if reset_after:
            new = squash(x_new + reset * _projected(h, w_new, b_new))
        else:
            new = squash(x_new + _projected(reset * h, w_new, b_new))
        h = (1 - update) * new + update * h
        history.append(h)
    return [np.stack(history if output_sequence else [h]), h]


@dataclass(frozen=True)
class _LstmCell:
    gate: Callable[[Array], Array]
    candidate: Callable[[Array], Array]
    output: Callable[[Array], Array]
    clip: float | None

    def run(
        self, steps: Array, h: Array, c: Array, weight: Array, peephole: Array | None
    ) -> tuple[Array, Array, Array]:
        peep_in, peep_forget, peep_out = (0, 0, 0) if peephole is None else np.split(peephole, 3)
        history = []
        for step in steps:
            admit, forget, emit, new = np.split(step + h @ weight.T, 4, -1)
            kept = self.gate(forget + peep_forget * c) * c
            c = kept + self.gate(admit + peep_in * c) * self.candidate(new)
            c = c if self.clip is None else np.clip(c, -self.clip, self.clip)
            h = self.gate(emit + peep_out * c) * self.output(c)
            history.append(h)
        return np.stack(history), h, c


@op("lstm")
def lstm(
    x: Array,
    initial_h: Array,
    initial_c: Array,
    weight_ih: Array,
    weight_hh: Array,
    bias: Array | None = None,
    peephole: Array | None = None,
    weight_ih_back: Array | None = None,
    weight_hh_back: Array | None = None,
    bias_back: Array | None = None,
    peephole_back: Array | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    output_sequence: bool = False,
    recurrent_activation: Activation = "sigmoid",
    cell_activation: Activation = "tanh",
    activation: Activation = "tanh",
    clip: float | None = None,
) -> list[Array]:
    names = recurrent_activation, cell_activation, activation
    gate, candidate, output = (_ACTIVATIONS[name] for name in names)
    cell = _LstmCell(gate, candidate, output, clip)
    steps = _projected(x, weight_ih, bias, direction == "reverse")
    if direction != "bidirectional":
        history, h, c = cell.run(steps, initial_h, initial_c, weight_hh, peephole)
    elif weight_ih_back is None or weight_hh_back is None:
        raise ValueError("a bidirectional layer needs `weight_ih_back` and `weight_hh_back`")
    else:
        hs, cs = np.split(initial_h, 2, -1), np.split(initial_c, 2, -1)
        forth = cell.run(steps, hs[0], cs[0], weight_hh, peephole)
        steps = _projected(x, weight_ih_back, bias_back, reverse=True)
        history, h, c = cell.run(steps, hs[1], cs[1], weight_hh_back, peephole_back)
        halves = zip(forth, (history[::-1], h, c), strict=True)
        history, h, c = (np.concatenate(pair, -1) for pair in halves)
    return [history if output_sequence else h[None], h, c]
