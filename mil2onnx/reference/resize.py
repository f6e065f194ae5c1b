"""Resizing on a regular grid."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from irsource.arrays import Array
from mil2onnx.reference.registry import op

Sampling = Literal[
    "DEFAULT", "UNALIGN_CORNERS", "ALIGN_CORNERS", "STRICT_ALIGN_CORNERS", "OFFSET_CORNERS"
]


def grid_positions(span: float, count: int, mode: Sampling) -> Array:
    """`count` positions for pixels whose centres run from 0 to `span`."""
    indices = np.arange(count, dtype=np.float64)
    if mode == "DEFAULT":
        return indices * (span + 1) / count
    if mode == "UNALIGN_CORNERS":
        return (indices + 0.5) * (span + 1) / count - 0.5
    if mode == "OFFSET_CORNERS":
        return (indices + 0.5) * max(span, 1) / count
    if count == 1:
        return np.array([span / 2 if mode == "ALIGN_CORNERS" else 0])
    return indices * span / (count - 1)


def interpolated(x: Array, axis: int, positions: Array) -> Array:
    """Interpolate linearly along one axis.

    `axis` is counted from the end. A position outside takes the nearest edge.
    """
    last = x.shape[axis] - 1
    positions = np.clip(positions, 0, last)
    below = np.floor(positions).astype(np.intp)
    share = (positions - below).astype(np.float32).reshape(-1, *[1] * (-1 - axis))
    above = np.ceil(positions).astype(np.intp)
    return np.asarray(x.take(below, axis) * (1 - share) + x.take(above, axis) * share)


def _linear(x: Array, sizes: Sequence[int], mode: Sampling) -> Array:
    result = x
    for axis, count in enumerate(sizes, -len(sizes)):
        result = interpolated(result, axis, grid_positions(x.shape[axis] - 1, count, mode))
    return result.astype(x.dtype, copy=False)


def _nearest(x: Array, sizes: Sequence[int], from_centres: bool) -> Array:
    for axis, count in enumerate(sizes, -len(sizes)):
        x = x.take((2 * np.arange(count) + from_centres) * x.shape[axis] // (2 * count), axis)
    return x


def _scaled(x: Array, *factors: float) -> list[int]:
    """The size of an image after scaling.

    The product is rounded to fp32 first, so that 10 * 0.7 is 7.
    """
    return [
        int(np.float32(size * factor)) for size, factor in zip(x.shape[-2:], factors, strict=True)
    ]


@op("resize_bilinear")
def resize_bilinear(
    x: Array,
    target_size_height: int = 1,
    target_size_width: int = 1,
    sampling_mode: Sampling = "DEFAULT",
) -> Array:
    return _linear(x, (target_size_height, target_size_width), sampling_mode)


@op("upsample_bilinear")
def upsample_bilinear(
    x: Array,
    scale_factor_height: float = 1,
    scale_factor_width: float = 1,
    align_corners: bool = True,
    half_pixel_centers: bool | None = None,
) -> Array:
    unaligned: Sampling = "DEFAULT" if half_pixel_centers is False else "UNALIGN_CORNERS"
    sizes = _scaled(x, scale_factor_height, scale_factor_width)
    return _linear(x, sizes, "STRICT_ALIGN_CORNERS" if align_corners else unaligned)


@op("upsample_nearest_neighbor")
def upsample_nearest_neighbor(
    x: Array, scale_factor_height: float = 1, scale_factor_width: float = 1
) -> Array:
    return _nearest(x, _scaled(x, scale_factor_height, scale_factor_width), from_centres=False)


@op("resize_nearest_neighbor")
def resize_nearest_neighbor(x: Array, target_size_height: int, target_size_width: int) -> Array:
    """Resize to the nearest pixel, as TensorFlow does with half-pixel centres."""
    return _nearest(x, (target_size_height, target_size_width), from_centres=True)


@op("resize", since=17)
def resize(
    x: Array,
    shape: list[int],
    resized_dims: int,
    interpolation_mode: Literal["LINEAR", "NEAREST_NEIGHBOR"] = "LINEAR",
    sampling_mode: Sampling = "DEFAULT",
) -> Array:
    axes = range(-resized_dims, 0)
    sizes = [shape[axis] or x.shape[axis] for axis in axes]
    if interpolation_mode == "LINEAR":
        return _linear(x, sizes, sampling_mode)
    if sampling_mode in ("DEFAULT", "UNALIGN_CORNERS"):
        return _nearest(x, sizes, from_centres=True)
    for axis, count in zip(axes, sizes, strict=True):
        positions = grid_positions(x.shape[axis] - 1, count, sampling_mode)
        x = x.take(np.floor(positions + 0.5).astype(np.intp), axis, mode="clip")
    return x
