"""Sampling an image at arbitrary points."""

from __future__ import annotations

from typing import Literal

import numpy as np

from irsource.arrays import Array
from mil2onnx.reference.registry import op
from mil2onnx.reference.resize import Sampling, grid_positions, interpolated

Interpolation = Literal["bilinear", "nearest"]
Padding = Literal["constant", "border", "reflection", "symmetric"]
Coordinates = Literal["unnormalized", "normalized_minus_one_to_one", "normalized_zero_to_one"]


def _in_pixels(points: Array, size: int, mode: Coordinates, align_corners: bool) -> Array:
    if mode == "unnormalized":
        return points
    share = (points + 1) / 2 if mode == "normalized_minus_one_to_one" else points
    return share * (size - 1) if align_corners else share * size - 0.5


def _folded(positions: Array, size: int, mode: Padding) -> Array:
    """The position inside the image that has the same value, where padding copies the image."""
    if mode == "constant":
        return positions
    margin = 0.5 if mode == "symmetric" else 0
    period = 2 * (size - 1 + 2 * margin)
    if mode != "border" and period:
        phase = (positions + margin) % period
        positions = np.minimum(phase, period - phase) - margin
    return np.clip(positions, 0, size - 1)


def _taps(positions: Array, mode: Interpolation) -> list[tuple[Array, Array]]:
    """The pixels along one axis that a position reads, each with its weight."""
    if mode == "nearest":
        return [(np.round(positions).astype(np.int64), np.ones_like(positions))]
    below = np.floor(positions)
    share = positions - below
    return [(below.astype(np.int64), 1 - share), (below.astype(np.int64) + 1, share)]


@op("resample")
def resample(
    x: Array,
    coordinates: Array,
    sampling_mode: Interpolation,
    padding_mode: Padding,
    padding_value: float,
    coordinates_mode: Coordinates,
    align_corners: bool,
) -> Array:
    batch, channels, height, width = x.shape
    points = coordinates.astype(np.float32)
    columns = _in_pixels(points[..., 0], width, coordinates_mode, align_corners)
    rows = _in_pixels(points[..., 1], height, coordinates_mode, align_corners)
    image = np.arange(batch).reshape(-1, 1, 1)
    result = np.zeros((batch, *rows.shape[1:], channels), x.dtype)
    for row, row_weight in _taps(_folded(rows, height, padding_mode), sampling_mode):
        for column, column_weight in _taps(_folded(columns, width, padding_mode), sampling_mode):
            r, c = row.clip(0, height - 1), column.clip(0, width - 1)
            pixels = x[image, :, r, c]
            if padding_mode == "constant":
                pixels = np.where(((r == row) & (c == column))[..., None], pixels, padding_value)
            result += pixels * (row_weight * column_weight)[..., None]
    return result.transpose(0, 3, 1, 2)


@op("affine")
def affine(
    x: Array,
    transform_matrix: Array,
    output_height: int,
    output_width: int,
    sampling_mode: Literal["bilinear"],
    padding_mode: Literal["constant"],
    padding_value: float,
    coordinates_mode: Literal["normalized_minus_one_to_one"],
    align_corners: bool,
) -> Array:
    def centres(count: int) -> Array:
        reach = 1 if align_corners else 1 - 1 / count
        return np.linspace(-reach, reach, count) if count > 1 else np.zeros(count)

    columns, rows = np.meshgrid(centres(output_width), centres(output_height))
    grid = np.stack([columns, rows, np.ones_like(rows)], -1)
    points = grid @ transform_matrix.reshape(-1, 1, 2, 3).mT
    return resample(
        x, points, sampling_mode, padding_mode, padding_value, coordinates_mode, align_corners
    )


BoxMode = Literal[
    "CORNERS_HEIGHT_FIRST",
    "CORNERS_WIDTH_FIRST",
    "CENTER_SIZE_HEIGHT_FIRST",
    "CENTER_SIZE_WIDTH_FIRST",
]


def _corners(boxes: Array, mode: BoxMode) -> Array:
    """The corners of each box, as `[box, first or last, row or column]`."""
    pairs = boxes.reshape(-1, 2, 2)
    pairs = pairs[..., ::-1] if mode.endswith("WIDTH_FIRST") else pairs
    if mode.startswith("CORNERS"):
        return pairs
    centres, sizes = pairs[:, 0], pairs[:, 1]
    return np.stack([centres - sizes / 2, centres + sizes / 2], 1)


@op("crop_resize", since=17)
def crop_resize(
    x: Array,
    boxes: Array,
    box_indices: list[int] | None = None,
    target_height: int = 1,
    target_width: int = 1,
    normalized_coordinates: bool = False,
    spatial_scale: float = 1.0,
    box_coordinate_mode: BoxMode = "CORNERS_HEIGHT_FIRST",
    sampling_mode: Sampling = "DEFAULT",
    pad_value: float = 0.0,
) -> Array:
    limits = np.array(x.shape[-2:]) - 1
    corners = _corners(boxes.astype(np.float64), box_coordinate_mode) * spatial_scale
    corners = corners * limits if normalized_coordinates else corners
    result = np.empty((len(corners), x.shape[1], target_height, target_width), x.dtype)
    images = range(len(corners)) if box_indices is None else box_indices
    for patch, image, ((top, left), (bottom, right)) in zip(result, images, corners, strict=True):
        rows = _box_grid(top, bottom, target_height, sampling_mode)
        columns = _box_grid(left, right, target_width, sampling_mode)
        patch[...] = interpolated(interpolated(x[image], -2, rows), -1, columns)
        patch[:, _outside(rows, limits[0])] = pad_value
        patch[:, :, _outside(columns, limits[1])] = pad_value
    return result


def _box_grid(start: float, end: float, count: int, mode: Sampling) -> Array:
    """The sampling positions inside a box.

    The box is resized as an image of its own, so no position leaves it. It may be flipped.
    """
    span = abs(end - start)
    return np.asarray(
        start + np.sign(end - start) * grid_positions(span, count, mode).clip(0, span)
    )


def _outside(positions: Array, last: int) -> Array:
    rounded = positions.astype(np.float32)
    return np.asarray((rounded < 0) | (rounded > last))


@op("crop_resize")
def crop_resize_rois(
    x: Array,
    roi: Array,
    target_height: int = 1,
    target_width: int = 1,
    normalized_coordinates: bool = False,
    spatial_scale: float = 1.0,
    box_coordinate_mode: BoxMode = "CORNERS_HEIGHT_FIRST",
    sampling_mode: Sampling = "DEFAULT",
    pad_value: float = 0.0,
) -> Array:
    """Crop and resize regions of interest, as up to ios16.

    A box of five numbers starts with its image; one of four is cut from every image.
    """
    rows = roi.reshape(len(roi), roi.shape[2])
    each = 1 if rows.shape[1] == 5 else len(x)
    images = rows[:, 0].astype(int).tolist() if rows.shape[1] == 5 else [*range(each)] * len(rows)
    patches = crop_resize(
        x,
        rows[:, -4:].repeat(each, 0),
        images,
        target_height,
        target_width,
        normalized_coordinates,
        spatial_scale,
        box_coordinate_mode,
        sampling_mode,
        pad_value,
    )
    return patches.reshape(len(rows), each, *patches.shape[1:])
