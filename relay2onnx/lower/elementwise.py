"""Arithmetic, comparisons and logic, element by element."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from irsource.arrays import Array
from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import BOOL, F32, I16, I32, U8, U32, U64
from onnxgen.ir.graph import Value
from onnxgen.recipes import arithmetic, quantization
from onnxgen.semantics.evaluation import small_contents
from relay2onnx.lower.registry import op

Unary = Callable[[Builder, Value], Value]
Binary = Callable[[Builder, Value, Value], Value]


def same_type(b: Builder, *operands: Value) -> list[Value]:
    """Give the operands one element type.

    Old releases print 64-bit scalars without a suffix, so those follow the other operands.
    """

    def is_bare_literal(x: Value) -> bool:
        return x.rank == 0 and x.weight is not None and x.dtype in (I32, F32)

    dtype = next((x.dtype for x in operands if not is_bare_literal(x)), operands[0].dtype)
    for x in operands:
        if x.dtype != dtype and not (is_bare_literal(x) and x.is_float == (dtype.kind == "f")):
            raise SourceError(f"its operands have different types, {dtype} and {x.dtype}")
    return [b.cast(x, dtype) for x in operands]


def _unary(name: str, lowering: str | Unary) -> None:
    @op(name)
    def unary(b: Builder, data: Value) -> Value:
        return b.op(lowering, data) if isinstance(lowering, str) else lowering(b, data)


def _binary(name: str, lowering: str | Binary) -> None:
    @op(name)
    def binary(b: Builder, lhs: Value, rhs: Value) -> Value:
        x, y = same_type(b, lhs, rhs)
        return b.op(lowering, x, y) if isinstance(lowering, str) else lowering(b, x, y)


def _on_floats(name: str) -> Unary:
    """A lowering for a rounding operator, which leaves integers unchanged."""
    return lambda b, x: b.op(name, x) if x.is_float else x


def _or_on_flags(for_numbers: str, for_flags: str) -> Binary:
    return lambda b, x, y: b.op(for_flags if x.dtype == BOOL else for_numbers, x, y)


def _negative(b: Builder, x: Value) -> Value:
    return b.Sub(0, x) if x.dtype.kind == "u" else b.Neg(x)


def _is_nan(b: Builder, x: Value) -> Value:
    return b.IsNaN(x) if x.is_float else b.full(x.dims, False, BOOL)


def _is_inf(b: Builder, x: Value) -> Value:
    return b.IsInf(x) if x.is_float else b.full(x.dims, False, BOOL)


def _trunc_mod(b: Builder, x: Value, y: Value) -> Value:
    """The remainder of a division that truncates.

    Unlike `mod`, this goes through the rounded quotient for floats too.
    """
    return b.Sub(x, b.Mul(arithmetic.trunc_divide(b, x, y), y))


def _shifted(b: Builder, x: Value, amount: Value, direction: str) -> Value:
    """A logical shift. ONNX shifts only unsigned integers."""
    unsigned = U8 if x.dtype == U8 else U64 if x.dtype.itemsize == 8 else U32
    moved = b.BitShift(b.cast(x, unsigned), b.cast(amount, unsigned), direction=direction)
    return b.cast(moved, x.dtype)


def _fixed_shift(x: Value, amount: Value) -> Array | None:
    """The constant by which an int16 or int32 is shifted, as `relay.quantize` does to rescale."""
    bits = small_contents(amount, 1 << 16) if x.dtype in (I16, I32) else None
    is_plain = bits is not None and ((bits >= 0) & (bits < 8 * x.dtype.itemsize - 1)).all()
    return bits if is_plain and not x.is_constant else None


def _left_shift(b: Builder, x: Value, amount: Value) -> Value:
    if (bits := _fixed_shift(x, amount)) is not None:
        return b.Mul(x, b.constant(1 << bits, x.dtype))
    return _shifted(b, x, amount, "LEFT")


def _right_shift(b: Builder, x: Value, amount: Value) -> Value:
    if (bits := _fixed_shift(x, amount)) is not None:
        half, shift = b.constant(2**30), b.constant(1 - bits)
        return b.cast(quantization.rescale(b, x, half, shift, "floor"), x.dtype)
    if x.dtype.kind != "i":
        return _shifted(b, x, amount, "RIGHT")
    # Flipping the bits of negative numbers before and after makes the shift bring in ones.
    sign = b.Neg(b.cast(b.Less(x, 0), x.dtype))
    return b.BitwiseXor(_shifted(b, b.BitwiseXor(x, sign), amount, "RIGHT"), sign)


_UNARY: dict[str, str | Unary] = {
    **{name: name.title() for name in ("abs", "erf", "exp", "log", "sigmoid", "sqrt")},
    **{
        name: name.title()
        for stem in ("cos", "sin", "tan")
        for name in (stem, f"{stem}h", f"a{stem}", f"a{stem}h")
    },
    "bitwise_not": lambda b, x: b.Not(x) if x.dtype == BOOL else b.BitwiseNot(x),
    "ceil": _on_floats("Ceil"),
    "copy": lambda b, x: x,
    "fast_erf": "Erf",
    "fast_exp": "Exp",
    "fast_tanh": "Tanh",
    "floor": _on_floats("Floor"),
    "isfinite": lambda b, x: b.Not(b.Or(_is_nan(b, x), _is_inf(b, x))),
    "isinf": _is_inf,
    "isnan": _is_nan,
    "log10": lambda b, x: b.Div(b.Log(x), math.log(10)),
    "log2": lambda b, x: b.Div(b.Log(x), math.log(2)),
    "logical_not": "Not",
    "negative": _negative,
    "round": quantization.round_away,
    "rsqrt": lambda b, x: b.Reciprocal(b.Sqrt(x)),
    "sign": "Sign",
    "trunc": arithmetic.truncate,
}
_BINARY: dict[str, str | Binary] = {
    "add": "Add",
    "bitwise_and": _or_on_flags("BitwiseAnd", "And"),
    "bitwise_or": _or_on_flags("BitwiseOr", "Or"),
    "bitwise_xor": _or_on_flags("BitwiseXor", "Xor"),
    "divide": "Div",
    "equal": "Equal",
    "floor_divide": arithmetic.floor_divide,
    "floor_mod": arithmetic.floor_mod,
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "left_shift": _left_shift,
    "less": "Less",
    "less_equal": "LessOrEqual",
    "logical_and": "And",
    "logical_or": "Or",
    "logical_xor": "Xor",
    "maximum": "Max",
    "minimum": "Min",
    "mod": arithmetic.trunc_mod,
    "multiply": _or_on_flags("Mul", "And"),
    "not_equal": lambda b, x, y: b.Not(b.Equal(x, y)),
    "power": "Pow",
    "right_shift": _right_shift,
    "subtract": "Sub",
    "trunc_divide": arithmetic.trunc_divide,
    "trunc_mod": _trunc_mod,
}
for _name, _one in _UNARY.items():
    _unary(_name, _one)
for _name, _two in _BINARY.items():
    _binary(_name, _two)


@op("clip")
def clip(b: Builder, data: Value, *, a_min: float, a_max: float) -> Value:
    low, high = a_min, a_max
    if np.isnan([low, high]).any():
        raise SourceError("a bound is not a number")
    if data.dtype.kind in "iu":
        limits = np.iinfo(data.dtype)
        low, high = (int(min(max(bound, limits.min), limits.max)) for bound in (low, high))
    # Where the bounds cross, TVM gives the lower one and ONNX the upper.
    return b.Clip(data, b.scalar(low, data), b.scalar(max(low, high), data))


@op("where")
def where(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    return b.Where(b.cast(condition, BOOL), *same_type(b, x, y))
