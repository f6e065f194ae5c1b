"""Operators that move blocks between the spatial axes and the channels or the batch."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from irsource.arrays import Array
from irsource.numerics.windows import padded
from relay2onnx.reference.common import in_layout, width_pairs
from relay2onnx.reference.registry import op


@op("nn.batch_flatten")
def batch_flatten(x: Array) -> Array:
    return x.reshape(len(x), math.prod(x.shape[1:]))


@op("nn.fifo_buffer")
def fifo_buffer(x: Array, buffer: Array, *, axis: int = 0) -> Array:
    return np.split(np.concatenate([buffer, x], axis), [x.shape[axis]], axis)[1]


@op("nn.depth_to_space")
def depth_to_space(
    x: Array, *, block_size: int = 1, layout: str = "NCHW", mode: str = "DCR"
) -> Array:
    """Move blocks of channels to the spatial axes. Every mode other than DCR means CRD."""

    def spread(image: Array) -> Array:
        batch, channels, height, width = image.shape
        size, depth = block_size, channels // block_size**2
        if mode == "DCR":
            parts = image.reshape(batch, size, size, depth, height, width).transpose(
                0, 3, 4, 1, 5, 2
            )
        else:
            parts = image.reshape(batch, depth, size, size, height, width).transpose(
                0, 1, 4, 2, 5, 3
            )
        return parts.reshape(batch, depth, height * size, width * size)

    return in_layout(x, 2, layout, spread)


@op("nn.space_to_depth")
def space_to_depth(
    x: Array, *, block_size: int = 1, layout: str = "NCHW", mode: Literal["", "DCR"] = "DCR"
) -> Array:
    def gather(image: Array) -> Array:
        batch, channels = image.shape[:2]
        rows, columns = (size // block_size for size in image.shape[2:])
        whole = image[..., : rows * block_size, : columns * block_size]
        parts = whole.reshape(batch, channels, rows, block_size, columns, block_size)
        depth = channels * block_size**2
        return parts.transpose(0, 3, 5, 1, 2, 4).reshape(batch, depth, rows, columns)

    return in_layout(x, 2, layout, gather)


@op("vision.yolo_reorg")
def yolo_reorg(x: Array, *, stride: int = 1) -> Array:
    """Darknet's reorg, a form of space to depth.

    Darknet reads the buffer as if it already had fewer channels and more pixels.
    """
    batch, channels, height, width = x.shape
    reread = x.reshape(batch, channels // stride**2, height * stride, width * stride)
    moved = space_to_depth(reread, block_size=stride)
    return moved.reshape(batch, channels * stride**2, height // stride, width // stride)


def _spatial_pairs(x: Array, widths: list[list[int]], rank: int) -> list[tuple[int, int]]:
    return width_pairs(widths, rank) + [(0, 0)] * (x.ndim - 1 - rank)


def _blocks_first(rank: int, total: int) -> list[int]:
    """Transpose `[batch, outer, block, outer, block, ...]` to `[blocks, batch, outers, ...]`."""
    end = 2 * rank + 1
    return [*range(2, end, 2), 0, *range(1, end, 2), *range(end, total)]


@op("nn.space_to_batch_nd")
def space_to_batch(
    x: Array,
    *,
    paddings: list[list[int]],
    block_shape: list[int] | None = None,
    pad_value: float = 0.0,
) -> Array:
    blocks = block_shape or [1, 1]
    rank = len(blocks)
    x = padded(x, _spatial_pairs(x, paddings, rank), pad_value)
    outer = [size // block for size, block in zip(x.shape[1:], blocks, strict=False)]
    rest = x.shape[1 + rank :]
    parts = x.reshape(len(x), *(n for pair in zip(outer, blocks, strict=True) for n in pair), *rest)
    moved = parts.transpose(_blocks_first(rank, parts.ndim))
    return moved.reshape(len(x) * math.prod(blocks), *outer, *rest)


@op("nn.batch_to_space_nd")
def batch_to_space(
    x: Array, *, crops: list[list[int]], block_shape: list[int] | None = None
) -> Array:
    blocks = block_shape or [1, 1]
    rank, batch = len(blocks), len(x) // math.prod(blocks)
    parts = x.reshape(*blocks, batch, *x.shape[1:])
    moved = parts.transpose(np.argsort(_blocks_first(rank, parts.ndim)))
    sizes = [size * block for size, block in zip(x.shape[1:], blocks, strict=False)]
    whole = moved.reshape(batch, *sizes, *x.shape[1 + rank :])
    return padded(whole, [(-before, -after) for before, after in _spatial_pairs(x, crops, rank)])
