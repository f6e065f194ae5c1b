"""Resizing: ONNX's Resize where it gives TVM's result, and otherwise gathers and arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dims import Dim
from onnxgen.ir.dtypes import F16, F32, I8, I32, I64, U8
from onnxgen.ir.graph import Value
from onnxgen.recipes import resampling
from onnxgen.recipes.broadcasting import along
from onnxgen.recipes.resampling import sample_cubic, sample_linear, take_clamped
from relay2onnx.attribute_records import Coordinates, ResizeAttrs, ResizeMethod, Rounding
from relay2onnx.lower.layouts import Image
from relay2onnx.lower.registry import element_type, op

# TVM's allowance for positions that should be whole.
_EPSILON = 1e-5
_CENTRED = ("half_pixel", "pytorch_half_pixel")


@dataclass(frozen=True)
class Resizing:
    """How to resize an image.

    `roi` has all the starts and then all the ends, as fractions of the image.
    """

    method: ResizeMethod
    coordinates: Coordinates
    rounding: Rounding = ""
    roi: Value | None = None
    cubic_alpha: float = -0.5
    cubic_exclude: bool = False
    extrapolation: float = 0.0

    def apply(self, b: Builder, x: Value, sizes: Sequence[Dim]) -> Value:
        """Resize the spatial axes of `x` to `sizes`.

        `x` has its channels first. Interpolated integers come back as fp32.
        """
        if len(sizes) != x.rank - 2 or any(d.at_most(size, 0) for size in sizes):
            raise SourceError(f"cannot resize {d.show(x.dims)} to {d.show(sizes)}")
        if self.method.endswith("cubic") and self.cubic_exclude and x.rank == 5:
            raise SourceError(
                "with `cubic_exclude`, TVM weighs the depth of a volume by positions in its width",
                hint="set cubic_exclude=0, or resize the depth with an operator of its own",
            )
        if self.method == "nearest_neighbor":
            if self._repeats_elements(b, x, sizes):
                return resampling.resize(b, x, [*x.dims[:2], *sizes], "nearest", "asymmetric")
        elif self._is_native_linear(x):
            return resampling.resize(b, x, [*x.dims[:2], *sizes], "linear", self.coordinates)
        elif not x.is_float:
            x = b.cast(x, F32)
        for axis in reversed(range(2, x.rank)):
            x = self._resample(b, x, axis, sizes[axis - 2])
        return x

    def _is_native_linear(self, x: Value) -> bool:
        # Integers are truncated afterwards, so for them the last bit of the sum matters.
        is_linear = self.method.endswith("linear")
        return is_linear and x.dtype in (F16, F32) and not self.coordinates.startswith("tf_")

    def _repeats_elements(self, b: Builder, x: Value, sizes: Sequence[Dim]) -> bool:
        """Whether this is an enlargement by whole numbers that repeats each element in place."""
        if x.dtype not in (F16, F32, I8, U8, I32) or self.coordinates == "tf_crop_and_resize":
            return False
        for axis, count in enumerate(sizes, 2):
            factor = d.exact_quotient(count, x.dims[axis])
            if not isinstance(factor, int):
                return False
            if isinstance(count, int):
                found = b.known(self._nearest(b, x, axis, count))
                assert found is not None
                inside = np.clip(found, 0, count // factor - 1)
                if not np.array_equal(inside, np.arange(count) // factor):
                    return False
            elif self.coordinates in _CENTRED:
                if not self.rounding.startswith("round"):
                    return False
            elif self.coordinates != "asymmetric" or self.rounding not in ("", "floor"):
                return False
        return True

    def _resample(self, b: Builder, x: Value, axis: int, count: Dim) -> Value:
        if self.method == "nearest_neighbor":
            result = take_clamped(b, x, axis, self._nearest(b, x, axis, count))
        elif self.method.endswith("linear"):
            result = sample_linear(b, x, axis, self._positions(b, x, axis, count))
        else:
            positions = self._positions(b, x, axis, count)
            result = sample_cubic(b, x, axis, positions, self.cubic_alpha, self.cubic_exclude)
        is_depth = x.rank == 5 and axis == 2  # TVM only clamps along it.
        if self.coordinates != "tf_crop_and_resize" or is_depth:
            return result
        outside = is_outside(b, self._positions(b, x, axis, count), x.dims[axis])
        return b.Where(along(b, outside, x, axis), self.extrapolation, result)

    def _positions(self, b: Builder, x: Value, axis: int, count: Dim) -> Value:
        """Where each result lies in the input, in TVM's fp32 arithmetic, which decides ties."""
        size, mode = x.dims[axis], self.coordinates
        with b.exact_types():
            index = b.arange(count, F32)
            last, intervals = b.size(size - 1, F32), b.size(d.maximum(count - 1, 1), F32)
            scale = b.Div(b.size(size, F32), b.size(count, F32))
            if mode == "align_corners":
                return b.Mul(index, b.Div(last, intervals))
            if mode == "asymmetric":
                return b.Mul(index, scale)
            if mode == "tf_crop_and_resize":
                roi = b.cast(self.roi, F32) if self.roi else b.full([2 * x.rank - 4], 0, F32)
                start, end = (b.Gather(b.reshape(roi, [2, x.rank - 2]), i) for i in (0, 1))
                column = 4 - axis if x.rank == 5 else axis - 2  # A volume's come width first.
                start, end = b.Gather(start, column), b.Gather(end, column)
                across = b.Div(b.Mul(b.Mul(index, b.Sub(end, start)), last), intervals)
                positions = b.Add(b.Mul(start, last), across)
                alone = b.Mul(b.Mul(b.Add(start, end), 0.5), last)
            else:
                positions, alone = b.Mul(b.Add(index, 0.5), scale), b.constant(0.0)
                if mode == "tf_half_pixel_for_nn":
                    return positions
                positions = b.Sub(positions, 0.5)
            if mode == "half_pixel" or d.at_least(count, 2):
                return positions
            return b.Where(b.Greater(b.size(count), 1), positions, alone)

    def _nearest(self, b: Builder, x: Value, axis: int, count: Dim) -> Value:
        size = x.dims[axis]
        # TVM's two-dimensional kernel alone has this short cut, which ignores the rounding.
        if self.coordinates == "asymmetric" and x.rank == 4 and _is_small_multiple(count, size):
            return b.Div(b.arange(count), count // size)
        rounding = self.rounding or ("round" if self.coordinates == "align_corners" else "floor")
        return nearest_index(b, self._positions(b, x, axis, count), rounding)


def _is_small_multiple(count: Dim, size: Dim) -> bool:
    if not isinstance(count, int) or not isinstance(size, int) or not size:
        return False
    return count % size == 0 and count // size * (size + 1) * _EPSILON <= 1


def nearest_index(b: Builder, positions: Value, rounding: str) -> Value:
    with b.exact_types():
        if rounding == "round":  # Halves go up: negative positions all read the first element.
            below = b.Floor(positions)
            goes_up = b.GreaterOrEqual(b.Sub(positions, below), 0.5)
            return b.Add(b.cast(below, I64), b.cast(goes_up, I64))
        margin = 0.5 if rounding.startswith("round") else _EPSILON
        if rounding in ("floor", "round_prefer_ceil"):
            return b.cast(b.Floor(b.Add(positions, margin)), I64)
        return b.cast(b.Ceil(b.Sub(positions, margin)), I64)


def is_outside(b: Builder, positions: Value, size: Dim) -> Value:
    with b.exact_types():
        return b.Or(b.Less(positions, 0), b.Greater(positions, size - 1))


def stated_sizes(b: Builder, sizes: Value) -> list[Dim]:
    """The elements of an integer vector as sizes; new symbols where they depend on data."""
    if items := b.items(sizes):
        return items
    empty = b.full(b.concat([b.sizes([0]), b.cast(sizes, I64)], 0), 0, I32)
    return list(empty.dims[1:])


def _resize(
    b: Builder, data: Value, sizes: Sequence[Dim], roi: Value | None, attrs: ResizeAttrs
) -> Value:
    image = Image.of(attrs.layout, len(sizes))
    how = Resizing(
        attrs.method,
        attrs.coordinate_transformation_mode,
        attrs.rounding_method,
        roi,
        attrs.cubic_alpha,
        attrs.cubic_exclude,
        attrs.extrapolation_value,
    )
    resized = how.apply(b, image.enter(b, data), sizes)
    return image.leave(b, b.cast(resized, element_type(attrs.out_dtype, data.dtype)))


@op("dyn.image.resize2d")
def dynamic_resize(
    b: Builder,
    data: Value,
    sizes: Value,
    region: Value | None = None,
    *,
    size: object = None,
    roi: object = None,
    attrs: ResizeAttrs,
) -> Value:
    return _resize(b, data, stated_sizes(b, sizes), region, attrs)


@op("image.resize1d", "image.resize2d", "image.resize3d")
def resize(
    b: Builder, data: Value, *, size: list[int], roi: list[float] | None = None, attrs: ResizeAttrs
) -> Value:
    return _resize(b, data, size, b.constant(roi, F32) if roi else None, attrs)
