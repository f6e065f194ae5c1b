"""Resizing by factors. A `dyn` form takes them as operands, and still prints the attributes."""

from __future__ import annotations

from collections.abc import Sequence

from onnxgen.building.builder import Builder
from onnxgen.ir.dims import Dim
from onnxgen.ir.dtypes import F32, F64, I64
from onnxgen.ir.graph import Value
from relay2onnx.attribute_records import Coordinates, ResizeMethod
from relay2onnx.lower.layouts import Image
from relay2onnx.lower.registry import op
from relay2onnx.lower.vision.resize import Resizing, nearest_index, stated_sizes


def _scaled(b: Builder, size: Dim, scale: float | Value) -> Dim:
    """A size times a scale factor, rounded.

    TVM rounds a half to even for a stated factor, and upwards for a computed one.
    """
    if isinstance(scale, float) and (scale.is_integer() or isinstance(size, int)):
        return round(size * scale) if isinstance(size, int) else size * int(scale)
    with b.exact_types():
        if isinstance(scale, Value):
            count = nearest_index(b, b.Mul(b.size(size, F32), b.cast(scale, F32)), "round")
        else:
            count = b.cast(b.Round(b.Mul(b.size(size, F64), scale)), I64)
    return stated_sizes(b, b.reshape(count, [1]))[0]


def _upsample(
    b: Builder, data: Value, scales: Sequence[float | Value], layout: str, how: Resizing
) -> Value:
    image = Image.of(layout, len(scales))
    x = image.enter(b, data)
    sizes = [_scaled(b, size, scale) for size, scale in zip(x.dims[2:], scales, strict=True)]
    return image.leave(b, b.cast(how.apply(b, x, sizes), data.dtype))


@op("nn.upsampling", "dyn.nn.upsampling")
def upsampling(
    b: Builder,
    data: Value,
    height: float | Value | None = None,
    width: float | Value | None = None,
    *,
    scale_h: float,
    scale_w: float,
    layout: str = "NCHW",
    method: ResizeMethod = "nearest_neighbor",
    align_corners: bool = False,
) -> Value:
    how = Resizing(method, "align_corners" if align_corners else "asymmetric")
    return _upsample(b, data, [height or scale_h, width or scale_w], layout, how)


@op("nn.upsampling3d", "dyn.nn.upsampling3d")
def upsampling3d(
    b: Builder,
    data: Value,
    depth: float | Value | None = None,
    height: float | Value | None = None,
    width: float | Value | None = None,
    *,
    scale_d: float,
    scale_h: float,
    scale_w: float,
    layout: str = "NCDHW",
    method: ResizeMethod = "nearest_neighbor",
    coordinate_transformation_mode: Coordinates = "half_pixel",
) -> Value:
    how = Resizing(method, coordinate_transformation_mode)
    return _upsample(b, data, [depth or scale_d, height or scale_h, width or scale_w], layout, how)
