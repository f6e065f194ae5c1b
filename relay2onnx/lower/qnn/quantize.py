"""Conversions between floats and quantized integers, and between two quantizations."""

from __future__ import annotations

from typing import Literal

import numpy as np

from irsource.arrays import DType
from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32, F64, I8, I32, U8
from onnxgen.ir.graph import Value
from onnxgen.recipes.arithmetic import round_half_away
from onnxgen.recipes.broadcasting import per_tensor_or_channel
from onnxgen.recipes.quantization import Quantization, saturate
from relay2onnx.lower.qnn.fixed_point import scaled_by_ratio
from relay2onnx.lower.registry import element_type, op

# The codes by which the simulated operators name a type. Any other code turns them off.
_SIMULATED_TYPES = {1: I8, 2: U8, 3: I32}


def read_quantization(
    b: Builder, x: Value, scale: Value, zero: Value, axis: int = -1
) -> Quantization:
    with b.exact_types():
        return Quantization(
            per_tensor_or_channel(b, scale, x, axis, F32),
            per_tensor_or_channel(b, zero, x, axis, I32),
        )


def rescale(
    b: Builder, x: Value, source: Quantization, target: Quantization, ties_away: bool = False
) -> Value:
    """Requantise `x` to int32, with TVM's integer arithmetic."""
    old, new = b.known(source.scale), b.known(target.scale)
    if old is None or new is None:
        return _rescale_in_floats(b, x, source, target, ties_away, F64)
    x = source.centered(b, x)
    if not np.array_equal(old, new):
        with np.errstate(all="ignore"):
            ratio = old.astype(np.float64) / new.astype(np.float64)
        x = scaled_by_ratio(b, x, ratio, ties_away)
    return x if b.items(target.zero) == [0] else b.Add(x, target.zero)


def _rescale_in_floats(
    b: Builder, x: Value, source: Quantization, target: Quantization, ties_away: bool, dtype: DType
) -> Value:
    with b.exact_types():
        ratio = b.cast(b.Div(b.cast(source.scale, F64), b.cast(target.scale, F64)), dtype)
        centred = b.Sub(b.cast(x, dtype), b.cast(source.zero, dtype))
        x = b.Add(b.Mul(centred, ratio), b.cast(target.zero, dtype))
        return b.cast(round_half_away(b, x) if ties_away else b.Floor(b.Add(x, 0.5)), I32)


@op("qnn.quantize")
def quantize(
    b: Builder, data: Value, scale: Value, zero_point: Value, *, out_dtype: str, axis: int = -1
) -> Value:
    how = read_quantization(b, data, scale, zero_point, axis)
    return how.quantize(b, data, element_type(out_dtype), ties_away=True)


@op("qnn.dequantize")
def dequantize(
    b: Builder, data: Value, scale: Value, zero_point: Value, *, out_dtype: str = "", axis: int = -1
) -> Value:
    dtype = element_type(out_dtype, F32)
    if dtype.kind != "f":
        raise SourceError(f"`out_dtype` must be a float type, not {dtype}")
    x = read_quantization(b, data, scale, zero_point, axis).dequantize(b, data)
    if dtype.itemsize < F32.itemsize:
        largest = float(np.finfo(dtype).max)
        x = b.Clip(x, -largest, largest)
    return b.cast(x, dtype)


@op("qnn.requantize")
def requantize(
    b: Builder,
    data: Value,
    input_scale: Value,
    input_zero_point: Value,
    output_scale: Value,
    output_zero_point: Value,
    *,
    axis: int = -1,
    rounding: Literal["None", "UPWARD", "TONEAREST"] = "None",
    compute_dtype: Literal["None", "int64", "float32", "float64"] = "None",
    out_dtype: str = "",
) -> Value:
    source = read_quantization(b, data, input_scale, input_zero_point, axis)
    target = read_quantization(b, data, output_scale, output_zero_point, axis)
    ties_away = rounding == "TONEAREST"
    if compute_dtype.startswith("float"):
        x = _rescale_in_floats(b, data, source, target, ties_away, element_type(compute_dtype))
    else:
        x = rescale(b, data, source, target, ties_away)
    return saturate(b, x, element_type(out_dtype, data.dtype))


@op("qnn.simulated_quantize")
def simulated_quantize(
    b: Builder, data: Value, type_code: Value, scale: Value, zero_point: Value, *, axis: int = -1
) -> Value:
    with b.exact_types():
        how = read_quantization(b, data, scale, zero_point, axis)
        levels = how.levels(b, data, ties_away=True)
    for code, dtype in _SIMULATED_TYPES.items():
        limits = np.iinfo(dtype)
        clipped = b.cast(b.Clip(levels, int(limits.min), int(limits.max)), data.dtype)
        data = b.Where(b.Equal(b.reshape(type_code, []), code), clipped, data)
    return data


@op("qnn.simulated_dequantize")
def simulated_dequantize(
    b: Builder,
    data: Value,
    type_code: Value,
    scale: Value,
    zero_point: Value,
    *,
    out_dtype: Literal[""] = "",
    axis: int = -1,
) -> Value:
    how, code = read_quantization(b, data, scale, zero_point, axis), b.reshape(type_code, [])
    decoded = b.Mul(b.Sub(data, b.cast(how.zero, data.dtype)), b.cast(how.scale, data.dtype))
    is_on = b.And(b.Greater(code, 0), b.LessOrEqual(code, max(_SIMULATED_TYPES)))
    return b.Where(is_on, decoded, data)
