"""rnn, gru and lstm against their formulas, stepped in NumPy."""

import numpy as np
import pytest

from irsource.errors import SourceError
from tests.support.graphs import normal
from tests.support.mil_programs import check, operator

STEPS, BATCH, WIDTH, HIDDEN = 5, 7, 3, 4
X = normal(STEPS, BATCH, WIDTH)
FUNCTIONS = {
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "scaled_tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "linear": lambda x: x,
    "hard_sigmoid": lambda x: np.clip(x / 5 + 0.5, 0, 1),
}
ORDERS = [("forward", True), ("reverse", True), ("reverse", False)]


def weights(gates, seed=0):
    rows = gates * HIDDEN
    shapes = {"weight_ih": (rows, WIDTH), "weight_hh": (rows, HIDDEN), "bias": (rows,)}
    return {name: normal(*shape, seed=seed) / 3 for name, shape in shapes.items()}


def stepped(step, states, direction):
    sequence = []
    for x in X if direction == "forward" else X[::-1]:
        states = step(x, *states)
        sequence.append(states[0])
    return [np.stack(sequence), *states]


def compare(name, inputs, results, output_sequence, **arguments):
    expected = results if output_sequence else [results[1][None], *results[1:]]
    settings = {"flexible": (STEPS, BATCH), "tolerance": 1e-4, "output_sequence": output_sequence}
    check(name, {"x": X, **inputs}, expected, **settings, **arguments)


@pytest.mark.parametrize(("direction", "whole"), ORDERS)
@pytest.mark.parametrize("activation", FUNCTIONS)
def test_rnn(direction, whole, activation):
    w, first = weights(1), normal(BATCH, HIDDEN)

    def step(x, h):
        return [FUNCTIONS[activation](x @ w["weight_ih"].T + h @ w["weight_hh"].T + w["bias"])]

    results = stepped(step, [first], direction)
    compare(
        "rnn", {"initial_h": first}, results, whole, direction=direction, activation=activation, **w
    )


@pytest.mark.parametrize(("direction", "whole"), ORDERS)
@pytest.mark.parametrize("reset_after", [False, True])
@pytest.mark.parametrize(("gate", "output"), [("sigmoid", "tanh"), ("hard_sigmoid", "linear")])
def test_gru(direction, whole, reset_after, gate, output):
    w, first = weights(3) | {"input_bias": normal(3 * HIDDEN, seed=1)}, normal(BATCH, HIDDEN)

    def step(x, h):
        def from_state(state):
            return np.split(state @ w["weight_hh"].T + w["bias"], 3, 1)

        xr, xo, xz = np.split(x @ w["weight_ih"].T + w["input_bias"], 3, 1)
        hr, ho, hz = from_state(h)
        r, z = FUNCTIONS[gate](xr + hr), FUNCTIONS[gate](xz + hz)
        o = FUNCTIONS[output](xo + (r * ho if reset_after else from_state(r * h)[1]))
        return [(1 - z) * o + z * h]

    options = {"reset_after": reset_after, "recurrent_activation": gate, "activation": output}
    results = stepped(step, [first], direction)
    compare("gru", {"initial_h": first}, results, whole, direction=direction, **options, **w)


@pytest.mark.parametrize(
    ("direction", "whole"), [*ORDERS, ("bidirectional", True), ("bidirectional", False)]
)
@pytest.mark.parametrize("clip", [None, 0.3])
@pytest.mark.parametrize("names", [("sigmoid", "tanh", "tanh"), ("hard_sigmoid", "relu", "linear")])
def test_lstm(direction, whole, clip, names):
    gate, cell, output = (FUNCTIONS[name] for name in names)
    arguments = dict(
        zip(["recurrent_activation", "cell_activation", "activation"], names, strict=True)
    )
    arguments |= {"clip": clip} if clip else {}

    def one_way(order, suffix, seed):
        w = weights(4, seed) | {"peephole": normal(3 * HIDDEN, seed=seed) / 3}
        arguments.update({name + suffix: value for name, value in w.items()})
        pi, pf, po = np.split(w["peephole"], 3)

        def step(x, h, c):
            i, f, o, z = np.split(x @ w["weight_ih"].T + h @ w["weight_hh"].T + w["bias"], 4, 1)
            c = gate(f + pf * c) * c + gate(i + pi * c) * cell(z)
            c = np.clip(c, -clip, clip) if clip else c
            return [gate(o + po * c) * output(c), c]

        states = list(normal(2, BATCH, HIDDEN, seed=seed))
        return [*states, *stepped(step, states, order)]

    if direction == "bidirectional":
        forward, backward = one_way("forward", "", 0), one_way("reverse", "_back", 1)
        backward[2] = backward[2][::-1]
        h, c, *results = (np.concatenate(pair, -1) for pair in zip(forward, backward, strict=True))
    else:
        h, c, *results = one_way(direction, "", 0)
    inputs = {"initial_h": h, "initial_c": c}
    compare("lstm", inputs, results, whole, direction=direction, **arguments)


def test_weights_of_another_cell_are_refused():
    h = normal(BATCH, HIDDEN)
    with pytest.raises(SourceError, match=r"`weight_ih` must have shape \[12, 3\], not \[16, 3\]"):
        operator("gru", {"x": X, "initial_h": h}, [h[None], h], **weights(4))
