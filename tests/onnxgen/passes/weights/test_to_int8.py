import numpy as np
import pytest

from onnxgen.ir.dtypes import F32
from onnxgen.recipes import compression
from tests.support.compressed import Quantized, error, linear
from tests.support.graphs import build, normal
from tests.support.rewrites import cases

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


@pytest.mark.parametrize("inputs", [128, 131, 156])
@pytest.mark.parametrize("make", [np.ones, lambda shape: normal(*shape), lambda s: -np.eye(*s)])
def test_the_largest_products_cannot_saturate_sixteen_bits(inputs, make):
    x, weight = normal(4, inputs), make((inputs, 160)).astype(np.float32)
    model = build(lambda b, x: b.MatMul(x, weight), x, quantize="int8")
    (codes,) = (w.load() for w in model.compiled.weights.values() if w.shape == weight.shape)
    assert codes.dtype == np.int8
    pairs = np.pad(codes.astype(int), [(0, inputs % 2), (0, 0)]).reshape(-1, 2, 160)
    for extreme in np.maximum(pairs, 0), np.minimum(pairs, 0):
        assert 255 * np.abs(extreme.sum(1)).max() < 2**15
    assert np.abs(pairs.sum(1)).max() > 120 or np.abs(pairs).max() == 127
    assert error(model(x), x @ weight) < 0.03


def test_one_huge_token_leaves_the_others_their_bits():
    x, weight = X * np.float32([[1e4], [1], [1], [0], [1]]), normal(128, 128)
    errors = build(lambda b, x: b.MatMul(x, weight), x, quantize="int8")(x) - x @ weight
    assert (np.linalg.norm(errors, axis=1) <= 0.03 * np.linalg.norm(x @ weight, axis=1)).all()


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


def with_exact_types(b, x):
    with b.exact_types():
        return b.MatMul(x, WEIGHT)


@cases(
    {
        "exact types": (with_exact_types, X, X @ WEIGHT),
        "a constant input": (lambda b, x: b.MatMul(b.constant(X), WEIGHT), X, X @ WEIGHT),
        "fp64": (lambda b, x: b.MatMul(x, np.float64(WEIGHT)), np.float64(X), X @ WEIGHT),
        "a batch of one matrix": (lambda b, x: b.MatMul(x, WEIGHT[None]), X, X @ WEIGHT[None]),
        "no rows": (lambda b, x: b.MatMul(x, WEIGHT), X[:0], X[:0] @ WEIGHT),
        "no columns": (lambda b, x: b.MatMul(x, WEIGHT[:, :0]), X, X @ WEIGHT[:, :0]),
        "a weight that is an input": (
            lambda b, x: b.MatMul(b.Neg(x), x),
            WEIGHT[:, :128],
            -WEIGHT[:, :128] @ WEIGHT[:, :128],
        ),
    }
)
def test_other_products_are_no_layers_and_stay_exact(case):
    graph, x, expected = case
    model = build(graph, x, quantize="int8", optimize=False)
    assert (model.ops["MatMulInteger"], model.declined) == (0, [])
    np.testing.assert_allclose(model(x), expected, rtol=1e-5, atol=1e-3)


WIDE = Quantized((160, 256), (160, 1), bits=8)
BLOCKS = Quantized((160, 128), (160, 4), bits=8)
FRACTIONAL = Quantized((160, 128), (160, 1), bits=8, offsets="fractional")


@cases(
    {
        "half of the inputs": (lambda b: b.slice(WIDE(b), 1, 128), WIDE.dense[:, 128:]),
        "a scale for each block": (BLOCKS, BLOCKS.dense),
        "fractional offsets": (FRACTIONAL, FRACTIONAL.dense),
        "float codes": (
            lambda b: compression.scaled(b, b.constant(HALF), b.constant([[2]], F32)),
            2 * HALF,
        ),
    }
)
def test_codes_that_the_kernel_cannot_read_are_quantized_anew(case):
    weight, dense = case
    model = build(lambda b, x: linear(b, x, weight(b)), X, quantize="int8")
    assert model.ops["MatMulInteger"] == 1
    assert error(model(X), X @ dense.T) < 0.03
