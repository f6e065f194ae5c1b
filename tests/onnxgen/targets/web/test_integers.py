"""Integers stay exact, and stay on the GPU wherever int32 or fp32 provably holds them."""

import numpy as np
import pytest

from onnxgen.ir.dtypes import BOOL, F32, I8, I16, I32, I64, U8
from onnxgen.targets.web import integers
from tests.support.graphs import build
from tests.support.near_misses import fires_and_agrees, near_misses
from tests.support.quantized import codes

X = np.int32([-(2**31), -(2**24) - 1, -300, -129, -7, -1, 0, 1, 7, 128, 300, 2**24 + 1, 2**31 - 1])
ON_THE_GPU = {
    "wrapping cast": (lambda b, x: b.cast(x, I8), lambda x: x.astype(I8)),
    "wrapping sum": (lambda b, x: b.Add(b.cast(x, U8), 200), lambda x: x.astype(U8) + 200),
    "short product": (lambda b, x: b.Mul(b.cast(x, I16), 999), lambda x: x.astype(I16) * 999),
    "wide clip": (lambda b, x: b.Clip(b.cast(x, I64), -5, 5), lambda x: x.clip(-5, 5)),
    "remainder": (lambda b, x: b.Mod(x, 7), lambda x: x % 7),
    "negative divisor": (lambda b, x: b.Mod(x, -7), lambda x: x % -7),
    "truncated remainder": (lambda b, x: b.Mod(x, 7, fmod=1), lambda x: np.fmod(x, 7)),
    "mask": (lambda b, x: b.BitwiseAnd(x, 15), lambda x: x & 15),
    "magnitude": (lambda b, x: b.Abs(x), np.abs),
    "negation": (lambda b, x: b.Neg(x), np.negative),
    "slice": (lambda b, x: b.slice(x, 0, -2, 1, -3), lambda x: x[-2:1:-3]),
    "flags": (lambda b, x: b.concat([b.cast(x, BOOL)] * 2, 0), lambda x: np.tile(x != 0, 2)),
    "pooled bytes": (
        lambda b, x: b.MaxPool(b.reshape(b.cast(x, I8), [1, 1, -1]), kernel_shape=[13]),
        lambda x: x.astype(I8).max(),
    ),
    "floats as bytes": (
        lambda b, x: b.cast(b.Clip(b.Mul(b.cast(x, F32), 0.5), 0, 255), U8),
        lambda x: (x / 2).clip(0, 255).astype(U8),
    ),
}


@pytest.mark.parametrize("name", ON_THE_GPU)
def test_exact_on_the_gpu(name):
    graph, expected = ON_THE_GPU[name]
    model = build(graph, X, target="web")
    np.testing.assert_array_equal(model(X), expected(X))
    assert not model.warnings


ON_THE_CPU = {
    "wide product": (
        lambda b, x: b.cast(b.Mul(b.cast(x, I64), 1000), F32),
        lambda x: (x.astype(I64) * 1000).astype(F32),
    ),
    "large elements": (lambda b, x: b.GatherElements(x, [1, 11]), lambda x: x[[1, 11]]),
    "large floats": (
        lambda b, x: b.cast(b.cast(b.Mul(b.cast(x, F32), 4), I64), F32),
        lambda x: x.astype(F32) * 4,
    ),
    "other mask": (lambda b, x: b.BitwiseAnd(x, 10), lambda x: x & 10),
}


@pytest.mark.parametrize("name", ON_THE_CPU)
def test_what_might_not_fit_stays_exact_with_a_warning(name):
    graph, expected = ON_THE_CPU[name]
    model = build(graph, X, target="web")
    np.testing.assert_array_equal(model(X), expected(X))
    assert "to the CPU" in model.warnings[0]


@near_misses(
    {"dtype": I64}, {"limit": 5}, {"size": -9}, {"size": 2**31}, {"tested": 1}, {"added": 1}
)
def test_negative_indices_wrap_in_int32(change):
    def graph(b, dtype=I32, limit=0, size=9, tested=0, added=0):
        given = [b.cast(b.example(9, dtype=dtype), I64) for _ in range(2)]
        return b.Where(b.Less(given[tested], limit), b.Add(given[added], size), given[0])

    assert fires_and_agrees(integers.wrap_negative_indices, graph, **change) == (not change)


@pytest.mark.parametrize(("terms", "products"), [(258, 1), (4100, 2), (4200, 0)])
def test_integer_products_are_exact_in_floats(terms, products):
    x = np.maximum(codes(U8, 3, terms), 250)
    weight = np.maximum(codes(U8, terms, 4), 250)
    model = build(lambda b, x: b.MatMulInteger(x, weight, b.constant(1, U8)), x, target="web")
    np.testing.assert_array_equal(model(x.astype(I32)), (x.astype(I64) - 1) @ weight)
    assert model.ops["MatMul"] == products


def test_a_zero_point_for_each_row_keeps_the_integer_product():
    def graph(b):
        x, zeros = b.example(2, 2, dtype=U8), b.constant([1, 2], U8)
        return b.MatMulInteger(x, b.constant([[1, 2], [3, 4]], U8), None, zeros)

    assert not fires_and_agrees(integers.multiply_bytes_in_floats, graph)
