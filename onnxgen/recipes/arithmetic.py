"""Division, remainder and rounding modes that ONNX lacks. All are exact on integers."""

from __future__ import annotations

from onnxgen.building.builder import Builder
from onnxgen.ir.dims import at_least
from onnxgen.ir.graph import Value

# Up to this magnitude, fp32 holds every integer.
EXACT_IN_FP32 = 1 << 24


def _is_never_negative(b: Builder, x: Value) -> bool:
    items = b.items(x)
    return x.dtype.kind == "u" or (items is not None and all(at_least(n, 0) for n in items))


def truncate(b: Builder, x: Value) -> Value:
    """Round towards zero."""
    return b.Where(b.Less(x, 0), b.Ceil(x), b.Floor(x)) if x.is_float else x


def round_half_away(b: Builder, x: Value) -> Value:
    """Round to the nearest whole number, and halves away from zero."""
    if not x.is_float:
        return x
    # floor(|x| + 0.5) would be wrong just below a half, and for large odd numbers.
    to_even = b.Round(x)
    is_half = b.Equal(b.Abs(b.Sub(x, to_even)), 0.5)
    return b.Where(is_half, b.Add(x, b.Mul(b.Sign(x), 0.5)), to_even)


def trunc_divide(b: Builder, x: Value, y: Value) -> Value:
    """The quotient, rounded towards zero."""
    return truncate(b, b.Div(x, y))


def floor_divide(b: Builder, x: Value, y: Value) -> Value:
    """The quotient, rounded down."""
    quotient = b.Div(x, y)
    if x.is_float:
        return b.Floor(quotient)
    if _is_never_negative(b, x) and _is_never_negative(b, y):
        return quotient
    was_rounded_up = b.Not(b.Equal(b.Sub(x, b.Mul(quotient, y)), b.Mod(x, y)))
    return b.Sub(quotient, b.cast(was_rounded_up, x.dtype))


def trunc_mod(b: Builder, x: Value, y: Value) -> Value:
    """The remainder with the sign of `x`, as in C."""
    if not x.is_float and _is_never_negative(b, x) and _is_never_negative(b, y):
        return b.Mod(x, y)
    # ONNX Runtime's fmod converts integers to double, which loses bits of large int64 values.
    return b.Mod(x, y, fmod=1) if x.is_float else b.Sub(x, b.Mul(b.Div(x, y), y))


def floor_mod(b: Builder, x: Value, y: Value) -> Value:
    """The remainder with the sign of `y`, as in Python."""
    return b.Sub(x, b.Mul(floor_divide(b, x, y), y)) if x.is_float else b.Mod(x, y)
