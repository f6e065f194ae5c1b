"""The attributes that several operators share, after TVM's `Conv2DAttrs` and its relatives.

The lowering and the interpreter share this schema and none of the arithmetic. None stands for a
default that depends on the number of spatial axes, such as a stride of 1 or the layout NCHW.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

Sizes = list[int] | None
ResizeMethod = Literal["nearest_neighbor", "linear", "bilinear", "trilinear", "cubic", "bicubic"]
Rounding = Literal["", "round", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Coordinates = Literal[
    "half_pixel",
    "align_corners",
    "asymmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]


@dataclass(frozen=True, kw_only=True)
class ConvAttrs:
    strides: Sizes = None
    padding: Sizes = None
    dilation: Sizes = None
    groups: int = 1
    channels: int | None = None
    kernel_size: Sizes = None
    data_layout: str | None = None
    kernel_layout: str | None = None
    out_layout: str | None = None
    out_dtype: str = ""


@dataclass(frozen=True, kw_only=True)
class ConvTransposeAttrs(ConvAttrs):
    output_padding: Sizes = None


@dataclass(frozen=True, kw_only=True)
class ConvGradientAttrs(ConvAttrs):
    """The attributes of `nn.conv2d_backward_weight`.

    The layouts are those of the gradient, the data and the result, in that order.
    """

    kernel_size: list[int] = field()


@dataclass(frozen=True, kw_only=True)
class PrepackedConvAttrs(ConvAttrs):
    """The attributes of a convolution whose weight was packed for one kernel.

    Only the Winograd form has a `tile_size`. `kernel_layout` is that before the packing.
    """

    channels: int = field()
    kernel_size: list[int] = field()
    tile_size: int | None = None


@dataclass(frozen=True, kw_only=True)
class PoolAttrs:
    pool_size: list[int]
    strides: Sizes = None
    dilation: Sizes = None
    padding: Sizes = None
    layout: str | None = None
    out_layout: str | None = None
    ceil_mode: bool = False


@dataclass(frozen=True, kw_only=True)
class AvgPoolAttrs(PoolAttrs):
    count_include_pad: bool = False


@dataclass(frozen=True, kw_only=True)
class ResizeAttrs:
    layout: str | None = None
    method: ResizeMethod = "linear"
    coordinate_transformation_mode: Coordinates = "half_pixel"
    rounding_method: Rounding = "round"
    cubic_alpha: float = -0.5
    cubic_exclude: bool = False
    extrapolation_value: float = 0.0
    out_dtype: str = ""
