"""Operators that read an image at positions computed while the model runs."""

from __future__ import annotations

from typing import Literal

import numpy as np

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.building.operands import require_rank
from onnxgen.ir import dims as d
from onnxgen.ir.dtypes import F32
from onnxgen.ir.graph import Value, fixed
from onnxgen.recipes.windows import Window
from relay2onnx.attribute_records import ConvAttrs
from relay2onnx.lower.convolution import Convolution
from relay2onnx.lower.layouts import Image
from relay2onnx.lower.products import weigh_windows
from relay2onnx.lower.registry import element_type, op

_MODES = {"bilinear": "linear", "nearest": "nearest", "bicubic": "cubic"}


@op("image.affine_grid")
def affine_grid(b: Builder, data: Value, *, target_shape: list[int]) -> Value:
    if len(target_shape) != 2 or min(target_shape) < 2:
        raise SourceError(f"`target_shape` must be two sizes above 1, but is {target_shape}")
    require_rank(3, data=data)
    ys, xs = (b.Sub(b.Mul(b.arange(n, F32), 2 / (n - 1)), 1) for n in target_shape)
    rows = b.reshape(data, [data.dims[0], 2, 3, 1, 1])
    across, down, shift = (b.Gather(rows, column, axis=2) for column in range(3))
    ys, xs = b.cast(b.unsqueeze(ys, [1]), data.dtype), b.cast(xs, data.dtype)
    return b.Add(b.Add(b.Mul(across, xs), b.Mul(down, ys)), shift)


@op("image.grid_sample")
def grid_sample(
    b: Builder,
    data: Value,
    grid: Value,
    *,
    method: Literal["bilinear", "nearest", "bicubic"] = "bilinear",
    layout: str = "NCHW",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = True,
) -> Value:
    image = Image.holding(data, None if layout == "NCHW" else layout)
    if image.spatial == 1 or (method == "bicubic" and image.spatial == 3):
        raise SourceError(f"{method} sampling does not take the shape {d.show(data.dims)}")
    x = image.enter(b, data)
    x = x if x.is_float else b.cast(x, F32)
    sampled = b.GridSample(
        x,
        b.cast(b.move_axis(grid, 1, -1), x.dtype),
        mode=_MODES[method],
        padding_mode=padding_mode,
        align_corners=align_corners,
    )
    return image.leave(b, b.cast(sampled, data.dtype))


def _deformed_windows(b: Builder, x: Value, offset: Value, window: Window, groups: int) -> Value:
    """Sample the windows of a deformable convolution, as `[N, C, *kernel, *counts]`.

    The channels of `offset` are group, tap, and y or x.
    """
    (batch, channels, *sizes), counts = x.dims, window.counts(x)
    if groups < 1 or d.differ(channels % groups, 0):
        raise SourceError(f"{channels} channels cannot form {groups} deformable groups")
    taps = np.indices([fixed(size, "the kernel size") for size in window.kernel]).reshape(
        2, -1, 1, 1
    )
    offset = b.reshape(offset, [batch * groups, taps.shape[1], 2, *counts])
    with b.exact_types():
        positions = []
        for i in range(2):
            starts = b.Sub(b.Mul(b.arange(counts[i], F32), window.strides[i]), window.before[i])
            regular = b.Add(
                starts if i else b.unsqueeze(starts, [1]), taps[i] * window.dilations[i]
            )
            positions.append(b.Add(regular, b.Gather(b.cast(offset, F32), i, axis=2)))
        grid = [
            b.reshape(
                b.Sub(b.Div(b.Add(b.Mul(position, 2), 1), size), 1),
                [batch * groups, taps.shape[1], d.product(counts), 1],
            )
            for position, size in zip(positions, sizes, strict=True)
        ]
        images = b.reshape(b.cast(x, F32), [batch * groups, channels // groups, *sizes])
        sampled = b.GridSample(images, b.concat(grid[::-1], 3))
        # TVM fades to zero past the far edges, but cuts off at once before the near ones.
        is_cut = b.reshape(b.Less(b.Min(*positions), 0), [batch * groups, 1, *sampled.dims[2:]])
        sampled = b.Where(is_cut, 0, sampled)
    return b.reshape(sampled, [batch, channels, *window.kernel, *counts])


@op("nn.deformable_conv2d")
def deformable_conv(
    b: Builder,
    data: Value,
    offset: Value,
    weight: Value,
    *,
    deformable_groups: int = 1,
    attrs: ConvAttrs,
) -> Value:
    image, dtype = Image.of(attrs.data_layout, 2), element_type(attrs.out_dtype, data.dtype)
    shape = Convolution(image, attrs)
    kernel, window = shape.plain_weight(b, weight, "OI")
    x, offset = image.enter(b, data), image.enter(b, offset)
    windows = b.cast(_deformed_windows(b, x, offset, window, deformable_groups), dtype)
    return shape.finish(b, weigh_windows(b, windows, b.cast(kernel, dtype), attrs.groups))
