"""Integers stay exact, and stay on the GPU wherever int32 or fp32 provably holds them."""

import numpy as np
import pytest

from onnxgen.ir.dtypes import BOOL, F32, F64, I8, I16, I32, I64, U8, U32
from onnxgen.targets.web import integers
from tests.support.graphs import build
from tests.support.near_misses import fires, fires_and_agrees, near_misses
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
    "sign of bytes": (lambda b, x: b.Sign(b.cast(x, U8)), lambda x: np.sign(x.astype(U8))),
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


RULES = {
    "Concat": (integers.compute_in_32_bits, lambda b, x: b.concat([b.cast(x, I16)] * 2, 0)),
    "Slice": (integers.slice_integers_by_gathering, lambda b, x: b.slice(x, 0, 1)),
    "Cast": (integers.skip_missing_type, lambda b, x: b.cast(b.cast(x, I64), I32)),
    "Mod": (integers.remainder_by_division, lambda b, x: b.Mod(x, 3)),
    "Neg": (integers.negate_by_subtracting, lambda b, x: b.Neg(x)),
    "Where": (
        integers.wrap_negative_indices,
        lambda b, x: b.Where(b.Less(y := b.cast(x, I64), 0), b.Add(y, 5), y),
    ),
    "MatMulInteger": (
        integers.multiply_bytes_in_floats,
        lambda b, x: b.MatMulInteger(y := b.reshape(b.cast(x, U8), [9, 9]), y),
    ),
}


@near_misses({"is_input": False})
@pytest.mark.parametrize("op", RULES)
def test_constants_are_left_to_be_folded(op, change):
    rule, operation = RULES[op]

    def graph(b, is_input=True):
        return operation(b, b.parameter(81, dtype=I32, is_input=is_input))

    assert fires(rule, graph, **change) == (not change)


@pytest.mark.parametrize("op", ["Slice", "Neg"])
def test_floats_have_their_own_kernels(op):
    rule, operation = RULES[op]
    assert not fires(rule, lambda b: operation(b, b.example(9)))


@near_misses({"middle": F64}, {"middle": U32})
def test_only_missing_integer_types_are_skipped(change):
    def graph(b, middle=I16):
        return b.cast(b.cast(b.example(9, dtype=U8), middle), F32)

    assert fires_and_agrees(integers.skip_missing_type, graph, **change) == (not change)


def test_doubles_are_not_narrowed():
    assert not fires(
        integers.compute_in_32_bits,
        lambda b: b.Neg(b.Clip(b.Clip(b.example(9, dtype=F64), 0, 1), 0, 0.5)),
    )


def test_a_remainder_of_floats_stays():
    assert not fires(integers.remainder_by_division, lambda b: b.Mod(b.example(9), 2, fmod=1))
