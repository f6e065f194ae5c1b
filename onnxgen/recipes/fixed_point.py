"""Exact decompositions of `x * multiplier * 2^(shift - 31)`, rounded to a whole number."""

from __future__ import annotations

import numpy as np

from irsource.arrays import Array, DType
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import I32, I64, U64
from onnxgen.ir.graph import Value
from onnxgen.semantics.quantization import FRACTION_BITS, Rounding


def _power_of_two(b: Builder, exponent: Value) -> Value:
    return b.cast(b.BitShift(b.constant(1, U64), b.cast(exponent, U64), direction="LEFT"), I64)


def in_int64(b: Builder, x: Value, multiplier: Value, shift: Value, rounding: Rounding) -> Value:
    """Rescale to int32. This takes any operands, and needs a runtime with 64-bit integers."""
    factor = b.Mul(multiplier, _power_of_two(b, b.Max(shift, 0)))
    bits = b.Min(b.Sub(FRACTION_BITS, b.Min(shift, 0)), 63)
    product = b.Mul(b.cast(x, I64), factor)
    if rounding == "half_away":
        product = b.Sub(product, b.cast(b.Less(product, 0), I64))
    half = b.constant(0) if rounding == "floor" else _power_of_two(b, b.Sub(bits, 1))
    # ONNX shifts only unsigned numbers, so 2^63 is added first and its share taken off afterwards.
    raised = b.Add(product, b.Add(half, -(2**63)))
    shifted = b.BitShift(b.cast(raised, U64), b.cast(bits, U64), direction="RIGHT")
    return b.Sub(b.cast(shifted, I32), b.cast(_power_of_two(b, b.Sub(63, bits)), I32))


def ratio_of(multiplier: Array, shift: Array) -> Array:
    return np.asarray(multiplier * 2.0 ** (np.clip(shift, -32, 32) - FRACTION_BITS))


def in_floats(
    b: Builder, x: Value, multiplier: Array, shift: Array, rounding: Rounding, dtype: DType
) -> Value:
    """Rescale int32 `x` in floats of `dtype`, without int64. The multiplier is not negative.

    Write the exact sum as `(high * 2^32 + low) / 2^bits`, where `bits` is at least 32. Only `high`
    decides the floor. Floats give an estimate of the sum, and int32 arithmetic, which wraps around,
    gives `low` exactly. Taking it off moves the estimate to `high + 1/2`, far from any boundary.
    This is exact in fp64 for every `x`, and in fp32 for `|x| <= 2^21`.
    """
    estimate = b.Mul(b.cast(x, dtype), b.constant(ratio_of(multiplier, shift), dtype))
    is_a_shift = not (multiplier & (multiplier - 1)).any()
    if rounding == "half_away" or not is_a_shift:
        bits = np.clip(FRACTION_BITS - shift, 32, 63)
        wrapped = (multiplier << np.maximum(shift + 1, 0)).astype(I32)
        # Adding 2^31 makes the signed number `low - 2^31`. At 32 bits, the half for rounding is it.
        bias = np.where((bits == 32) & (rounding != "floor"), 0, -(2**31))
        low = b.Mul(x, b.constant(wrapped))
        if rounding == "half_away":
            low = b.Sub(low, b.cast(b.Less(x, 0), I32))
        if bias.any():
            low = b.Add(low, b.constant(bias, I32))
        estimate = b.Sub(estimate, b.Mul(b.cast(low, dtype), b.constant(0.5**bits, dtype)))
    return b.Floor(estimate if rounding == "floor" else b.Add(estimate, 0.5))
