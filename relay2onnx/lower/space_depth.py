"""Operators that trade space for channels or for the batch."""

from __future__ import annotations

from typing import Literal

from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.graph import Value
from onnxgen.recipes import space_depth
from onnxgen.recipes.space_depth import block_count
from relay2onnx.lower.arguments import pairs
from relay2onnx.lower.layouts import Image
from relay2onnx.lower.registry import op


@op("nn.batch_flatten")
def batch_flatten(b: Builder, data: Value) -> Value:
    return b.reshape(data, [data.dims[data.axis(0)], d.product(data.dims[1:])])


@op("nn.depth_to_space")
def depth_to_space(
    b: Builder,
    data: Value,
    *,
    block_size: int = 1,
    layout: str = "NCHW",
    mode: Literal["DCR", "CRD", "CDR"] = "DCR",
) -> Value:
    image = Image.of(layout, 2)
    x = image.enter(b, data)
    batch, channels, height, width = x.dims
    depth = block_count(channels, block_size**2)
    if x.is_float:
        x = b.DepthToSpace(x, blocksize=block_size, mode="DCR" if mode == "DCR" else "CRD")
        return image.leave(b, x)
    block = [block_size, block_size]
    x = b.reshape(
        x, [batch, *([*block, depth] if mode == "DCR" else [depth, *block]), height, width]
    )
    x = b.transpose(x, [0, 3, 4, 1, 5, 2] if mode == "DCR" else [0, 1, 4, 2, 5, 3])
    return image.leave(b, b.reshape(x, [batch, depth, height * block_size, width * block_size]))


def _space_to_depth(b: Builder, x: Value, block: int) -> Value:
    batch, channels, *sizes = x.dims
    height, width = (block_count(size, block) for size in sizes)
    if x.is_float:
        return b.SpaceToDepth(x, blocksize=block)
    x = b.transpose(
        b.reshape(x, [batch, channels, height, block, width, block]), [0, 3, 5, 1, 2, 4]
    )
    return b.reshape(x, [batch, channels * block**2, height, width])


@op("nn.space_to_depth")
def space_to_depth(
    b: Builder,
    data: Value,
    *,
    block_size: int = 1,
    layout: str = "NCHW",
    mode: Literal["DCR", ""] = "DCR",
) -> Value:
    image = Image.of(layout, 2)
    x = image.enter(b, data)
    for axis in 2, 3:  # TVM drops rows and columns that fill no block.
        if isinstance(size := x.dims[axis], int) and block_size > 0:
            x = b.slice(x, axis, 0, size - size % block_size)
    return image.leave(b, _space_to_depth(b, x, block_size))


@op("vision.yolo_reorg")
def yolo_reorg(b: Builder, data: Value, *, stride: int = 1) -> Value:
    """Darknet's reorg: space to depth, on the data viewed as a larger image with fewer channels."""
    batch, channels, height, width = Image.of(None, 2).enter(b, data).dims
    larger = [batch, block_count(channels, stride**2), height * stride, width * stride]
    smaller = [batch, channels * stride**2, block_count(height, stride), block_count(width, stride)]
    return b.reshape(_space_to_depth(b, b.reshape(data, larger), stride), smaller)


@op("nn.space_to_batch_nd")
def space_to_batch(
    b: Builder,
    data: Value,
    *,
    paddings: list[list[int]],
    block_shape: list[int] | None = None,
    pad_value: float = 0.0,
) -> Value:
    blocks = block_shape or [1, 1]
    count = len(blocks)
    widths = pairs(paddings, count, "paddings")
    amounts = [pair[side] for side in (0, 1) for pair in widths]
    x = b.Pad(data, amounts, b.scalar(pad_value, data), list(range(1, count + 1)))
    return space_depth.space_to_batch(b, x, blocks, first_axis=1)


@op("nn.batch_to_space_nd")
def batch_to_space(
    b: Builder, data: Value, *, crops: list[list[int]], block_shape: list[int] | None = None
) -> Value:
    blocks = block_shape or [1, 1]
    margins = pairs(crops, len(blocks), "crops")
    return space_depth.batch_to_space(b, data, blocks, first_axis=1, crops=margins)


@op("nn.fifo_buffer")
def fifo_buffer(b: Builder, data: Value, buffer: Value, *, axis: int = 0) -> Value:
    return b.concat([b.slice(buffer, axis, data.dims[data.axis(axis)]), data], axis)
