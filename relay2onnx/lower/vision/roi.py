"""Operators that cut regions out of images and bring them to one size."""

from __future__ import annotations

from typing import Literal

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dims import Dim
from onnxgen.ir.dtypes import F32, I64
from onnxgen.ir.graph import Value
from onnxgen.recipes.arithmetic import round_half_away
from relay2onnx.lower.arguments import per_axis
from relay2onnx.lower.layouts import Image
from relay2onnx.lower.registry import element_type, op
from relay2onnx.lower.vision.resize import is_outside, nearest_index

# TVM's allowance for bin edges that should be whole.
_EPSILON = 1e-5


def _columns(b: Builder, table: Value, count: int) -> list[Value]:
    """Each column as fp32 `[rows, 1]`."""
    if table.rank != 2 or d.differ(table.dims[1], count):
        raise SourceError(f"regions need {count} columns, but have the shape {d.show(table.dims)}")
    return [b.slice(b.cast(table, F32), 1, i, i + 1) for i in range(count)]


def _pixels(b: Builder, x: Value, images: Value, rows: Value, columns: Value) -> Value:
    """Gather the pixels `[R, Y, X, C]`.

    The indices are `images` [R, 1], `rows` [R, Y] and `columns` [R, X], the last two clamped.
    """
    batch, channels, height, width = x.dims
    rows = b.Min(b.Max(b.cast(rows, I64), 0), height - 1)
    columns = b.Min(b.Max(b.cast(columns, I64), 0), width - 1)
    starts = b.Mul(b.Add(b.Mul(b.cast(images, I64), height), rows), width)
    flat = b.reshape(b.move_axis(x, 1, 3), [batch * height * width, channels])
    return b.Gather(flat, b.Add(b.unsqueeze(starts, [2]), b.unsqueeze(columns, [1])))


def _mix(b: Builder, first: Value, second: Value, share: Value) -> Value:
    return b.Add(b.Mul(first, b.Sub(1, share)), b.Mul(second, share))


def _interpolated(b: Builder, x: Value, images: Value, ys: Value, xs: Value) -> Value:
    """Like `_pixels`, at fractional positions and in fp32."""
    x, top, left = b.cast(x, F32), b.Floor(ys), b.Floor(xs)
    across, right = b.unsqueeze(b.Sub(xs, left), [1, 3]), b.Add(left, 1)
    upper, lower = (
        _mix(b, _pixels(b, x, images, rows, left), _pixels(b, x, images, rows, right), across)
        for rows in (top, b.Add(top, 1))
    )
    return _mix(b, upper, lower, b.unsqueeze(b.Sub(ys, top), [2, 3]))


def _either(b: Builder, rows: Value, columns: Value) -> Value:
    return b.Or(b.unsqueeze(rows, [2, 3]), b.unsqueeze(columns, [1, 3]))


def _crop_positions(b: Builder, start: Value, end: Value, size: Dim, count: int) -> Value:
    if count == 1:
        return b.Mul(b.Mul(b.Add(start, end), 0.5), size - 1)
    step = b.Div(b.Mul(b.Sub(end, start), size - 1), count - 1)
    return b.Add(b.Mul(start, size - 1), b.Mul(step, b.arange(count, F32)))


@op("image.crop_and_resize")
def crop_and_resize(
    b: Builder,
    data: Value,
    boxes: Value,
    box_indices: Value,
    *,
    crop_size: list[int],
    layout: str = "NCHW",
    method: Literal["bilinear", "linear", "nearest_neighbor"] = "bilinear",
    extrapolation_value: float = 0.0,
    out_dtype: str = "",
) -> Value:
    image, counts = Image.of(layout, 2), per_axis(crop_size, 2, "crop_size")
    x, images = image.enter(b, data), b.unsqueeze(box_indices, [1])
    with b.exact_types():
        edges = _columns(b, boxes, 4)
        ys, xs = (
            _crop_positions(b, edges[i], edges[2 + i], x.dims[2 + i], counts[i]) for i in (0, 1)
        )
        if method == "nearest_neighbor":
            crops = _pixels(
                b, x, images, nearest_index(b, ys, "round"), nearest_index(b, xs, "round")
            )
        else:
            crops = _interpolated(b, x, images, ys, xs)
        outside = _either(b, is_outside(b, ys, x.dims[2]), is_outside(b, xs, x.dims[3]))
        crops = b.Where(outside, extrapolation_value, crops)
    return image.leave(b, b.move_axis(b.cast(crops, element_type(out_dtype, data.dtype)), 3, 1))


def _bin_samples(b: Builder, start: Value, end: Value, bins: int, ratio: int) -> Value:
    """The sample positions `[R, bins, samples]`.

    A region with fewer samples than others repeats its last.
    """
    length = b.unsqueeze(b.Div(b.Max(b.Sub(end, start), 1), bins), [2])
    if ratio > 0:
        count, sample = b.constant(ratio, F32), b.arange(ratio, F32)
    else:
        count = b.Ceil(length)
        most = b.ReduceMax(b.concat([b.reshape(count, [-1]), b.constant([1.0])], 0), keepdims=0)
        sample = b.Min(b.Range(0, most, 1), b.Sub(count, 1))
    starts = b.Add(b.unsqueeze(start, [2]), b.Mul(b.unsqueeze(b.arange(bins, F32), [1]), length))
    return b.Add(starts, b.Div(b.Mul(b.Add(sample, 0.5), length), count))


def _largest_samples(
    b: Builder, x: Value, rois: Value, bins: list[int], scale: float, ratio: int
) -> Value:
    """The largest sample in each bin.

    RoiAlign's own `max` takes the largest weighted corner, not the largest sample.
    """
    images, *edges = _columns(b, rois, 5)
    left, top, right, bottom = (b.Mul(edge, scale) for edge in edges)
    down = _bin_samples(b, top, bottom, bins[0], ratio)
    across = _bin_samples(b, left, right, bins[1], ratio)
    ys, xs = (b.reshape(v, [v.dims[0], v.dims[1] * v.dims[2]]) for v in (down, across))
    rows, columns = (
        b.Or(b.Less(v, -1), b.Greater(v, size))
        for v, size in zip((ys, xs), x.dims[2:], strict=True)
    )
    samples = b.Where(_either(b, rows, columns), 0, _interpolated(b, x, images, ys, xs))
    binned = b.reshape(samples, [*down.dims, *across.dims[1:], x.dims[1]])
    return b.move_axis(b.reduce("ReduceMax", binned, [2, 4], keepdims=False), 3, 1)


@op("vision.roi_align")
def roi_align(
    b: Builder,
    data: Value,
    rois: Value,
    *,
    pooled_size: list[int],
    spatial_scale: float,
    sample_ratio: int = -1,
    layout: str = "NCHW",
    mode: Literal["avg", "max"] = "avg",
) -> Value:
    image, bins = Image.of(layout, 2), per_axis(pooled_size, 2, "pooled_size")
    x = image.enter(b, data)
    with b.exact_types():
        if mode == "max":
            pooled = _largest_samples(b, x, rois, bins, spatial_scale, sample_ratio)
        else:
            images, *edges = _columns(b, rois, 5)
            pooled = b.RoiAlign(
                b.cast(x, F32),
                b.concat(edges, 1),
                b.cast(b.squeeze(images, [1]), I64),
                coordinate_transformation_mode="output_half_pixel",
                output_height=bins[0],
                output_width=bins[1],
                sampling_ratio=max(sample_ratio, 0),
                spatial_scale=spatial_scale,
            )
    return image.leave(b, b.cast(pooled, data.dtype))


def _bin_edges(b: Builder, start: Value, end: Value, bins: int) -> tuple[Value, Value]:
    """The first and last pixel of each bin, as `[R, bins]`."""
    length, index = b.Div(b.Max(b.Add(b.Sub(end, start), 1), 1), bins), b.arange(bins, F32)
    first = b.Floor(b.Add(b.Mul(index, length), _EPSILON))
    stop = b.Ceil(b.Sub(b.Mul(b.Add(index, 1), length), _EPSILON))
    return b.Add(start, first), b.Add(start, b.Sub(stop, 1))


@op("vision.roi_pool")
def roi_pool(
    b: Builder,
    data: Value,
    rois: Value,
    *,
    pooled_size: list[int],
    spatial_scale: float,
    layout: str = "NCHW",
) -> Value:
    """Max pool over regions of interest.

    Each bin is a region of its own to MaxRoiPool, which rounds bin edges differently.
    """
    image, bins = Image.of(layout, 2), per_axis(pooled_size, 2, "pooled_size")
    x = image.enter(b, data)
    with b.exact_types():
        images, *edges = _columns(b, rois, 5)
        left, top, right, bottom = (round_half_away(b, b.Mul(e, spatial_scale)) for e in edges)
        top, bottom = (b.unsqueeze(v, [2, 3]) for v in _bin_edges(b, top, bottom, bins[0]))
        left, right = (b.unsqueeze(v, [1, 3]) for v in _bin_edges(b, left, right, bins[1]))
        fields = b.unsqueeze(images, [2, 3]), left, top, right, bottom
        table = b.concat([b.expand(field, [rois.dims[0], *bins, 1]) for field in fields], 3)
        pooled = b.MaxRoiPool(b.cast(x, F32), b.reshape(table, [-1, 5]), pooled_shape=[1, 1])
    pooled = b.reshape(b.cast(pooled, data.dtype), [rois.dims[0], *bins, x.dims[1]])
    return image.leave(b, b.move_axis(pooled, 3, 1))
