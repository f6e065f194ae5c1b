"""Functions that NumPy lacks."""

from __future__ import annotations

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from irsource.arrays import Array

# Small enough for the intermediate values to stay in the processor's cache.
_CHUNK = 1 << 15
# From here on erf rounds to 1 in fp32.
_SATURATED = 4.0
_DEGREE = 8


def _fit() -> Array:
    """The polynomial p for which erf(x) = tanh(x * p(x * x)), highest power first.

    An error in p is weighted by its effect on erf, which fades as tanh saturates.
    """
    x = np.linspace(1e-3, _SATURATED, 400)
    exact = np.array([math.erf(point) for point in x])
    weights = (1 - exact**2) * x / exact
    fitted = Chebyshev.fit(x * x, np.arctanh(exact) / x, _DEGREE, w=weights + 1e-6)
    return np.asarray(fitted.convert(kind=Polynomial).coef[::-1], np.float32)


_COEFFICIENTS = _fit()


def erf(x: Array) -> Array:
    """The error function.

    Accurate to a few ulps in fp32. fp64 uses `math.erf`, which is exact but slow.
    """
    if x.dtype == np.float64:
        return np.fromiter(map(math.erf, x.flat), np.float64, x.size).reshape(x.shape)
    flat = np.ascontiguousarray(x, np.float32).reshape(-1)
    result = np.empty_like(flat)
    for start in range(0, flat.size, _CHUNK):
        part = np.clip(flat[start : start + _CHUNK], -_SATURATED, _SATURATED)
        square = part * part
        total = square * _COEFFICIENTS[0]
        for coefficient in _COEFFICIENTS[1:-1]:
            total += coefficient
            total *= square
        total += _COEFFICIENTS[-1]
        total *= part
        total[square == _SATURATED**2] *= 2  # Otherwise the result stays one ulp below 1.
        np.tanh(total, out=result[start : start + _CHUNK])
    return result.reshape(x.shape).astype(
        x.dtype if x.dtype.kind == "f" else np.float32, copy=False
    )


def sigmoid(x: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-x)))


def softmax(x: Array, axis: int) -> Array:
    powers = np.asarray(x - x.max(axis, keepdims=True, initial=-np.inf))
    np.exp(powers, out=powers)
    powers /= powers.sum(axis, keepdims=True)
    return powers
