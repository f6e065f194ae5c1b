"""Resizing, one axis after another. Positions are computed in fp32, as in TVM."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from irsource.arrays import Array
from relay2onnx.attribute_records import Coordinates, ResizeAttrs, ResizeMethod, Rounding
from relay2onnx.reference.common import along, carrier, converted, in_layout, round_half_away
from relay2onnx.reference.registry import op
from relay2onnx.reference.vision.sampling import Taps, cubic_taps, linear_taps

_SLACK = 1e-5


@dataclass(frozen=True)
class Resizer:
    method: ResizeMethod
    coordinates: Coordinates
    rounding: Rounding = ""
    alpha: float = -0.5
    exclude_outside: bool = False
    extrapolation: float = 0.0

    def resize(self, images: Array, sizes: list[int], roi: list[float] | None = None) -> Array:
        """Resize the spatial axes to `sizes`. `roi` holds all the starts, then all the ends."""
        rank = len(sizes)
        bounds = np.array(roi or [0.0] * 2 * rank, np.float32).reshape(2, rank)
        if self.method != "nearest_neighbor" and images.dtype.kind != "f":
            images = images.astype(np.float32)
        outside = np.array(False)
        for axis in reversed(range(2, 2 + rank)):
            old, new = images.shape[axis], sizes[axis - 2]
            positions = self._positions(old, new, *bounds[:, axis - 2])
            outside = outside | along((positions < 0) | (positions > old - 1), axis, images.ndim)
            images = self._resize_axis(images, axis, positions)
        if self.coordinates == "tf_crop_and_resize":
            return np.where(outside, self.extrapolation, images)
        return images

    def _positions(self, old: int, new: int, start: np.float32, end: np.float32) -> Array:
        index, scale = np.arange(new, dtype=np.float32), np.float32(old) / np.float32(new)
        match self.coordinates:
            case "asymmetric" if self.method == "nearest_neighbor" and new % old == 0:
                return index // (new // old)
            case "asymmetric":
                return index * scale
            case "align_corners":
                return index * (np.float32(old - 1) / max(new - 1, 1))
            case "tf_half_pixel_for_nn":
                return (index + 0.5) * scale
            case "tf_crop_and_resize" if new == 1:
                return index + 0.5 * (start + end) * (old - 1)
            case "tf_crop_and_resize":
                return start * (old - 1) + index * ((end - start) * (old - 1) / (new - 1))
            case "pytorch_half_pixel" if new == 1:
                return index
        return (index + 0.5) * scale - 0.5

    def _nearest(self, positions: Array) -> Array:
        match self.rounding or ("round" if self.coordinates == "align_corners" else "floor"):
            case "round":
                return round_half_away(positions)
            case "round_prefer_floor":
                return np.ceil(positions - 0.5)
            case "round_prefer_ceil":
                return np.floor(positions + 0.5)
            case "ceil":
                return np.ceil(positions - _SLACK)
        return np.floor(positions + _SLACK)

    def _taps(self, positions: Array, size: int) -> Taps:
        if self.method.endswith("linear"):
            return linear_taps(positions)
        taps = cubic_taps(positions, self.alpha)
        if self.exclude_outside:
            taps = [(whole, share * ((whole >= 0) & (whole < size))) for whole, share in taps]
            total = sum(share for _, share in taps)
            taps = [(whole, share / total) for whole, share in taps]
        return taps

    def _resize_axis(self, images: Array, axis: int, positions: Array) -> Array:
        def pixels(whole: Array) -> Array:
            return images.take(whole.astype(np.int64), axis, mode="clip")

        if self.method == "nearest_neighbor":
            return pixels(self._nearest(positions))
        # Adding differences keeps a flat region exact, which matters once it is truncated.
        (first, _), *others = self._taps(positions, images.shape[axis])
        base = pixels(first)
        terms = ((pixels(whole) - base) * along(share, axis, base.ndim) for whole, share in others)
        return sum(terms, base)


def _resize(x: Array, sizes: list[int], roi: list[float] | None, attrs: ResizeAttrs) -> Array:
    modes = attrs.method, attrs.coordinate_transformation_mode, attrs.rounding_method
    resizer = Resizer(*modes, attrs.cubic_alpha, attrs.cubic_exclude, attrs.extrapolation_value)
    result = in_layout(x, len(sizes), attrs.layout, lambda one: resizer.resize(one, sizes, roi))
    return converted(result, carrier(attrs.out_dtype, x.dtype))


@op("image.resize1d", "image.resize2d", "image.resize3d")
def resize(
    x: Array, *, size: list[int], roi: list[float] | None = None, attrs: ResizeAttrs
) -> Array:
    return _resize(x, size, roi, attrs)


@op("dyn.image.resize2d")
def dynamic_resize(
    x: Array,
    sizes: list[int],
    region: list[float] | None = None,
    *,
    size: object = None,
    roi: object = None,
    attrs: ResizeAttrs,
) -> Array:
    return _resize(x, sizes, region, attrs)
