"""Changes of element type, by value and by bit pattern."""

from __future__ import annotations

import math

import numpy as np

from irsource.arrays import DType
from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import BOOL, F64, I64
from onnxgen.ir.graph import Value
from relay2onnx.lower.registry import element_type, op


@op("cast")
def cast(b: Builder, data: Value, *, dtype: str) -> Value:
    return b.cast(data, element_type(dtype))


@op("cast_like")
def cast_like(b: Builder, data: Value, like: Value) -> Value:
    return b.cast(data, like.dtype)


class _Format:
    """The layout of an IEEE floating-point type.

    An IEEE float without its sign is `binade * 2**fraction_bits + significand`.

    The significand includes the hidden bit, and counts steps of `spacings[binade]`. Binade 0 also
    holds the subnormal numbers.
    """

    def __init__(self, dtype: DType) -> None:
        info = np.finfo(dtype)
        self.lowest_exponent = int(info.minexp)
        self.hidden_bit = 1 << info.nmant
        self.sign_bit = -(1 << (info.bits - 1))
        self.spacings = np.ldexp(1.0, np.arange(info.minexp, info.maxexp) - info.nmant)
        self.last_binade = len(self.spacings) - 1
        self.infinity = (self.last_binade + 2) * self.hidden_bit
        self.quiet_nan = self.infinity + self.hidden_bit // 2


def _bits_of(b: Builder, data: Value) -> Value:
    form = _Format(data.dtype)
    x = b.cast(data, F64)
    is_nan, is_infinite = b.IsNaN(x), b.IsInf(x)
    magnitude = b.Where(b.Or(is_nan, is_infinite), 0.0, b.Abs(x))
    # The logarithm is not exact, so round it and then step down if that was too far.
    exponent = b.Round(b.Div(b.Log(b.Max(magnitude, 2.0**form.lowest_exponent)), math.log(2)))
    guess = b.Min(b.cast(b.Sub(exponent, form.lowest_exponent), I64), form.last_binade)
    is_below = b.Less(magnitude, b.Gather(form.spacings * form.hidden_bit, guess))
    binade = b.Max(b.Sub(guess, b.cast(is_below, I64)), 0)
    significand = b.cast(b.Div(magnitude, b.Gather(form.spacings, binade)), I64)
    bits = b.Add(b.Mul(binade, form.hidden_bit), significand)
    bits = b.Where(is_nan, form.quiet_nan, b.Where(is_infinite, form.infinity, bits))
    is_negative = b.Less(b.Add(x, b.Div(1.0, x)), 0)  # The reciprocal shows the sign of a zero.
    return b.Add(bits, b.Where(is_negative, form.sign_bit, 0))


def _float_of(b: Builder, data: Value, dtype: DType) -> Value:
    form = _Format(dtype)
    signed = b.cast(b.cast(data, np.dtype(f"i{dtype.itemsize}")), I64)
    bits = b.BitwiseAnd(signed, ~form.sign_bit)
    binade = b.Clip(b.Sub(b.Div(bits, form.hidden_bit), 1), 0, form.last_binade)
    significand = b.cast(b.Sub(bits, b.Mul(binade, form.hidden_bit)), F64)
    finite = b.Mul(significand, b.Gather(form.spacings, binade))
    special = b.Where(b.Equal(bits, form.infinity), np.array(np.inf), np.array(np.nan))
    magnitude = b.Where(b.Less(bits, form.infinity), finite, special)
    return b.cast(
        b.Mul(magnitude, b.Where(b.Less(signed, 0), np.array(-1.0), np.array(1.0))), dtype
    )


@op("reinterpret")
def reinterpret(b: Builder, data: Value, *, dtype: str) -> Value:
    """Reinterpret the bits as another type.

    ONNX has no bit cast, so this is lowered to exact arithmetic. Every NaN becomes the same NaN.
    """
    wanted = element_type(dtype)
    if wanted == data.dtype:
        return data
    if wanted.itemsize != data.dtype.itemsize or BOOL in (wanted, data.dtype):
        raise SourceError(f"{data.dtype} and {wanted} differ in their number of bits")
    with b.exact_types():
        if wanted.kind == "f":
            return _float_of(b, data, wanted)
        return b.cast(_bits_of(b, data) if data.is_float else data, wanted)
