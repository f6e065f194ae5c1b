"""Recurrent layers. Sequences and states are `[Seq, Batch, size, 1, 1]`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from irsource.errors import DAMAGED, SourceError
from mil2onnx.neuralnetwork.graph import Graph
from mil2onnx.neuralnetwork.layers.arguments import EPSILON
from mil2onnx.neuralnetwork.layers.registry import layer
from mil2onnx.neuralnetwork.tensors import Body, Tensor
from mil2onnx.neuralnetwork.weights import weight
from mil2onnx.program import Blob
from mil2onnx.proto.records import Record

# MIL's name for each activation, and the alpha and beta that it stands for. Files mostly hold 0.
_ACTIVATIONS = {
    "sigmoid": ("sigmoid", None),
    "tanh": ("tanh", None),
    "ReLU": ("relu", None),
    "linear": ("linear", (1.0, 0.0)),
    "sigmoidHard": ("hard_sigmoid", (0.2, 0.5)),
    "scaledTanh": ("scaled_tanh", (1.0, 1.0)),
}
_GATES = ("sigmoid", "hard_sigmoid")
# The gates in MIL's order.
_GRU = ("resetGate", "outputGate", "updateGate")
_LSTM = ("inputGate", "forgetGate", "outputGate", "blockInput")
_MOVES = (
    "identity",
    "reshape",
    "squeeze",
    "expand_dims",
    "slice_by_index",
    "split",
    "constexpr_cast",
)
_DEFAULT_CLIP = 50.0
# What converters write for "no clip". A cell gains at most 1 in a step.
_NO_CLIP = 50_000
# From here on tanh is 1 in fp32.
_SATURATED = 10


def _activations(g: Graph, given: Sequence[Record], count: int) -> list[str]:
    names = []
    for activation in given:
        kind = activation.choice()
        if kind not in _ACTIVATIONS:
            raise SourceError(f"a recurrent layer cannot have the activation {kind}", hint=DAMAGED)
        name, meant = _ACTIVATIONS[kind]
        own = getattr(activation, kind)
        if meant and (own.alpha or own.beta) and math.dist(meant, (own.alpha, own.beta)) > EPSILON:
            raise SourceError(
                f"Core ML's {kind} with alpha {own.alpha:g} and beta {own.beta:g} is not known"
            )
        if kind == "scaledTanh":
            g.warn("scaledTanh is read as tanh, as in Apple's tests; the specification differs")
        names.append(name)
    if len(names) != count:
        raise SourceError(f"it needs {count} activations, but has {len(names)}", hint=DAMAGED)
    return names


def _steps(g: Graph, x: Tensor) -> Tensor:
    return g.squeeze(g.ranked(x, 5), [3, 4])


def _states(g: Graph, x: Tensor, given: Sequence[Tensor], count: int, size: int) -> list[Tensor]:
    """The initial states as `[Batch, size]`. An absent one is zeros, and a batch may share one."""
    if len(given) > count:
        raise SourceError(f"it has {count} state(s), but is given {len(given)}", hint=DAMAGED)
    states = []
    for state in given:
        rows = g.reshape(state, [-1, size])
        is_shared = rows.shape[0] == 1 != x.shape[1]
        states.append(g.op("tile", x=rows, reps=g.vector([g.size(x, 1), 1])) if is_shared else rows)
    shape = g.vector([g.size(x, 1), size])
    return states + [g.op("fill", shape=shape, value=0.0) for _ in range(count - len(given))]


def _blobs(g: Graph, results: Sequence[Tensor]) -> list[Tensor]:
    return [g.expand(g.ranked(result, 3), [3, 4]) for result in results]


def _direction(p: Record) -> str:
    return "reverse" if p.reverseInput else "forward"


@layer("simpleRecurrent")
def simple(g: Graph, p: Record, x: Tensor, *states: Tensor) -> list[Tensor]:
    x, size = _steps(g, x), p.outputVectorSize
    results = g.multi(
        "rnn",
        x=x,
        initial_h=_states(g, x, states, 1, size)[0],
        weight_ih=weight(g, p, "weightMatrix", [size, p.inputVectorSize]),
        weight_hh=weight(g, p, "recursionMatrix", [size, size]),
        bias=weight(g, p, "biasVector", [size]) if p.hasBiasVector else None,
        direction=_direction(p),
        output_sequence=p.sequenceOutput,
        activation=_activations(g, [p.activation], 1)[0],
    )
    return _blobs(g, results)


@layer("gru")
def gru(g: Graph, p: Record, x: Tensor, *states: Tensor) -> list[Tensor]:
    x, size = _steps(g, x), p.outputVectorSize
    gate, candidate = _activations(g, p.activations, 2)

    def joined(part: str, *columns: int) -> Tensor:
        return g.concat([weight(g, p, name + part, [size, *columns]) for name in _GRU], 0)

    results = g.multi(
        "gru",
        x=x,
        initial_h=_states(g, x, states, 1, size)[0],
        weight_ih=joined("WeightMatrix", p.inputVectorSize),
        weight_hh=joined("RecursionMatrix", size),
        bias=joined("BiasVector") if p.hasBiasVectors else None,
        direction=_direction(p),
        output_sequence=p.sequenceOutput,
        recurrent_activation=gate,
        activation=candidate,
    )
    return _blobs(g, results)


def _cell(g: Graph, p: Record, gates: Record, suffix: str = "") -> dict[str, Tensor | None]:
    """The weights of one LSTM direction, as arguments of MIL's `lstm`.

    `forgetBias` is ignored: Keras conversions set it, and are right only without the added 1.
    """
    size = p.outputVectorSize

    def joined(part: str, *columns: int, names: Sequence[str] = _LSTM) -> Tensor:
        parts: list[Tensor] = []
        for name in names:
            if name == "forgetGate" and p.params.coupledInputAndForgetGate:
                parts.append(g.binary("mul", parts[0], -1))  # 1 - sigmoid(x) is sigmoid(-x).
            else:
                parts.append(weight(g, gates, name + part, [size, *columns]))
        return g.concat(parts, 0)

    peepholes = p.params.hasPeepholeVectors
    return {
        f"weight_ih{suffix}": joined("WeightMatrix", p.inputVectorSize),
        f"weight_hh{suffix}": joined("RecursionMatrix", size),
        f"bias{suffix}": joined("BiasVector") if p.params.hasBiasVectors else None,
        f"peephole{suffix}": joined("PeepholeVector", names=_LSTM[:3]) if peepholes else None,
    }


def _lstm(
    g: Graph,
    p: Record,
    x: Tensor,
    h: Tensor,
    c: Tensor,
    activations: list[str],
    start: float | None,
    **rest: Any,
) -> list[Tensor]:
    """Add an `lstm` operator. `start` bounds the first cell state, if anything does.

    Every layer clips its cell state, which ONNX's LSTM cannot. The slow loop that can is left
    for the runs that might reach the clip.
    """
    gate, candidate, output = activations
    if p.params.coupledInputAndForgetGate and gate not in _GATES:
        raise SourceError(f"coupled gates with the activation {gate} are not supported")
    names = {"recurrent_activation": gate, "cell_activation": candidate, "activation": output}
    arguments = {"x": x, "initial_h": h, "initial_c": c, **names, **rest}
    run = partial(g.multi, "lstm", output_sequence=p.params.sequenceOutput, **arguments)
    clip, steps = p.params.cellClipThreshold or _DEFAULT_CLIP, x.shape[0]
    if gate not in _GATES or candidate not in ("tanh", *_GATES) or clip < _SATURATED:
        return run(clip=clip)
    if clip >= _NO_CLIP or (steps is not None and start is not None and start + steps <= clip):
        return run()
    if steps == 1 and output == "tanh" and not p.params.hasPeepholeVectors:
        y, h, c = run()
        return [y, h, g.op("clip", x=c, alpha=-clip, beta=clip)]
    largest = g.op("reduce_max", x=g.op("abs", x=c), axes=[0, 1], keep_dims=False)
    reach = g.binary("add", largest, g.reshape(g.held(g.size(x, 0)), []))
    is_safe, bodies = g.binary("less_equal", reach, clip), (Body(), Body())
    for body, limit in zip(bodies, (None, clip), strict=True):
        with g.inside(body):
            body.outputs = run(clip=limit)
    return g.append(
        "cond", {"pred": is_safe}, [Tensor(y.shape) for y in bodies[0].outputs], *bodies
    )


@layer("uniDirectionalLSTM")
def lstm(g: Graph, p: Record, x: Tensor, *states: Tensor) -> list[Tensor]:
    x, cell = _steps(g, x), _cell(g, p, p.weightParams)
    h, c = _states(g, x, states, 2, p.outputVectorSize)
    activations, start = _activations(g, p.activations, 3), _bound(states[1:])
    return _blobs(g, _lstm(g, p, x, h, c, activations, start, direction=_direction(p), **cell))


@layer("biDirectionalLSTM")
def bidirectional_lstm(g: Graph, p: Record, x: Tensor, *states: Tensor) -> list[Tensor]:
    """An LSTM in both directions.

    The states are h and c of the forward direction, and then those of the backward one.
    """
    x, size, (forward, backward) = _steps(g, x), p.outputVectorSize, p.weightParams
    activations = _activations(g, p.activationsForwardLSTM, 3)
    if activations != _activations(g, p.activationsBackwardLSTM, 3):
        raise SourceError("Core ML needs the same activations in both directions", hint=DAMAGED)
    cells, name = _cell(g, p, forward), g.layer_name
    g.layer_name = f"{name}_back"
    cells |= _cell(g, p, backward, "_back")
    g.layer_name = name
    first = _states(g, x, states, 4, size)
    h, c = g.concat(first[::2], 1), g.concat(first[1::2], 1)
    start = _bound(states[1::2])
    y, *last = _lstm(g, p, x, h, c, activations, start, direction="bidirectional", **cells)
    halves = [g.slice(state, 1, at, at + size) for at in (0, size) for state in last]
    return _blobs(g, [y, *halves])


def _bound(states: Sequence[Tensor]) -> float | None:
    """A bound on the magnitude of the initial states, if one is known.

    0 where every state is a constant of zeros, as conversions from PyTorch write them.
    """
    return 0 if all(map(_is_zero, states)) else None


def _is_zero(x: Tensor) -> bool:
    node = x.node
    while node and node.op in _MOVES:
        node = node.arguments["x" if "x" in node.arguments else "source_val"].node
    if node is None or node.op not in ("const", "fill"):
        return False
    value = node.arguments["val" if node.op == "const" else "value"]
    if isinstance(value, Blob):
        return value.weight.state == "stored" and not value.weight.load().any()
    return not value.array.any()
