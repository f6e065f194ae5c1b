import numpy as np
import pytest

from onnxgen.ir.dtypes import BOOL, F32, I32
from onnxgen.recipes.control_flow import branch
from onnxgen.targets.unrolling import (
    MOST_BRANCH_NODES,
    MOST_STEPS,
    compute_both_branches,
    unroll_recurrent_layer,
)
from tests.support.graphs import build, normal
from tests.support.near_misses import fires, near_misses

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(b, x, op="LSTM", has_states=True, lengths=None, peepholes=None, **attrs):
    """ONNX Runtime's own kernel gives the expected values."""
    count, gates, states = (
        1 + (attrs.get("direction") == "bidirectional"),
        GATES[op],
        1 + (op == "LSTM"),
    )
    weights = [normal(count, 4 * gates, 3), normal(count, 4 * gates, 4)]
    rest = [
        normal(count, 8 * gates),
        lengths,
        *(normal(count, 2, 4, seed=i) for i in range(states)),
    ]
    rest = [*rest, peepholes] if has_states else []
    return b.multi(op, x, *weights, *rest, outputs=1 + states, hidden_size=4, **attrs)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    "form",
    [
        {},
        {"has_states": False},
        {"op": "RNN"},
        {"op": "GRU"},
        {"op": "GRU", "linear_before_reset": 1},
    ],
    ids=str,
)
def test_unrolled_layers_give_the_kernels_values(form, direction):
    x = normal(5, 2, 3)
    kernel, unrolled = (
        build(lambda b, x: layer(b, x, direction=direction, **form), x, target=target)
        for target in ("portable", "compat")
    )
    assert GATES.keys() & kernel.ops.keys()
    assert not GATES.keys() & unrolled.ops.keys()
    for got, want in zip(unrolled(x), kernel(x), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5, strict=True)


@near_misses(
    {"steps": MOST_STEPS + 1},
    {"dynamic": [0]},
    {"lengths": np.int32([2, 1])},
    {"peepholes": normal(1, 12)},
    {"clip": 1.0},
    {"activations": ["Relu", "Tanh", "Tanh"]},
)
def test_only_short_and_plain_layers_are_unrolled(change):
    def graph(b, steps=3, dynamic=(), **more):
        return layer(b, b.example(steps, 2, 3, dynamic=dynamic), **more)[0]

    assert fires(unroll_recurrent_layer, graph, **change) == (not change)


def test_a_small_branch_becomes_a_choice():
    def graph(b, x):
        is_positive = b.Greater(b.ReduceSum(x), 0)
        return branch(b, is_positive, lambda: [b.Sqrt(x), x], lambda: [b.Mul(x, 2), b.Neg(x)])

    x = np.float32([1, 4, 9])
    model = build(graph, x, target="compat")
    assert "If" not in model.ops
    np.testing.assert_array_equal(model(x), [[1, 2, 3], x])
    np.testing.assert_array_equal(model(-x), [-2 * x, x])


def long_chain(b, x):
    for _ in range(MOST_BRANCH_NODES + 1):
        x = b.Tanh(x)
    return x


@near_misses(
    {"then": long_chain},
    {"then": lambda b, x: b.Gather(x, b.cast(x, I32))},
    {"dtype": I32},
    {"then": lambda b, x: b.Not(x), "dtype": BOOL},
    {"then": lambda b, x: b.concat([x, x], 0)},
)
def test_a_branch_that_is_long_or_could_fail_stays(change):
    def graph(b, then=lambda b, x: b.Div(1, x), dtype=F32):
        x = b.example(3, dtype=dtype)
        return branch(b, b.example(dtype=BOOL), lambda: [then(b, x)], lambda: [x])[0]

    assert fires(compute_both_branches, graph, **change) == (not change)
