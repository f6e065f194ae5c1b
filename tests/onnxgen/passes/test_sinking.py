"""Transposes and reshapes sink until they cancel, and stay where sinking would not gain."""

import numpy as np
import pytest

from onnxgen.ir.dtypes import F32, I32
from onnxgen.passes import sinking
from tests.support.graphs import build, normal
from tests.support.near_misses import fires, fires_and_agrees, near_misses

X, Y = normal(4, 4), normal(4, 4, seed=1)


def flip(b, x):
    return b.swap_last_axes(x)


@pytest.mark.parametrize("target", ["portable", "cpu"])
@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        (lambda b, x, y: b.Add(x, flip(b, x)), X + X.T),
        (lambda b, x, y: b.Mul(flip(b, x), x), X * X.T),
        (lambda b, x, y: b.Where(b.Greater(x, flip(b, x)), x, y), np.where(X > X.T, X, Y)),
        (lambda b, x, y: [b.Sub(x, flip(b, x)), flip(b, x)], [X - X.T, X.T]),
        (lambda b, x, y: [b.Sub(x, flip(b, y)), b.Sub(y, flip(b, x))], [X - Y.T, Y - X.T]),
        (lambda b, x, y: [b.Sub(x, flip(b, y)), flip(b, x), flip(b, y)], [X - Y.T, X.T, Y.T]),
        (
            lambda b, x, y: b.Add(b.unsqueeze(x, [2]), b.unsqueeze(x, [1])),
            X[..., None] + X[:, None],
        ),
    ],
)
def test_a_tensor_that_meets_its_own_transpose(graph, expected, target):
    model = build(graph, X, Y, target=target)
    assert len(model.compiled.rewrites) < 10
    np.testing.assert_allclose(model(X, Y), expected, atol=1e-6)


@near_misses({"is_input": False}, {"users": sinking.MOST_USERS + 1}, {"other": "input"})
def test_a_transpose_sinks_through_arithmetic_only_if_it_then_goes_away(change):
    def graph(b, is_input=True, users=2, other="transposed"):
        x = flip(b, b.parameter(40, 50, is_input=is_input))
        y = flip(b, b.example(40, 50)) if other == "transposed" else b.example(50, 40)
        terms = [b.Mul(x, y if other == "input" else float(n + 2)) for n in range(users)]
        return b.concat([*terms, y], 0)

    rule = sinking.sink_transpose_through_elementwise
    assert fires_and_agrees(rule, graph, **change) == (not change)


@near_misses({"is_shared": False})
def test_a_transpose_sinks_if_the_other_operand_is_transposed_anyway(change):
    def graph(b, is_shared=True):
        x, y = b.example(3, 4), b.example(4, 3)
        b.share(flip(b, y), is_shared)
        return b.Sub(flip(b, x), y)

    rule = sinking.sink_transpose_through_elementwise
    assert fires_and_agrees(rule, graph, **change) == (not change)


def test_the_users_of_a_widely_shared_operand_are_not_searched():
    def graph(b):
        x, y = b.example(3, 4), b.example(4, 3)
        for _ in range(sinking.MOST_USERS):
            b.share(flip(b, y))
        return b.Sub(flip(b, x), y)

    assert not fires(sinking.sink_transpose_through_elementwise, graph)


@near_misses({"is_transposed": False})
def test_a_transpose_sinks_through_a_concat_of_transposes(change):
    def graph(b, is_transposed=True):
        other = flip(b, b.example(4, 4)) if is_transposed else b.example(4, 4)
        return b.concat([flip(b, b.example(4, 3)), other], 0)

    assert fires_and_agrees(sinking.sink_transpose_through_concat, graph, **change) == (not change)


@near_misses({"source": (1,), "target": (1, 1)}, {"other": (3, 1)}, {"source": (1, 2, 3, 4)})
def test_a_reshape_sinks_through_arithmetic_towards_a_lower_rank(change):
    def graph(b, source=(6, 4), target=(2, 3, 4), other=None):
        return b.Sub(b.reshape(b.example(*source), target), b.example(*other or target))

    rule = sinking.sink_reshape_through_elementwise
    assert fires_and_agrees(rule, graph, **change) == (not change)


@near_misses(
    {"source": (12, 2)}, {"perm": (0, 2, 1)}, {"scale": (1, 1, 4)}, {"bias": (3, 4)}, {"outputs": 2}
)
def test_a_view_sinks_through_a_norm_whose_axes_it_leaves_alone(change):
    def graph(b, source=(6, 4), perm=None, scale=(4,), bias=(4,), outputs=1):
        if perm:
            x = b.transpose(b.example(2, 4, 4), perm)
        else:
            x = b.reshape(b.example(*source), [2, 3, 4])
        types = [(F32, x.dims), (F32, [2, 3, 1])][:outputs]
        inputs = [x, b.parameter(*scale), b.parameter(*bias)]
        return b.append("LayerNormalization", inputs, types, {"axis": -1})[0]

    assert fires_and_agrees(sinking.sink_view_through_norm, graph, **change) == (not change)


@near_misses({"is_input": False}, {"axis": 2})
def test_a_reshape_sinks_through_a_slice_of_an_outer_factor(change):
    def graph(b, is_input=True, axis=1):
        packed = b.reshape(b.parameter(50, 60, is_input=is_input), [50, 3, 20])
        return b.slice(packed, axis, 1, 2)

    assert fires_and_agrees(sinking.sink_reshape_through_slice, graph, **change) == (not change)


@near_misses({"is_input": False}, {"dtype": I32}, {"second": (40, 2, 30)}, {"second": None})
def test_reshapes_sink_through_a_concat_if_their_sources_fit_together(change):
    def graph(b, is_input=True, dtype=F32, second=(40, 60)):
        shapes = (40, 60), second or (40, 4, 15)
        parts = [b.parameter(*shape, dtype=dtype, is_input=is_input) for shape in shapes]
        return b.concat([b.reshape(part, [40, 4, 15]) for part in parts], 0 if second else 1)

    assert fires_and_agrees(sinking.sink_reshape_through_concat, graph, **change) == (not change)
