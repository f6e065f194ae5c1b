"""Operators that put elements around or between those of a tensor."""

from __future__ import annotations

from typing import Literal

import numpy as np

from irsource.arrays import Array
from irsource.numerics.windows import padded
from relay2onnx.reference.common import converted, width_pairs
from relay2onnx.reference.registry import op

PadMode = Literal["constant", "edge", "reflect"]


@op("nn.pad")
def pad(
    x: Array, fill: Array, *, pad_width: list[list[int]], pad_mode: PadMode = "constant"
) -> Array:
    pairs = width_pairs(pad_width, x.ndim)
    if pad_mode == "constant":
        return padded(x, pairs, converted(fill, x.dtype).item())
    grown = np.pad(x, np.maximum(pairs, 0), pad_mode)
    return padded(grown, [(min(before, 0), min(after, 0)) for before, after in pairs])


@op("dyn.nn.pad")
def dyn_pad(
    x: Array,
    widths: list[list[int]],
    fill: Array,
    *,
    pad_width: object = None,
    pad_mode: PadMode = "constant",
) -> Array:
    return pad(x, fill, pad_width=widths, pad_mode=pad_mode)


@op("nn.mirror_pad")
def mirror_pad(
    x: Array, *, pad_width: list[list[int]], mode: Literal["SYMMETRIC", "REFLECT"] = "SYMMETRIC"
) -> Array:
    return np.pad(
        x, width_pairs(pad_width, x.ndim), "reflect" if mode == "REFLECT" else "symmetric"
    )


@op("nn.dilate")
def dilate(x: Array, *, strides: list[int] | None = None, dilation_value: float = 0.0) -> Array:
    strides = strides or [1, 1]
    shape = [(size - 1) * stride + 1 for size, stride in zip(x.shape, strides, strict=True)]
    result = np.full(shape, dilation_value, x.dtype)
    result[tuple(slice(None, None, stride) for stride in strides)] = x
    return result
