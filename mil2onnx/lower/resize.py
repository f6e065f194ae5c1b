"""Resizing. ONNX's Resize serves where it reads the very same positions."""

from __future__ import annotations

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Literal

import numpy as np

from irsource.errors import SourceError
from mil2onnx.lower.arguments import entries, require_positive, require_rank
from mil2onnx.lower.registry import op
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dims import Dim
from onnxgen.ir.dtypes import F32, I64
from onnxgen.ir.graph import Value
from onnxgen.recipes import resampling
from onnxgen.recipes.slicing import Entry, vector

SamplingMode = Literal[
    "DEFAULT", "STRICT_ALIGN_CORNERS", "ALIGN_CORNERS", "OFFSET_CORNERS", "UNALIGN_CORNERS"
]

_COORDINATE_MODES = {
    "DEFAULT": "asymmetric",
    "STRICT_ALIGN_CORNERS": "align_corners",
    "ALIGN_CORNERS": "align_corners",
    "UNALIGN_CORNERS": "half_pixel",
}


def grid_points(b: Builder, extent: Value, count: Dim, mode: SamplingMode) -> Value:
    """Where `count` samples lie between 0 and `extent`, which is fp32. They are not clamped."""
    indices, total = b.arange(count, F32), b.size(count, F32)
    if mode == "DEFAULT":
        return b.Div(b.Mul(indices, b.Add(extent, 1)), total)
    if mode == "UNALIGN_CORNERS":
        return b.Sub(b.Div(b.Mul(b.Add(indices, 0.5), b.Add(extent, 1)), total), 0.5)
    if mode == "OFFSET_CORNERS":
        return b.Div(b.Mul(b.Add(indices, 0.5), b.Max(extent, 1)), total)
    if mode == "ALIGN_CORNERS":  # A lone sample lies in the middle.
        indices = b.Where(b.Equal(total, 1), 0.5, indices)
    return b.Mul(b.Div(indices, b.Max(b.Sub(total, 1), 1)), extent)


def _positions(b: Builder, size: Dim, count: Dim, mode: SamplingMode) -> Value:
    with b.exact_types():
        return grid_points(b, b.size(size - 1, F32), count, mode)


def _resized_shape(x: Value, sizes: Mapping[int, Dim]) -> list[Dim]:
    return [sizes.get(axis, size) for axis, size in enumerate(x.dims)]


def _linear(b: Builder, x: Value, sizes: Mapping[int, Dim], mode: SamplingMode) -> Value:
    may_centre = mode == "ALIGN_CORNERS" and not all(d.differ(n, 1) for n in sizes.values())
    if mode not in _COORDINATE_MODES or may_centre or min(sizes, default=x.rank) < x.rank - 2:
        for axis, count in sizes.items():
            x = resampling.sample_linear(b, x, axis, _positions(b, x.dims[axis], count, mode))
        return x
    return resampling.resize(b, x, _resized_shape(x, sizes), "linear", _COORDINATE_MODES[mode])


def _nearest(b: Builder, x: Value, sizes: Mapping[int, Dim], centred: bool) -> Value:
    """Resize to the nearest pixel.

    Output i reads floor(i * n / m), or with `centred` floor((i + 0.5) * n / m).
    """
    shape = _resized_shape(x, sizes)
    if resampling.whole_factors(x, shape):  # The two are then the same.
        return resampling.resize(b, x, shape, "nearest", "asymmetric")
    # Resize finds positions with floats, and can land just short of a whole number.
    for axis, count in sizes.items():
        if count != x.dims[axis]:
            halves = b.Add(b.Mul(b.arange(count), 2), int(centred))
            x = b.Gather(x, b.Div(b.Mul(halves, x.dims[axis]), 2 * count), axis=axis)
    return x


def _image_sizes(x: Value, height: Dim, width: Dim) -> dict[int, Dim]:
    require_positive(height=height, width=width)
    return {x.axis(-2): height, x.axis(-1): width}


def _scaled(size: Dim, factor: float) -> Dim:
    if not 0 < factor < math.inf:
        raise SourceError(f"a scale factor must be positive, but is {factor}")
    if isinstance(size, int):
        return math.floor(np.float32(factor) * np.float32(size))
    # The product is rounded to fp32, so 0.7 acts as 7/10 although it is stored as a little less.
    ratio = Fraction(factor).limit_denominator(1000)
    if np.float32(float(ratio)) != np.float32(factor):
        ratio = Fraction(factor)
    return size * ratio.numerator // ratio.denominator


def _scaled_sizes(x: Value, height_factor: float, width_factor: float) -> dict[int, Dim]:
    require_rank(x, 2)
    return _image_sizes(x, _scaled(x.dims[-2], height_factor), _scaled(x.dims[-1], width_factor))


@op("upsample_nearest_neighbor")
def upsample_nearest_neighbor(
    b: Builder, x: Value, scale_factor_height: float = 1, scale_factor_width: float = 1
) -> Value:
    return _nearest(b, x, _scaled_sizes(x, scale_factor_height, scale_factor_width), centred=False)


@op("upsample_bilinear")
def upsample_bilinear(
    b: Builder,
    x: Value,
    scale_factor_height: float = 1,
    scale_factor_width: float = 1,
    align_corners: bool = True,
    half_pixel_centers: bool | None = None,
) -> Value:
    if align_corners and half_pixel_centers:
        raise SourceError("`align_corners` and `half_pixel_centers` cannot both be true")
    mode: SamplingMode = "DEFAULT" if half_pixel_centers is False else "UNALIGN_CORNERS"
    sizes = _scaled_sizes(x, scale_factor_height, scale_factor_width)
    return _linear(b, x, sizes, "STRICT_ALIGN_CORNERS" if align_corners else mode)


@op("resize_nearest_neighbor")
def resize_nearest_neighbor(
    b: Builder, x: Value, target_size_height: int, target_size_width: int
) -> Value:
    return _nearest(b, x, _image_sizes(x, target_size_height, target_size_width), centred=True)


@op("resize_bilinear")
def resize_bilinear(
    b: Builder,
    x: Value,
    target_size_height: int = 1,
    target_size_width: int = 1,
    sampling_mode: SamplingMode = "DEFAULT",
) -> Value:
    return _linear(b, x, _image_sizes(x, target_size_height, target_size_width), sampling_mode)


def _wanted_size(b: Builder, wanted: Entry, present: Dim) -> Dim:
    """The target size of an axis. A 0 keeps the present size."""
    if isinstance(wanted, int):
        require_positive(shape=wanted or 1)
        return wanted or present
    if not isinstance(wanted, Value) and d.at_least(wanted, 1):
        return wanted
    given = vector(b, [wanted])
    return b.full(b.Where(b.Equal(given, 0), [present], given), 0, I64).dims[0]


@op("resize", since=17)
def resize(
    b: Builder,
    x: Value,
    shape: Value,
    resized_dims: int,
    interpolation_mode: Literal["LINEAR", "NEAREST_NEIGHBOR"] = "LINEAR",
    sampling_mode: SamplingMode = "DEFAULT",
) -> Value:
    wanted = entries(b, shape)
    if not 0 <= resized_dims <= min(len(wanted), x.rank):
        raise SourceError(f"`resized_dims` is {resized_dims}, which `x` or `shape` lacks")
    sizes = {
        x.axis(axis): _wanted_size(b, wanted[axis], x.dims[axis])
        for axis in range(-resized_dims, 0)
    }
    if interpolation_mode == "LINEAR":
        data = x if x.is_float else b.cast(x, F32)
        return b.cast(_linear(b, data, sizes, sampling_mode), x.dtype)
    if sampling_mode in ("DEFAULT", "UNALIGN_CORNERS"):
        return _nearest(b, x, sizes, centred=True)
    b.warn(f"resize to the nearest neighbour with {sampling_mode} is taken to round halves up")
    for axis, count in sizes.items():
        positions = _positions(b, x.dims[axis], count, sampling_mode)
        with b.exact_types():
            nearest = b.cast(b.Floor(b.Add(positions, 0.5)), I64)
        x = resampling.take_clamped(b, x, axis, nearest)
    return x
