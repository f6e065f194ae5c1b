import math
import operator as python

import numpy as np
import pytest

from tests.support.graphs import normal
from tests.support.mil_programs import check

X = np.array([[-0.75, -0.25, 0], [0.25, 0.5, 0.875]], np.float32)
INTEGERS = np.array([-7, -6, 0, 6, 7, 2**24 + 1], np.int32)
erf = np.vectorize(math.erf)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.mark.parametrize(
    ("name", "constants", "function"),
    [
        *((name, {}, getattr(np, name)) for name in ("abs", "ceil", "floor", "sign", "square")),
        *((name, {}, getattr(np, name)) for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh")),
        *((f"a{name}", {}, getattr(np, f"arc{name}")) for name in ("cos", "sin", "tan", "tanh")),
        *((name, {}, getattr(np, name)) for name in ("exp", "exp2", "round")),
        ("erf", {}, erf),
        ("inverse", {"epsilon": 1.0}, lambda x: 1 / (x + 1)),
        ("log", {"epsilon": 1.0}, np.log1p),
        ("rsqrt", {"epsilon": 1.0}, lambda x: (x + 1) ** -0.5),
        ("clip", {"alpha": -0.5, "beta": 0.25}, lambda x: x.clip(-0.5, 0.25)),
        ("threshold", {"alpha": 0.25}, lambda x: x.clip(0.25)),
        ("relu", {}, lambda x: x.clip(0)),
        ("relu6", {}, lambda x: x.clip(0, 6)),
        ("sigmoid", {}, sigmoid),
        ("silu", {}, lambda x: x * sigmoid(x)),
        ("softplus", {}, lambda x: np.log1p(np.exp(x))),
        ("softsign", {}, lambda x: x / (1 + abs(x))),
        ("softmax", {"axis": 0}, lambda x: np.exp(x) / np.exp(x).sum(0)),
        ("gelu", {}, lambda x: x * (1 + erf(x / 2**0.5)) / 2),
        ("gelu", {"mode": "SIGMOID_APPROXIMATION"}, lambda x: x * sigmoid(1.702 * x)),
        (
            "gelu",
            {"mode": "TANH_APPROXIMATION"},
            lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
        ),
        ("elu", {"alpha": 2.0}, lambda x: np.where(x > 0, x, 2 * np.expm1(x))),
        ("leaky_relu", {"alpha": 0.5}, lambda x: np.maximum(x, x / 2)),
        ("clamped_relu", {"alpha": 0.5, "beta": -0.25}, lambda x: np.minimum(x / 2, -0.25)),
        ("thresholded_relu", {"alpha": 0.5}, lambda x: x * (x >= 0.5)),
        ("linear_activation", {"alpha": 2.0, "beta": 3.0}, lambda x: 2 * x + 3),
        ("scaled_tanh", {"alpha": 2.0, "beta": 3.0}, lambda x: 2 * np.tanh(3 * x)),
        ("sigmoid_hard", {"alpha": 2.0, "beta": 0.25}, lambda x: (2 * x + 0.25).clip(0, 1)),
    ],
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 2e-3)])
def test_one_operand(name, constants, function, dtype, tolerance):
    expected, options = function(X).astype(dtype), {"precision": "source"}
    check(name, {"x": X.astype(dtype)}, expected, tolerance=tolerance, options=options, **constants)


@pytest.mark.parametrize("name", ["abs", "ceil", "floor", "round", "sign"])
def test_integers_stay_exact(name):
    expected = getattr(np, name)(INTEGERS).astype(np.int32)
    check(name, {"x": INTEGERS}, expected, tolerance=0)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        *((name, getattr(python, name)) for name in ("add", "sub", "mul")),
        ("mod", np.fmod),
        *((name, getattr(np, name)) for name in ("maximum", "minimum", "equal", "not_equal")),
        *((name, getattr(np, name)) for name in ("less", "less_equal", "greater", "greater_equal")),
        ("floor_div", python.floordiv),
        ("real_div", lambda x, y: (x / y).astype(x.dtype)),
        ("pow", lambda x, y: x**y),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_two_operands_broadcast(name, function, dtype):
    x, y = np.array([-7, -6, 2, 3], dtype), np.array([[2], [3]], dtype)
    check(name, {"x": x, "y": y}, function(x, y), flexible=(4,))


@pytest.mark.parametrize("name", ["logical_and", "logical_or", "logical_xor"])
def test_logic(name):
    x, y = np.array([True, False]), np.array([[True], [False]])
    check(name, {"x": x, "y": y}, getattr(np, name)(x, y))


def test_log_of_zero_stays_finite_in_fp16():
    x, expected = np.array([0, 1], np.float16), np.array([-103.25, 0], np.float16)
    check("log", {"x": x}, expected, epsilon=np.float32(1e-45), options={"precision": "source"})


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        ("int32", np.array([-1, 0, 0, 2], np.int32)),
        ("int8", np.array([-1, 0, 0, 2], np.int8)),
        ("bool", np.array([True, False, True, True])),
        ("fp16", np.array([-1.75, 0, 0.5, 2.75], np.float16)),
    ],
)
def test_cast(dtype, expected):
    check("cast", {"x": np.array([-1.75, 0, 0.5, 2.75], np.float32)}, expected, dtype=dtype)


@pytest.mark.parametrize("dtype", [np.float16, np.int32, np.bool_])
def test_select(dtype):
    cond, a, b = np.array([[True], [False]]), np.array([1, 0], dtype), np.array([0], dtype)
    check("select", {"cond": cond, "a": a, "b": b}, np.where(cond, a, b))


def test_vectors_lie_on_axis_1_and_may_have_another_type():
    x, alpha, beta = normal(2, 2, 2, 2), np.float16([0.5, 2]), np.float16([3, 0.25])
    outer, inner = alpha.reshape(2, 1, 1), beta.reshape(2, 1, 1)
    check("prelu", {"x": x}, np.where(x > 0, x, x * outer), alpha=alpha)
    expected = outer * np.log1p(np.exp(inner * x))
    check("softplus_parametric", {"x": x}, expected, alpha=alpha, beta=beta)
