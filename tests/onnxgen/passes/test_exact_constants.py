"""A fusion keeps the source's constants, also those that were rounded to fp16."""

import math

import numpy as np
import pytest

from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32
from tests.support.graphs import Model, build, normal

X = (normal(3, 768) * 2 + 1).astype(np.float16)
WIDE = X.astype(np.float64)


def half(number):
    return np.float16(number)


def check(graph, expected, fused):
    model = build(lambda b, x: b.cast(graph(b, x), F32), X)
    assert model.ops[fused] == 1
    np.testing.assert_allclose(model(X), expected, rtol=2e-6, atol=6e-6)


def test_gelu():
    def graph(b, x):
        return b.Mul(b.Mul(x, 0.5), b.Add(b.Erf(b.Mul(x, half(0.5**0.5))), 1))

    check(graph, WIDE / 2 * (1 + np.vectorize(math.erf)(WIDE * float(half(0.5**0.5)))), "Gelu")


@pytest.mark.parametrize(("cubic", "fused"), [(0.044715, "Gelu"), (0.04476, "Tanh")])
def test_tanh_gelu(cubic, fused):
    root, cubic = half((2 / math.pi) ** 0.5), half(cubic)

    def graph(b, x):
        inner = b.Mul(b.Add(x, b.Mul(b.Mul(b.Mul(x, x), x), cubic)), root)
        return b.Mul(b.Mul(x, 0.5), b.Add(b.Tanh(inner), 1))

    check(graph, WIDE / 2 * (1 + np.tanh(float(root) * (WIDE + float(cubic) * WIDE**3))), fused)


def test_hard_sigmoid():
    def graph(b, x):
        return b.Mul(b.Clip(b.Add(x, 3), 0, 6), half(1 / 6))

    check(graph, np.clip(WIDE + 3, 0, 6) * float(half(1 / 6)), "HardSigmoid")


def scaled_sum(b, x, factor):
    return b.Mul(b.reduce("ReduceSum", x, [-1]), factor)


def rms_norm(b, x, factor):
    return b.Div(x, b.Sqrt(b.Add(scaled_sum(b, b.Mul(x, x), factor), 0.125)))


def expected_rms_norm(x, factor):
    return x / np.sqrt((x * x).sum(-1, keepdims=True) * float(factor) + 0.125)


@pytest.mark.parametrize("factor", [half(1 / 767), half(1 / 768)])
def test_the_factor_of_a_variance(factor):
    def graph(b, x):
        return rms_norm(b, b.Sub(x, b.reduce("ReduceMean", x, [-1])), factor)

    centered = WIDE - WIDE.mean(-1, keepdims=True)
    check(graph, expected_rms_norm(centered, factor), "LayerNormalization")
    check(lambda b, x: rms_norm(b, x, factor), expected_rms_norm(WIDE, factor), "RMSNormalization")


def test_a_rounded_mean_is_subtracted_before_an_rms_norm():
    factor = half(1 / 768)
    centered = WIDE - WIDE.sum(-1, keepdims=True) * float(factor)
    check(
        lambda b, x: rms_norm(b, b.Sub(x, scaled_sum(b, x, factor)), factor),
        expected_rms_norm(centered, factor),
        "RMSNormalization",
    )


@pytest.mark.parametrize("centered", [False, True])
@pytest.mark.parametrize("shape", [(2, 0), (0, 4)])
def test_a_norm_of_nothing(shape, centered):
    b = Builder()
    x = b.input("x", F32, [size or None for size in shape])
    x = b.Sub(x, b.reduce("ReduceMean", x, [-1])) if centered else x
    y = b.Div(x, b.Sqrt(b.Add(b.reduce("ReduceMean", b.Mul(x, x), [-1]), 0.125)))
    assert Model(b, {"y": y})(np.zeros(shape, np.float32)).shape == shape
