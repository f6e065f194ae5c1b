"""Transposes and reshapes sink until they cancel, and stay where sinking would not gain."""

import numpy as np
import pytest

from tests.support.graphs import build, normal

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
