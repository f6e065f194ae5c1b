"""Pools over sliding windows, over adaptive windows and over whole images."""

from __future__ import annotations

import math

from irsource.errors import SourceError
from onnxgen.analysis.ranges import value_range
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dims import Dim
from onnxgen.ir.graph import Value
from onnxgen.recipes import pooling
from onnxgen.recipes.adaptive_pooling import adaptive_pool
from onnxgen.recipes.windows import Window
from relay2onnx.attribute_records import AvgPoolAttrs, PoolAttrs
from relay2onnx.lower.arguments import per_axis
from relay2onnx.lower.layouts import Image
from relay2onnx.lower.registry import op
from relay2onnx.lower.windows import read_window


def _overhang(window: Window, x: Value) -> list[Dim]:
    """The end padding that `ceil_mode` adds. Unlike ONNX, TVM keeps every last window."""
    amounts: list[Dim] = []
    for i, stride in enumerate(window.strides):
        room = x.dims[2 + i] + window.before[i] + window.after[i] - window.extents[i]
        amounts.append(-room % stride if isinstance(room, int) else stride - 1)
    return amounts


def _largest(x: Value) -> float:
    """The largest magnitude that an element of `x` can have.

    TVM averages bytes by casting them to int32 first.
    """
    return math.inf if x.is_float else max(map(abs, value_range(x)))


@op("nn.max_pool1d", "nn.max_pool2d", "nn.max_pool3d")
def max_pool(b: Builder, data: Value, attrs: PoolAttrs) -> Value:
    image = Image.of(attrs.layout, len(attrs.pool_size))
    x = image.enter(b, data)
    window = read_window(attrs.pool_size, attrs.strides, attrs.padding, attrs.dilation)
    pooled = pooling.max_pool(b, x, window, _overhang(window, x) if attrs.ceil_mode else ())
    return _leave(b, image, pooled, attrs.out_layout)


@op("nn.avg_pool1d", "nn.avg_pool2d", "nn.avg_pool3d")
def avg_pool(b: Builder, data: Value, attrs: AvgPoolAttrs) -> Value:
    image = Image.of(attrs.layout, len(attrs.pool_size))
    x = image.enter(b, data)
    window = read_window(attrs.pool_size, attrs.strides, attrs.padding, attrs.dilation)
    overhang = _overhang(window, x) if attrs.ceil_mode else ()
    pooled = pooling.average_pool(b, x, window, overhang, attrs.count_include_pad, _largest(x))
    return _leave(b, image, pooled, attrs.out_layout)


def _leave(b: Builder, image: Image, pooled: Value, out_layout: str | None) -> Value:
    """Convert a pool's result back to the layout of its input.

    TVM's pools keep their input's layout, whatever `out_layout` says.
    """
    if out_layout and out_layout != image.layout:
        b.warn(f"`out_layout` {out_layout} has no effect: the result stays {image.layout}")
    return image.leave(b, pooled)


def _adaptive_sizes(x: Value, output_size: list[int] | None) -> list[Dim]:
    if 0 in x.dims[2:]:
        raise SourceError(f"cannot pool the empty image {d.show(x.dims)}")
    if not output_size:
        return list(x.dims[2:])
    if min(output_size) < 1:
        raise SourceError(f"`output_size` must be positive, but is {output_size}")
    return list(per_axis(output_size, x.rank - 2, "output_size"))


@op("nn.adaptive_max_pool1d", "nn.adaptive_max_pool2d", "nn.adaptive_max_pool3d")
def adaptive_max_pool(
    b: Builder,
    data: Value,
    *,
    output_size: list[int] | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Value:
    image = Image.holding(data, layout)
    x = image.enter(b, data)
    pooled = adaptive_pool(b, x, _adaptive_sizes(x, output_size), is_average=False)
    return _leave(b, image, pooled, out_layout)


@op("nn.adaptive_avg_pool1d", "nn.adaptive_avg_pool2d", "nn.adaptive_avg_pool3d")
def adaptive_avg_pool(
    b: Builder,
    data: Value,
    *,
    output_size: list[int] | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Value:
    image = Image.holding(data, layout)
    x = image.enter(b, data)
    sizes = _adaptive_sizes(x, output_size)
    pooled = adaptive_pool(b, x, sizes, is_average=True, largest=_largest(x))
    return _leave(b, image, pooled, out_layout)


@op("nn.global_max_pool2d")
def global_max_pool(
    b: Builder, data: Value, *, layout: str = "NCHW", out_layout: str | None = None
) -> Value:
    return adaptive_max_pool(b, data, output_size=[1], layout=layout, out_layout=out_layout)


@op("nn.global_avg_pool2d")
def global_avg_pool(
    b: Builder, data: Value, *, layout: str = "NCHW", out_layout: str | None = None
) -> Value:
    return adaptive_avg_pool(b, data, output_size=[1], layout=layout, out_layout=out_layout)
