"""Moves blocks of positions between the spatial axes and the batch, in TensorFlow's order.

The spatial axes are adjacent and begin at `first_axis`: 2 for NCHW, 1 for NHWC.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dims import Dim
from onnxgen.ir.graph import Value


def block_count(size: Dim, block: int) -> Dim:
    """`size / block`, which must be a whole number."""
    if block < 1 or d.differ(size % block, 0):
        raise SourceError(f"a size of {size} does not split into blocks of {block}")
    return size // block


def _spatial_axes(x: Value, blocks: Sequence[int], first_axis: int) -> range:
    if first_axis + len(blocks) > x.rank:
        raise SourceError(f"{len(blocks)} block sizes do not fit the shape {d.show(x.dims)}")
    return range(first_axis, first_axis + len(blocks))


def space_to_batch(b: Builder, x: Value, blocks: Sequence[int], first_axis: int) -> Value:
    """With blocks of 2 by 2, [N, C, H, W] becomes [4 * N, C, H / 2, W / 2]. `x` is padded."""
    axes = _spatial_axes(x, blocks, first_axis)
    outer, inner = x.dims[: axes.start], x.dims[axes.stop :]
    counts = [block_count(x.dims[axis], block) for axis, block in zip(axes, blocks, strict=True)]
    pairs = [size for pair in zip(counts, blocks, strict=True) for size in pair]
    y = b.reshape(x, [*outer, *pairs, *inner])
    within_block = range(first_axis + 1, first_axis + len(pairs), 2)
    y = b.transpose(y, [*within_block, *(a for a in range(y.rank) if a not in within_block)])
    return b.reshape(y, [outer[0] * math.prod(blocks), *outer[1:], *counts, *inner])


def batch_to_space(
    b: Builder, x: Value, blocks: Sequence[int], first_axis: int, crops: Iterable[Sequence[Dim]]
) -> Value:
    """The inverse of `space_to_batch`. `crops` has a (before, after) pair for each spatial axis."""
    axes, count = _spatial_axes(x, blocks, first_axis), len(blocks)
    batch = x.dims[0]
    for block in blocks:
        batch = block_count(batch, block)
    y = b.reshape(x, [*blocks, batch, *x.dims[1:]])
    woven = [a for index, axis in enumerate(axes) for a in (count + axis, index)]
    y = b.transpose(
        y, [*range(count, count + axes.start), *woven, *range(count + axes.stop, y.rank)]
    )
    sizes = [x.dims[axis] * block for axis, block in zip(axes, blocks, strict=True)]
    y = b.reshape(y, [batch, *x.dims[1 : axes.start], *sizes, *x.dims[axes.stop :]])
    for axis, (before, after) in zip(axes, crops, strict=True):
        y = b.slice(y, axis, before, y.dims[axis] - after)
    return y
