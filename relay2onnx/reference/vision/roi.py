"""Pooling over regions of interest. A region is `[image, left, top, right, bottom]`."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from irsource.arrays import Array
from relay2onnx.reference.common import (
    carrier,
    converted,
    in_layout,
    per_axis,
    round_half_away,
)
from relay2onnx.reference.registry import op
from relay2onnx.reference.vision.resize import Resizer
from relay2onnx.reference.vision.sampling import linear_samples

_SLACK = 1e-5


def _sample_positions(start: Array, end: Array, bins: int, ratio: int) -> Array:
    """The sample positions `[bins, samples]` along one axis."""
    width = np.maximum(end - start, 1) / bins
    samples = ratio if ratio > 0 else math.ceil(width)
    within = (np.arange(samples, dtype=start.dtype) + 0.5) * width / samples
    return np.asarray(start + np.arange(bins, dtype=start.dtype)[:, None] * width + within)


@op("vision.roi_align")
def roi_align(
    x: Array,
    rois: Array,
    *,
    pooled_size: list[int],
    spatial_scale: float,
    sample_ratio: int = -1,
    layout: str = "NCHW",
    mode: Literal["avg", "max"] = "avg",
) -> Array:
    bins = per_axis(pooled_size, 2)

    def apply(images: Array) -> Array:
        height, width = images.shape[2:]
        result = np.empty((len(rois), images.shape[1], *bins), x.dtype)
        for pooled, roi in zip(result, rois, strict=True):
            left, top, right, bottom = roi[1:] * spatial_scale
            rows = _sample_positions(top, bottom, bins[0], sample_ratio)[:, :, None, None]
            columns = _sample_positions(left, right, bins[1], sample_ratio)[None, None]
            near = (rows >= -1) & (rows <= height) & (columns >= -1) & (columns <= width)
            clamped = [rows.clip(0, height - 1), columns.clip(0, width - 1)]
            samples = linear_samples(images[int(roi[0])], clamped) * near
            pooled[...] = samples.mean((2, 4)) if mode == "avg" else samples.max((2, 4))
        return result

    return in_layout(x, 2, layout, apply)


def _bin_slices(first: int, last: int, bins: int) -> list[slice]:
    edges = np.arange(bins + 1, dtype=np.float32) * (np.float32(max(last - first + 1, 1)) / bins)
    starts, stops = np.floor(edges[:-1] + _SLACK) + first, np.ceil(edges[1:] - _SLACK) + first
    return [slice(max(int(a), 0), max(int(b), 0)) for a, b in zip(starts, stops, strict=True)]


@op("vision.roi_pool")
def roi_pool(
    x: Array, rois: Array, *, pooled_size: list[int], spatial_scale: float, layout: str = "NCHW"
) -> Array:
    bins = per_axis(pooled_size, 2)

    def apply(images: Array) -> Array:
        result = np.zeros((len(rois), images.shape[1], *bins), x.dtype)
        for pooled, roi in zip(result, rois, strict=True):
            left, top, right, bottom = map(int, round_half_away(roi[1:] * spatial_scale))
            rows, columns = _bin_slices(top, bottom, bins[0]), _bin_slices(left, right, bins[1])
            for row, column in np.ndindex(*bins):
                window = images[int(roi[0]), :, rows[row], columns[column]]
                if window.size:
                    pooled[:, row, column] = window.max((1, 2))
        return result

    return in_layout(x, 2, layout, apply)


@op("image.crop_and_resize")
def crop_and_resize(
    x: Array,
    boxes: Array,
    box_indices: list[int],
    *,
    crop_size: list[int],
    layout: str = "NCHW",
    method: Literal["bilinear", "nearest_neighbor"] = "bilinear",
    extrapolation_value: float = 0.0,
    out_dtype: str = "",
) -> Array:
    resizer = Resizer(method, "tf_crop_and_resize", "round", extrapolation=extrapolation_value)

    def apply(images: Array) -> Array:
        pairs = zip(box_indices, boxes.tolist(), strict=True)
        crops = [resizer.resize(images[[index]], crop_size, box)[0] for index, box in pairs]
        return np.array(crops).reshape(len(boxes), images.shape[1], *crop_size)

    return converted(in_layout(x, 2, layout, apply), carrier(out_dtype, x.dtype))
