"""Moves between the spatial axes and the channels or the batch, and sliding windows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from irsource.arrays import Array
from irsource.errors import SourceError
from mil2onnx.lower.arguments import require_positive, require_rank
from mil2onnx.lower.registry import op
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.graph import Value
from onnxgen.recipes import space_depth, windows


@op("depth_to_space")
def depth_to_space(b: Builder, x: Value, block_size: int) -> Value:
    return b.DepthToSpace(x, blocksize=block_size, mode="DCR")


@op("pixel_shuffle")
def pixel_shuffle(b: Builder, x: Value, upscale_factor: int) -> Value:
    return b.DepthToSpace(x, blocksize=upscale_factor, mode="CRD")


@op("space_to_depth")
def space_to_depth(b: Builder, x: Value, block_size: int) -> Value:
    return b.SpaceToDepth(x, blocksize=block_size)


@op("pixel_unshuffle", since=16)
def pixel_unshuffle(b: Builder, x: Value, downscale_factor: int) -> Value:
    require_rank(x, 4, exact=True)
    require_positive(block_size=downscale_factor)
    rows, columns = (size // downscale_factor for size in x.dims[2:])
    y = b.reshape(x, [*x.dims[:2], rows, downscale_factor, columns, downscale_factor])
    y = b.transpose(y, [0, 1, 3, 5, 2, 4])
    return b.reshape(y, [y.dims[0], d.product(y.dims[1:4]), *y.dims[4:]])


def _margins(x: Value, block_shape: Sequence[int], amounts: Array) -> list[list[int]]:
    """The amounts before the two spatial axes, and those after them."""
    require_rank(x, 4, exact=True)
    are_margins = amounts.dtype.kind in "iu" and amounts.size == 4 and amounts.min() >= 0
    if len(block_shape) != 2 or min(block_shape) < 1 or not are_margins:
        raise SourceError("needs two positive block sizes, and two margins for each of them")
    return list(np.reshape(amounts, (2, 2)).T.tolist())


@op("space_to_batch")
def space_to_batch(b: Builder, x: Value, block_shape: list[int], paddings: Array) -> Value:
    before, after = _margins(x, block_shape, paddings)
    padded = windows.pad_spatial(b, x, before, after)
    return space_depth.space_to_batch(b, padded, block_shape, first_axis=2)


@op("batch_to_space")
def batch_to_space(b: Builder, x: Value, block_shape: list[int], crops: Array) -> Value:
    before, after = _margins(x, block_shape, crops)
    pairs = zip(before, after, strict=True)
    return space_depth.batch_to_space(b, x, block_shape, first_axis=2, crops=pairs)


@op("sliding_windows")
def sliding_windows(b: Builder, x: Value, axis: int, size: int, stride: int = 1) -> Value:
    axis = x.axis(axis)
    require_positive(size=size, stride=stride)
    return windows.sliding_windows(b, x, axis, size, stride)
