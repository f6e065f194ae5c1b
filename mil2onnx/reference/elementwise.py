"""Arithmetic, comparisons and casts, element by element."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import numpy as np

from irsource.arrays import Array
from irsource.numerics import special
from mil2onnx.program import DTYPES
from mil2onnx.reference.registry import op

ElementName = Literal[
    "bool", "int8", "uint8", "int16", "uint16", "int32", "int64", "fp16", "fp32", "fp64"
]

_UNARY: dict[str, Callable[[Array], Array]] = {
    "abs": np.abs,
    "acos": np.arccos,
    "asin": np.arcsin,
    "atan": np.arctan,
    "atanh": np.arctanh,
    "ceil": np.ceil,
    "cos": np.cos,
    "cosh": np.cosh,
    "erf": special.erf,
    "exp": np.exp,
    "exp2": np.exp2,
    "floor": np.floor,
    "logical_not": np.logical_not,
    "round": np.round,
    "sign": np.sign,
    "sin": np.sin,
    "sinh": np.sinh,
    "sqrt": np.sqrt,
    "square": np.square,
    "tan": np.tan,
    "tanh": np.tanh,
}
_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "equal": np.equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "logical_and": np.logical_and,
    "logical_or": np.logical_or,
    "logical_xor": np.logical_xor,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "mod": np.fmod,
    "mul": np.multiply,
    "not_equal": np.not_equal,
    "sub": np.subtract,
}


def _like(result: Array, x: Array) -> Array:
    return np.asarray(result).astype(x.dtype, copy=False)


def _unary(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    def apply(x: Array) -> Array:
        return _like(function(x), x)

    return apply


def _binary(function: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    def apply(x: Array, y: Array) -> Array:
        return function(x, y)

    return apply


for _name, _one in _UNARY.items():
    op(_name)(_unary(_one))
for _name, _two in _BINARY.items():
    op(_name)(_binary(_two))


@op("real_div")
def real_div(x: Array, y: Array) -> Array:
    return _like(x / y, x)


@op("floor_div")
def floor_div(x: Array, y: Array) -> Array:
    return np.asarray(np.floor(x / y) if x.dtype.kind == "f" else x // y)


@op("pow")
def power(x: Array, y: Array) -> Array:
    return _like(np.power(x if x.dtype.kind == "f" else x.astype(np.float64), y), x)


@op("inverse")
def inverse(x: Array, epsilon: float = 1e-4) -> Array:
    return 1 / (x + epsilon)


@op("log")
def log(x: Array, epsilon: float = 1e-45) -> Array:
    return np.asarray(np.log(x + epsilon))


@op("rsqrt")
def rsqrt(x: Array, epsilon: float = 1e-12) -> Array:
    return np.asarray(1 / np.sqrt(x + epsilon))


@op("clip")
def clip(x: Array, alpha: Array, beta: Array) -> Array:
    return _like(np.minimum(np.maximum(x, alpha), beta), x)


@op("threshold")
def threshold(x: Array, alpha: Array) -> Array:
    return _like(np.maximum(x, alpha), x)


@op("select")
def select(cond: Array, a: Array, b: Array) -> Array:
    return np.where(cond, a, b)


@op("cast")
def cast(x: Array, dtype: ElementName) -> Array:
    return x.astype(DTYPES["fp32" if dtype == "fp16" else dtype], copy=False)
