import numpy as np
import pytest

from onnxgen.ir.dtypes import F32, F64, I32
from onnxgen.passes import hard_activations
from tests.support.graphs import build, normal
from tests.support.near_misses import fires_and_agrees, near_misses

X = np.linspace(-8, 8, 4 * 8 * 8, dtype=np.float32).reshape(1, 4, 8, 8)
GATE = np.clip(X.astype(float) + 3, 0, 6) / 6
SIXTH = float(np.float16(1 / 6))


def relu6(b, x):
    return b.Clip(b.Add(x, 3), 0, 6)


def coremltools_swish(b, x, threshold=-3):
    kept = b.Where(b.Less(x, threshold), 0, x)
    return b.Mul(kept, b.HardSigmoid(kept, alpha=1 / 6, beta=0.5))


GATES = {
    "relu6": lambda b, x: b.Div(relu6(b, x), 6),
    "six digits": lambda b, x: b.Mul(relu6(b, x), 0.166667),
    "onnx": lambda b, x: b.Clip(b.Add(b.Mul(x, 1 / 6), 0.5), 0, 1),
    "paddle": lambda b, x: b.Add(b.Div(b.Clip(x, -3, 3), 6), 0.5),
    "min of relu": lambda b, x: b.Div(b.Min(b.Relu(b.Add(x, 3)), 6), 6),
    "max of min": lambda b, x: b.Max(0, b.Min(1, b.Div(b.Add(x, 3), 6))),
    "clamped again": lambda b, x: b.Clip(b.HardSigmoid(x, alpha=1 / 6, beta=0.5), 0, 1),
}
SWISHES = {
    **{name: lambda b, x, gate=gate: b.Mul(gate(b, x), x) for name, gate in GATES.items()},
    "divided last": lambda b, x: b.Div(b.Mul(x, relu6(b, x)), 6),
    "divided first": lambda b, x: b.Mul(b.Div(x, 6), relu6(b, x)),
    "coremltools": coremltools_swish,
    "floor": lambda b, x: b.Mul(b.Max(x, -3), GATES["onnx"](b, x)),
}


def checked(graph, expected):
    model = build(graph, X)
    np.testing.assert_allclose(model(X), expected, rtol=1e-5, atol=1e-6)
    return model.ops


@pytest.mark.parametrize("name", GATES)
def test_hard_sigmoid(name):
    assert checked(GATES[name], GATE) == {"HardSigmoid": 1}


@pytest.mark.parametrize("name", SWISHES)
def test_hard_swish(name):
    assert checked(SWISHES[name], X * GATE) == {"HardSigmoid": 1, "Mul": 1}


def test_a_threshold_that_cuts_into_the_gate_stays():
    checked(lambda b, x: coremltools_swish(b, x, -2.9), np.where(X < -2.9, 0, X * GATE))


def test_a_rounded_offset_is_kept():
    checked(lambda b, x: b.Add(b.Mul(b.Clip(x, -3, 3), SIXTH), 0.5), X.clip(-3, 3) * SIXTH + 0.5)


@pytest.mark.parametrize(
    ("graph", "expected", "ops"),
    [
        (lambda b, x: b.Relu(b.Clip(x, 0, 6)), X.clip(0, 6), {"Clip": 1}),
        (lambda b, x: b.Max(b.Relu(x), -1), X.clip(0), {"Relu": 1}),
        (lambda b, x: b.Min(b.Relu(x), 6), X.clip(0, 6), {"Clip": 1}),
        (lambda b, x: b.Max(b.Relu(x), 1), X.clip(1), {"Relu": 1, "Max": 1}),
        (lambda b, x: b.Min(b.Relu(x), -1), -np.ones_like(X), {"Relu": 1, "Min": 1}),
    ],
)
def test_clamps_of_clamps(graph, expected, ops):
    assert checked(graph, expected) == ops


@pytest.mark.parametrize(("escapes", "products"), [(False, 2), (True, 3)])
def test_a_rounded_sixth_joins_the_next_weights(escapes, products):
    squeeze, project = normal(4, 4, 1, 1), normal(3, 4, 1, 1)

    def graph(b, x):
        y = b.Mul(b.Mul(x, relu6(b, x)), SIXTH)
        gate = b.Sigmoid(b.Conv(b.reduce("ReduceMean", y, [2, 3]), squeeze))
        return [b.Conv(b.Mul(y, gate), project), y if escapes else x]

    y = X * GATE * 6 * SIXTH
    gate = 1 / (1 + np.exp(-np.einsum("oc,nc->no", squeeze[..., 0, 0], y.mean((2, 3)))))
    expected = np.einsum("oc,nchw,nc->nohw", project[..., 0, 0], y, gate)
    model = build(graph, X)
    np.testing.assert_allclose(model(X)[0], expected, rtol=1e-5, atol=1e-5)
    assert model.ops["Mul"] == products


@near_misses(
    {"dtype": I32},
    {"is_input": False},
    {"bound": [[-1]]},
    {"bound": [-1, 1] * 35},
    {"inner": (3, 2), "bound": 3},
)
def test_a_clamp_below_the_range_of_its_operand_is_dropped(change):
    def graph(b, dtype=F32, is_input=True, inner=(0, 6), bound=-1):
        return b.Max(b.Clip(b.parameter(70, dtype=dtype, is_input=is_input), *inner), bound)

    assert fires_and_agrees(hard_activations.drop_noop_clamp, graph, **change) == (not change)


@near_misses(
    {"dtype": F64},
    {"low": None, "scale": 0, "offset": 1},
    {"low": 6, "high": 0, "scale": -1 / 6, "offset": 1},
    {"low": -1},
    {"high": 5},
    {"slope": 0},
    {"slope": [[2]]},
    {"source": F64},
    {"is_shared": True},
)
def test_a_clamp_that_is_mapped_onto_zero_to_one_is_a_hard_sigmoid(change):
    def graph(
        b, dtype=F32, source=None, slope=2, low=0, high=6, scale=1 / 6, offset=0, is_shared=False
    ):
        x = b.Mul(b.cast(b.example(70, dtype=source or dtype), dtype), slope)
        clamped = b.Min(x, high) if low is None else b.Clip(x, low, high)
        return b.Add(b.Mul(b.share(clamped, is_shared), scale), offset)

    assert fires_and_agrees(hard_activations.fuse_hard_sigmoid, graph, **change) == (not change)


@near_misses({"fill": 1}, {"tests_another": True})
def test_only_a_threshold_that_zeroes_its_own_operand_is_dropped(change):
    def graph(b, fill=0, tests_another=False):
        x = b.example(70)
        kept = b.Where(b.Less(b.example(70) if tests_another else x, -3), fill, x)
        return b.Mul(kept, b.HardSigmoid(kept, alpha=1 / 6, beta=0.5))

    rule = hard_activations.drop_threshold_under_gate
    assert fires_and_agrees(rule, graph, **change) == (not change)
