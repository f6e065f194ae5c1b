import numpy as np
import pytest

from tests.support.graphs import build

LOW = np.array([[-30, -19, -25, -40, -14.5, -14.4]], np.float32)
EXACT = 1 / (1 + np.exp(-LOW.astype(np.float64)))


@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"target": "coreml"}])
def test_low_scores_keep_their_order(options):
    def graph(b, x):
        scores = b.reduce("ReduceMax", b.reshape(b.Mul(b.Sigmoid(x), 0.5), [6, 1]), [1], False)
        return b.multi("TopK", scores, [4], outputs=2)[1]

    assert build(graph, LOW, **options)(LOW).tolist() == [5, 4, 1, 2]


@pytest.mark.parametrize(
    ("then", "expected"),
    [
        (lambda b, p: p, EXACT),
        (lambda b, p: b.concat([b.Mul(p, p), p], 0), np.concatenate([EXACT**2, EXACT])),
        (lambda b, p: b.Mul(p, LOW), EXACT * LOW),
        (lambda b, p: b.MatMul(p, np.tri(6, dtype=np.float32)), EXACT @ np.tri(6)),
        (lambda b, p: b.Log(p), np.log(EXACT)),
        (lambda b, p: b.Log(b.Add(p, 1e-12)), np.log(EXACT + 1e-12)),
        (lambda b, p: b.Div(p, b.reduce("ReduceSum", p, [1])), EXACT / EXACT.sum()),
        (lambda b, p: b.Mul(p, 1e9), EXACT * 1e9),
        (lambda b, p: b.Greater(p, 1e-12), EXACT > 1e-12),
    ],
)
def test_small_sigmoids_are_exact_where_that_shows(then, expected):
    model = build(lambda b, x: then(b, b.Sigmoid(x)), LOW)
    np.testing.assert_allclose(model(LOW), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "then",
    [
        lambda b, x, p: b.MatMul(b.Mul(x, p), np.ones((6, 3), np.float32)),
        lambda b, x, p: b.MatMul(p, -np.eye(6, dtype=np.float32) + 0.5),
        lambda b, x, p: b.Add(b.Mul(x, p), b.Mul(b.Tanh(x), p)),
        lambda b, x, p: b.Greater(p, 0.25),
        lambda b, x, p: b.ArgMax(b.MatMul(b.Mul(x, p), np.ones((6, 3), np.float32)), axis=1),
        lambda b, x, p: b.Log(b.Add(p, x)),
    ],
)
def test_other_sigmoids_keep_the_fast_kernel(then):
    assert build(lambda b, x: then(b, x, b.Sigmoid(x)), LOW).ops["Sigmoid"] == 1


def test_the_mean_of_an_ensemble_is_exact():
    model = build(lambda b, x, y: b.Mul(b.Add(b.Sigmoid(x), b.Sigmoid(y)), 0.5), LOW, LOW)
    np.testing.assert_allclose(model(LOW, LOW[:, ::-1]), (EXACT + EXACT[:, ::-1]) / 2, rtol=1e-5)


def test_a_sigmoid_in_fp64_is_exact():
    x = LOW.astype(np.float64)
    np.testing.assert_allclose(build(lambda b, x: b.Sigmoid(x), x)(x), EXACT, rtol=1e-12)


@pytest.mark.parametrize(("target", "kernels"), [("cpu", 1), ("cuda", 0)])
def test_a_small_softplus_is_exact(target, kernels):
    x = np.linspace(-60, 100, 641, dtype=np.float32)
    model = build(lambda b, x: b.Softplus(x), x, target=target)
    assert model.ops["Softplus"] == kernels
    np.testing.assert_allclose(model(x), np.logaddexp(0, x.astype(np.float64)), rtol=3e-5)
