"""Pooling."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from irsource.arrays import Array
from irsource.numerics.windows import padded, reduce_windows, windows
from mil2onnx.reference.registry import op
from mil2onnx.reference.windows import Pads, PadType, window_pads


@dataclass(frozen=True)
class _Pooling:
    """The windows of a pool.

    `overhang` is what `ceil_mode` adds past the padding; it never counts as padding.
    """

    kernel: list[int]
    strides: list[int]
    pads: Pads
    overhang: Pads

    def reduce(self, x: Array, combine: np.ufunc, fill: float = 0, beyond: float = 0) -> Array:
        whole = padded(padded(x, self.pads, fill), self.overhang, beyond)
        return reduce_windows(windows(whole, self.kernel, self.strides), len(self.kernel), combine)


def _pooling(
    x: Array,
    kernel: list[int],
    strides: list[int] | None,
    pad_type: PadType,
    pad: list[int] | None,
    ceil_mode: bool,
) -> _Pooling:
    strides = strides or [1] * len(kernel)
    pads = window_pads(x, kernel, strides, pad_type, pad)
    overhang = []
    for size, taps, stride, (before, after) in zip(x.shape[2:], kernel, strides, pads, strict=True):
        room = size + before + after - taps
        last_start = -(-room // stride) * stride
        dropped = last_start >= size + before and before + after > 0
        overhang.append((0, last_start - room - stride * dropped if ceil_mode else 0))
    return _Pooling(kernel, strides, pads, overhang)


@op("max_pool")
def max_pool(
    x: Array,
    kernel_sizes: list[int],
    strides: list[int] | None = None,
    pad_type: PadType = "valid",
    pad: list[int] | None = None,
    ceil_mode: bool = False,
) -> Array:
    pooling = _pooling(x, kernel_sizes, strides, pad_type, pad, ceil_mode)
    return pooling.reduce(x, np.maximum, -np.inf, -np.inf)


@op("l2_pool")
def l2_pool(
    x: Array,
    kernel_sizes: list[int],
    strides: list[int] | None = None,
    pad_type: PadType = "valid",
    pad: list[int] | None = None,
    ceil_mode: bool = False,
) -> Array:
    pooling = _pooling(x, kernel_sizes, strides, pad_type, pad, ceil_mode)
    return np.asarray(np.sqrt(pooling.reduce(np.square(x), np.add)))


@op("avg_pool")
def avg_pool(
    x: Array,
    kernel_sizes: list[int],
    strides: list[int] | None = None,
    pad_type: PadType = "valid",
    pad: list[int] | None = None,
    ceil_mode: bool = False,
    exclude_padding_from_average: bool = False,
) -> Array:
    pooling = _pooling(x, kernel_sizes, strides, pad_type, pad, ceil_mode)
    ones = np.ones(x.shape[2:], x.dtype)
    counts = pooling.reduce(ones, np.add, 0 if exclude_padding_from_average else 1)
    return pooling.reduce(x, np.add) / counts
