"""Operators that only select and copy work on the uint8 codes, where that gives the same."""

import numpy as np

from onnxgen.ir.dtypes import F32, I32
from onnxgen.passes.integer.activations import dequantize_codes, move_codes
from tests.support.quantized import codes, dequantize
from tests.support.rewrites import cases, check_rules

Q = codes(np.uint8, 1, 2, 4, 4)
X, SCALES = (Q - 100.0) / 8, np.float32([1, 2, 3, 4])
RULES, PADS = [move_codes, dequantize_codes], [0, 0, 0, 1, 0, 0, 0, 0]


def padded(x, **settings):
    return np.pad(x, [(0, 0), (0, 0), (0, 0), (1, 0)], **settings)


def pooled(x):
    return x.max((2, 3), keepdims=True)


@cases(
    {
        "a transpose": (lambda b, x: b.swap_last_axes(x), X.mT),
        "a limit at a code": (lambda b, x: b.swap_last_axes(b.Relu(x)), X.clip(0).mT),
        "a pool": (lambda b, x: b.MaxPool(x, kernel_shape=[4, 4]), pooled(X)),
        "a fill that has a code": (
            lambda b, x: b.Pad(x, PADS, 0.5),
            padded(X, constant_values=0.5),
        ),
        "an unused fill": (lambda b, x: b.Pad(x, PADS, 0.3, mode="edge"), padded(X, mode="edge")),
    }
)
def test_the_codes_are_moved(case):
    graph, expected = case
    check_rules(RULES, lambda b, q: graph(b, dequantize(b, q)), [Q], expected, fires=True)


@cases(
    {
        "a scale for each column": (
            lambda b, x: b.swap_last_axes(b.Mul(x, SCALES)),
            (X * SCALES).mT,
        ),
        "a scale of zero": (lambda b, x: b.swap_last_axes(b.Mul(x, 0.0)), 0 * X),
        "a limit between codes": (lambda b, x: b.swap_last_axes(b.Max(x, 0.06)), X.clip(0.06).mT),
        "a fill between codes": (lambda b, x: b.Pad(x, PADS, 0.3), padded(X, constant_values=0.3)),
        "two scales": (lambda b, x: b.concat([x, b.Mul(x, 2.0)], 0), np.concatenate([X, 2 * X])),
        "a negative scale": (lambda b, x: b.MaxPool(b.Neg(x), kernel_shape=[4, 4]), pooled(-X)),
        "a pool with indices": (
            lambda b, x: b.multi("MaxPool", x, outputs=2, kernel_shape=[4, 4])[0],
            pooled(X),
        ),
        "interpolation": (
            lambda b, x: b.Resize(x, None, np.float32([1, 1, 1, 0.5]), mode="linear"),
            (X[..., ::2] + X[..., 1::2]) / 2,
        ),
        "no uint8 kernel": (
            lambda b, x: b.SpaceToDepth(x, blocksize=4),
            X.transpose(0, 2, 3, 1).reshape(1, 32, 1, 1),
        ),
    }
)
def test_the_floats_are_moved(case):
    graph, expected = case
    check_rules(RULES, lambda b, q: graph(b, dequantize(b, q)), [Q], expected)


SIGNED, WIDE = Q.view(np.int8), Q.astype(I32)


@cases(
    {
        "scaled integers": (lambda b, q: b.Mul(b.cast(q, I32), 3), Q, 3 * WIDE),
        "unsigned, with a negative offset": (
            lambda b, q: b.Sub(b.cast(b.Clip(q, 10, 255), np.dtype(np.uint32)), 10),
            Q,
            Q.clip(10) - 10,
        ),
        "int32 in the range of a byte": (lambda b, x: b.cast(b.BitwiseAnd(x, 255), F32), WIDE, Q),
        "int8 as it is": (lambda b, q: q, SIGNED, SIGNED),
    }
)
def test_integers_that_are_no_uint8_codes(case):
    graph, x, expected = case
    check_rules(RULES, lambda b, x: b.swap_last_axes(graph(b, x)), [x], expected.mT)


def test_an_int8_input_is_dequantized_as_it_is():
    check_rules(RULES, dequantize, [SIGNED], (SIGNED - 100.0) / 8)
