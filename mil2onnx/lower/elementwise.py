"""Arithmetic, comparisons, logic and casts."""

from __future__ import annotations

from typing import Literal

import numpy as np

from mil2onnx.lower.registry import op
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import BOOL, F32
from onnxgen.ir.graph import Value
from onnxgen.recipes import arithmetic

CastType = Literal[
    "fp16", "fp32", "fp64", "int8", "uint8", "int16", "uint16", "int32", "int64", "bool"
]

_UNARY = {
    **{
        name: name.capitalize()
        for name in "abs acos asin atan atanh cos cosh erf exp sign sin sinh sqrt tan tanh".split()  # noqa: SIM905
    },
    "logical_not": "Not",
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "softplus": "Softplus",
    "softsign": "Softsign",
}
_ROUNDING = {"ceil": "Ceil", "floor": "Floor", "round": "Round"}
_BINARY = {
    "add": "Add",
    "equal": "Equal",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "logical_and": "And",
    "logical_or": "Or",
    "logical_xor": "Xor",
    "maximum": "Max",
    "minimum": "Min",
    "mul": "Mul",
    "pow": "Pow",
    "real_div": "Div",
    "sub": "Sub",
}


def _register_unary(name: str, onnx_op: str) -> None:
    @op(name)
    def unary(b: Builder, x: Value) -> Value:
        return x if name in _ROUNDING and not x.is_float else b.op(onnx_op, x)


def _register_binary(name: str, onnx_op: str) -> None:
    @op(name)
    def binary(b: Builder, x: Value, y: Value) -> Value:
        return b.op(onnx_op, x, y)


for _names in (_UNARY | _ROUNDING).items():
    _register_unary(*_names)
for _names in _BINARY.items():
    _register_binary(*_names)


@op("not_equal")
def not_equal(b: Builder, x: Value, y: Value) -> Value:
    return b.Not(b.Equal(x, y))


@op("floor_div")
def floor_div(b: Builder, x: Value, y: Value) -> Value:
    return arithmetic.floor_divide(b, x, y)


@op("mod")
def mod(b: Builder, x: Value, y: Value) -> Value:
    return arithmetic.trunc_mod(b, x, y)


@op("square")
def square(b: Builder, x: Value) -> Value:
    return b.Mul(x, x)


@op("exp2")
def exp2(b: Builder, x: Value) -> Value:
    return b.Pow(b.scalar(2, like=x), x)


def _shifted(b: Builder, x: Value, epsilon: float) -> Value:
    return b.Add(x, epsilon) if epsilon else x


@op("inverse")
def inverse(b: Builder, x: Value, epsilon: float = 1e-4) -> Value:
    return b.Reciprocal(_shifted(b, x, epsilon))


@op("rsqrt")
def rsqrt(b: Builder, x: Value, epsilon: float = 1e-12) -> Value:
    return b.Reciprocal(b.Sqrt(_shifted(b, x, epsilon)))


@op("log")
def log(b: Builder, x: Value, epsilon: float = 1e-45) -> Value:
    # In fp16 so small an epsilon would be lost, and with it the finite logarithm of 0.
    wide = b.cast(x, F32) if 0 < epsilon < 2**-24 else x
    return b.cast(b.Log(_shifted(b, wide, epsilon)), x.dtype)


@op("clip")
def clip(b: Builder, x: Value, alpha: float, beta: float) -> Value:
    return b.Clip(x, alpha, beta)


@op("threshold")
def threshold(b: Builder, x: Value, alpha: float) -> Value:
    return b.Max(x, alpha)


@op("cast")
def cast(b: Builder, x: Value, dtype: CastType) -> Value:
    return b.cast(x, np.dtype(dtype.replace("fp", "float")))


@op("select")
def select(builder: Builder, cond: Value, a: Value, b: Value) -> Value:
    return builder.Where(builder.cast(cond, BOOL), a, b)
