"""Reads images at positions between their pixels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product
from typing import Literal

import numpy as np

from irsource.arrays import Array
from relay2onnx.attribute_records import ConvAttrs
from relay2onnx.reference.common import (
    exact_product,
    in_layout,
    pad_pairs,
    per_axis,
    relayout,
)
from relay2onnx.reference.registry import op

# For one axis: whole positions, each with its weight.
Taps = list[tuple[Array, Array]]
PaddingMode = Literal["zeros", "border", "reflection"]


def linear_taps(positions: Array) -> Taps:
    below = np.floor(positions)
    return [(below, 1 - (positions - below)), (below + 1, positions - below)]


def cubic_taps(positions: Array, alpha: float) -> Taps:
    """Keys' kernel, on the four nearest pixels."""
    below = np.floor(positions)
    taps = []
    for offset in (-1, 0, 1, 2):
        gap = np.abs(positions - below - offset)
        near = ((alpha + 2) * gap - (alpha + 3)) * gap * gap + 1
        far = alpha * (((gap - 5) * gap + 8) * gap - 4)
        taps.append((below + offset, near if offset in (0, 1) else far))
    return taps


def _weighted(image: Array, taps: Sequence[Taps]) -> Array:
    """Sum weighted pixels of an image.

    `image` is `[C, ...]`, with `taps` for each other axis. Outside it there are zeros.
    """
    total = np.zeros((), image.dtype)
    for corner in product(*taps):
        places = [
            np.clip(whole, 0, size - 1)
            for (whole, _), size in zip(corner, image.shape[1:], strict=True)
        ]
        shares = [share * (whole == at) for (whole, share), at in zip(corner, places, strict=True)]
        pixels = image[(slice(None), *(np.nan_to_num(at).astype(np.int64) for at in places))]
        total = total + pixels * math.prod(shares)
    return total


def linear_samples(image: Array, positions: Sequence[Array]) -> Array:
    return _weighted(image, [linear_taps(along_axis) for along_axis in positions])


def _brought_inside(positions: Array, size: int, mode: PaddingMode, align_corners: bool) -> Array:
    if mode == "zeros":
        return positions
    if mode == "reflection":
        start, length = (0.0, max(size - 1, 1)) if align_corners else (-0.5, size)
        positions = start + length - np.abs(np.abs(positions - start) % (2 * length) - length)
    return np.clip(positions, 0, size - 1)


@op("image.grid_sample")
def grid_sample(
    x: Array,
    grid: Array,
    *,
    method: Literal["bilinear", "nearest", "bicubic"] = "bilinear",
    layout: str = "NCHW",
    padding_mode: PaddingMode = "zeros",
    align_corners: bool = True,
) -> Array:
    """Sample images at the positions in `grid`.

    `grid` is `[N, rank, ...]`, and its first plane runs along the last axis.
    """

    def taps(plane: Array, size: int) -> Taps:
        at = (plane + 1) * (size - 1) / 2 if align_corners else (plane + 1) * size / 2 - 0.5
        rule = size, padding_mode, align_corners
        if method == "bicubic":
            return [(_brought_inside(whole, *rule), w) for whole, w in cubic_taps(at, -0.75)]
        at = _brought_inside(at, *rule)
        return linear_taps(at) if method == "bilinear" else [(np.rint(at), np.ones_like(at))]

    def apply(images: Array) -> Array:
        pairs = zip(images, grid, strict=True)
        sampled = [_weighted(i, list(map(taps, planes[::-1], i.shape[1:]))) for i, planes in pairs]
        return np.array(sampled, x.dtype)

    # TVM has the default NCHW for volumes too.
    return in_layout(x, x.ndim - 2, None if layout == "NCHW" else layout, apply)


@op("image.affine_grid")
def affine_grid(theta: Array, *, target_shape: list[int]) -> Array:
    rows, columns = np.meshgrid(*(np.linspace(-1, 1, size) for size in target_shape), indexing="ij")
    points = np.stack([columns, rows, np.ones_like(rows)])
    return np.tensordot(theta, points, 1).astype(theta.dtype)


@op("nn.deformable_conv2d")
def deformable_conv2d(
    x: Array, offsets: Array, weight: Array, *, deformable_groups: int = 1, attrs: ConvAttrs
) -> Array:
    """A convolution whose taps are moved by `offsets`.

    A tap that lands outside the image is zero, however near to its edge.
    """
    layout = attrs.data_layout or "NCHW"
    images, shifts = (relayout(tensor, layout, "NCHW") for tensor in (x, offsets))
    kernel = relayout(weight, attrs.kernel_layout or "OIHW", "OIHW")
    grid = (*kernel.shape[2:], *shifts.shape[2:])
    strides, dilation = per_axis(attrs.strides, 2), per_axis(attrs.dilation, 2)
    pads = pad_pairs(attrs.padding, 2)
    at = np.indices(grid)
    bases = [at[2 + i] * strides[i] - pads[i][0] + at[i] * dilation[i] for i in range(2)]
    shifts = shifts.reshape(len(images), deformable_groups, *grid[:2], 2, *grid[2:])
    parts = images.reshape(len(images), deformable_groups, -1, *images.shape[2:])
    taps = np.empty((*parts.shape[:3], *grid), x.dtype)
    for part in np.ndindex(*parts.shape[:2]):
        rows, columns = (bases[i].astype(x.dtype) + shifts[part][:, :, i] for i in range(2))
        inside = (
            (rows >= 0) & (columns >= 0) & (rows < images.shape[2]) & (columns < images.shape[3])
        )
        taps[part] = linear_samples(parts[part], [rows, columns]) * inside
    filters = kernel.reshape(attrs.groups, len(kernel) // attrs.groups, -1)
    stacked = taps.reshape(len(images), attrs.groups, filters.shape[2], -1)
    result = exact_product(filters, stacked, attrs.out_dtype, np.matmul)
    return relayout(result.reshape(len(images), -1, *grid[2:]), "NCHW", attrs.out_layout or layout)
