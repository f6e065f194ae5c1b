import numpy as np
import pytest

from onnxgen.ir.dtypes import F32
from tests.support.graphs import build, normal

X, BIAS = normal(5, 128), normal(160)
# Channels of very different sizes, one of them empty, need a scale each.
WEIGHT = normal(128, 160) * np.append(np.logspace(-3, 1, 159), 0).astype(np.float32)
HALF = WEIGHT.T.astype(np.float16)
LAYERS = {
    "matmul": (lambda b, x: b.MatMul(b.unsqueeze(x, [0]), WEIGHT), X[None] @ WEIGHT),
    "widened and transposed": (
        lambda b, x: b.Gemm(x, b.cast(b.constant(HALF), F32), BIAS, transB=1),
        X @ WEIGHT + BIAS,
    ),
    "scaled": (
        lambda b, x: b.Gemm(b.swap_last_axes(x), WEIGHT, BIAS, transA=1, alpha=2.0, beta=0.5),
        2 * X @ WEIGHT + BIAS / 2,
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_every_channel_stays_close(name):
    function, expected = LAYERS[name]
    model = build(function, X, flexible=[5], quantize="int8")
    assert model.ops["MatMulInteger"] == 1
    assert model.file_bytes < 1.3 * WEIGHT.size
    assert (np.abs(model(X) - expected) <= 0.1 * np.linalg.norm(WEIGHT, axis=0) + 1e-6).all()


def test_the_largest_products_cannot_saturate_sixteen_bits():
    x, weight = np.ones((4, 128), np.float32), np.ones((128, 128), np.float32)
    model = build(lambda b, x: b.MatMul(x, weight), x, quantize="int8")
    (codes,) = (found.load() for found in model.compiled.weights.values() if found.dtype == np.int8)
    assert 2 * 255 * int(np.abs(codes).max()) < 2**15
    np.testing.assert_allclose(model(x), 128, rtol=1e-5)


def test_one_huge_token_leaves_the_others_their_bits():
    x, weight = X * np.float32([[1e4], [1], [1], [0], [1]]), normal(128, 128)
    error = build(lambda b, x: b.MatMul(x, weight), x, quantize="int8")(x) - x @ weight
    assert (np.linalg.norm(error, axis=1) <= 0.03 * np.linalg.norm(x @ weight, axis=1)).all()


def test_a_shared_weight_is_stored_once():
    def twice(b, x):
        weight = b.constant(normal(128, 128))
        return b.MatMul(b.Relu(b.MatMul(x, weight)), weight)

    model = build(twice, X, quantize="int8")
    assert model.ops["MatMulInteger"] == 2
    assert model.file_bytes < 1.3 * 128 * 128


@pytest.mark.parametrize(
    ("weight", "target", "warning"),
    [(WEIGHT[:, :8], "cpu", "changed nothing"), (WEIGHT, "cuda", "cannot run")],
)
def test_a_request_without_effect_is_a_warning(weight, target, warning):
    model = build(lambda b, x: b.MatMul(x, weight), X, quantize="int8", target=target)
    assert model.ops["MatMulInteger"] == 0
    assert any(warning in message for message in model.warnings)
