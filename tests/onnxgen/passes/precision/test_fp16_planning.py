import numpy as np
import pytest

from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F16
from tests.support.graphs import Model, normal
from tests.support.transformers import samples, snr, softmax, weight

X, WEIGHTS = normal(8, 64), [weight(64, 64, seed) for seed in range(4)]


def half_products(function, **options):
    """Whether each product computes in fp16, and the model."""
    b = Builder()
    model = Model(
        b, {"y": function(b, b.input("x0", X.dtype, X.shape))}, precision="fp16", **options
    )
    return [node.output.dtype == F16 for node in b.main.walk() if node.op == "Gemm"], model


def through(size):
    """Four layers. The result of the second has about this size."""

    def layers(b, x):
        for matrix, factor in zip(WEIGHTS, [size**0.5, size**0.5, 1, 1], strict=True):
            x = b.Relu(b.MatMul(x, matrix * np.float32(factor)))
            x = (
                b.LayerNormalization(x, np.ones(64, np.float32), epsilon=0.0)
                if matrix is WEIGHTS[2]
                else x
            )
        return x

    return layers


@pytest.mark.parametrize("target", ["portable", "cpu", "cuda", "coreml"])
def test_an_overflow_that_only_samples_show_stays_in_fp32(target):
    assert half_products(through(1e5), target=target)[0][1]
    halves, model = half_products(through(1e5), target=target, calibrate=samples(8, 64))
    assert halves == [True, False, False, True]
    assert model.compiled.accuracy.speedup is None


def test_values_that_fp16_would_flush_stay_in_fp32():
    assert half_products(through(1e-5), calibrate=samples(8, 64))[0] == [True, False, False, True]


def test_ordinary_values_and_masks_run_in_fp16():
    mask = np.float32([0, -3e38] * 32)

    def masked(b, x):
        return b.MatMul(b.Softmax(b.Add(b.MatMul(x, WEIGHTS[0]), mask)), WEIGHTS[1])

    halves, model = half_products(masked, calibrate=samples(8, 64))
    assert halves == [True, True]
    assert snr(model(X), softmax(X @ WEIGHTS[0] + mask) @ WEIGHTS[1]) > 50


def test_the_budget_sees_rounding_that_the_cpu_would_skip():
    def cancelling(b, x):
        y = b.Relu(b.MatMul(x, WEIGHTS[0]))
        y = b.Sub(b.Abs(b.Add(b.MatMul(y, WEIGHTS[1]), 1000.0)), 1000.0)
        return b.MatMul(b.Relu(b.MatMul(b.Relu(y), WEIGHTS[2])), WEIGHTS[3])

    _, loose = half_products(cancelling, calibrate=samples(8, 64), min_snr=1)
    assert loose.compiled.accuracy.snr_db["y"] < 20  # Near 1000, fp16 has steps of a half.
    halves, model = half_products(cancelling, calibrate=samples(8, 64), min_snr=50)
    assert not halves[1]
    assert halves[3]
    assert model.compiled.accuracy.snr_db["y"] >= 50
