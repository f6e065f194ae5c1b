"""Resizing by a scale factor."""

from __future__ import annotations

import numpy as np

from irsource.arrays import Array
from relay2onnx.attribute_records import Coordinates, ResizeMethod
from relay2onnx.reference.common import converted, in_layout, round_half_away
from relay2onnx.reference.registry import op
from relay2onnx.reference.vision.resize import Resizer


def _upsample(
    x: Array,
    scales: list[float],
    is_dynamic: bool,
    layout: str,
    method: ResizeMethod,
    coordinates: Coordinates,
) -> Array:
    """Resize the spatial axes by scale factors.

    A size that TVM works out while compiling has its halves rounded to even.
    """
    rounded = round_half_away if is_dynamic else np.rint
    resizer = Resizer(method, coordinates)

    def apply(images: Array) -> Array:
        sizes = rounded(np.multiply(images.shape[2:], scales, dtype=np.float32))
        return resizer.resize(images, [int(size) for size in sizes])

    return converted(in_layout(x, len(scales), layout, apply), x.dtype)


@op("nn.upsampling", "dyn.nn.upsampling")
def upsampling(
    x: Array,
    height_operand: float | None = None,
    width_operand: float | None = None,
    *,
    scale_h: float,
    scale_w: float,
    layout: str = "NCHW",
    method: ResizeMethod = "nearest_neighbor",
    align_corners: bool = False,
) -> Array:
    scales = [height_operand or scale_h, width_operand or scale_w]
    coordinates: Coordinates = "align_corners" if align_corners else "asymmetric"
    return _upsample(x, scales, bool(height_operand), layout, method, coordinates)


@op("nn.upsampling3d", "dyn.nn.upsampling3d")
def upsampling3d(
    x: Array,
    depth_operand: float | None = None,
    height_operand: float | None = None,
    width_operand: float | None = None,
    *,
    scale_d: float,
    scale_h: float,
    scale_w: float,
    layout: str = "NCDHW",
    method: ResizeMethod = "nearest_neighbor",
    coordinate_transformation_mode: Coordinates = "half_pixel",
) -> Array:
    scales = [depth_operand or scale_d, height_operand or scale_h, width_operand or scale_w]
    return _upsample(x, scales, bool(depth_operand), layout, method, coordinate_transformation_mode)
