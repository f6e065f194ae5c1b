"""Multiplication of int32 by `multiplier * 2^(shift - 31)`, rounded to a whole number."""

from __future__ import annotations

import numpy as np

from irsource.arrays import Array
from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import I64
from onnxgen.ir.graph import Value
from onnxgen.recipes.quantization import rescale
from onnxgen.semantics.quantization import FRACTION_BITS
from relay2onnx.lower.registry import op


def scaled_by_ratio(b: Builder, x: Value, ratio: Array | float, ties_away: bool = False) -> Value:
    """Compute `x * ratio`, with the ratio rounded to 31 bits as TVM does."""
    if not np.all(np.abs(ratio) < 2**31):
        raise SourceError("the ratio of the scales is not finite, or too large for int32")
    fraction, shift = np.frexp(np.asarray(ratio, np.float64))
    multiplier = np.copysign(np.floor(np.abs(fraction) * 2**FRACTION_BITS + 0.5), fraction)
    parts = b.constant(multiplier, I64), b.constant(shift, I64)
    return rescale(b, x, *parts, "half_away" if ties_away else "half_up")


@op("fixed_point_multiply")
def fixed_point_multiply(b: Builder, data: Value, *, multiplier: int, shift: int) -> Value:
    scaled = rescale(b, data, b.constant(multiplier), b.constant(shift), "half_up")
    return b.cast(scaled, data.dtype)


@op("fixed_point_multiply_per_axis")
def fixed_point_multiply_per_axis(
    b: Builder,
    data: Value,
    multiplier: Value,
    left_shift: Value,
    right_shift: Value,
    *,
    axes: list[int],
    is_lshift_required: bool = False,
    is_rshift_required: bool = False,
) -> Value:
    listed = [data.axis(axis) for axis in axes]

    def spread(parameter: Value) -> Value:
        ordered = b.transpose(parameter, np.argsort(listed).tolist())
        return b.unsqueeze(ordered, [axis for axis in range(data.rank) if axis not in listed])

    shift = b.Sub(left_shift, right_shift) if is_lshift_required else b.Neg(right_shift)
    return b.cast(rescale(b, data, spread(multiplier), spread(shift), "half_up"), data.dtype)
