"""Sliding windows and convolutions over the last axes of a channel-first tensor, of any rank.

`pads` holds a (before, after) pair for each spatial axis. Mismatched shapes raise ValueError.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from irsource.arrays import Array

Pads = Sequence[tuple[int, int]]
# The size limit of a convolution's im2col buffer.
_COLUMN_BYTES = 1 << 25


def _on_last_axes(array: Array, slices: Sequence[slice]) -> Array:
    return array[(slice(None),) * (array.ndim - len(slices)) + tuple(slices)]


def padded(x: Array, pads: Pads, fill: float = 0) -> Array:
    """Pad the last axes. A negative amount crops."""
    lead = x.ndim - len(pads)
    grow = [(0, 0)] * lead + [(max(before, 0), max(after, 0)) for before, after in pads]
    if any(map(any, grow)):
        x = np.pad(x, grow, constant_values=fill)
    crops = [
        slice(max(-before, 0), max(size + min(after, 0), 0))
        for size, (before, after) in zip(x.shape[lead:], pads, strict=True)
    ]
    return np.asarray(_on_last_axes(x, crops))


def windows(
    x: Array, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int] | None = None
) -> Array:
    """A view `[..., *positions, *kernel]` of the whole windows over the last axes of `x`."""
    dilations = dilations or [1] * len(kernel)
    if min(*kernel, *strides, *dilations) < 1:
        raise ValueError("kernel sizes, strides and dilations must be positive")
    extents = [
        (size - 1) * gap + 1 for size, gap, _ in zip(kernel, dilations, strides, strict=True)
    ]
    axes: Any = tuple(range(-len(kernel), 0))  # Before 2.4, NumPy's stubs admit one axis only.
    view = sliding_window_view(x, extents, axes)
    return _on_last_axes(view, [slice(None, None, step) for step in (*strides, *dilations)])


def reduce_windows(view: Array, rank: int, combine: np.ufunc) -> Array:
    """Reduce the kernel axes of `windows(...)`. A loop over the taps is faster on small kernels."""
    kernel = view.shape[-rank:]
    if math.prod(kernel) > 64:
        return np.asarray(combine.reduce(view, tuple(range(-rank, 0)), view.dtype))
    first, *others = np.ndindex(*kernel)
    total = view[(..., *first)].copy()
    for tap in others:
        combine(total, view[(..., *tap)], out=total)
    return total


def convolve(
    x: Array,
    weight: Array,
    strides: Sequence[int],
    pads: Pads,
    dilations: Sequence[int],
    groups: int = 1,
) -> Array:
    """Correlate `x` `[N, C, ...]` with `weight` `[C_out, C / groups, ...]`."""
    if x.ndim != weight.ndim or x.shape[1] != weight.shape[1] * groups or len(weight) % groups:
        raise _shape_error(x, weight, groups)
    rank = x.ndim - 2
    view = windows(padded(x, pads), weight.shape[2:], strides, dilations)
    positions = view.shape[2 : 2 + rank]
    taps_first = np.moveaxis(view, range(-rank, 0), range(2, 2 + rank))
    depth = math.prod(weight.shape[1:])
    filters = weight.reshape(groups, len(weight) // groups, depth)
    result = np.empty((len(x), len(weight), *positions), np.result_type(x, weight))
    row_bytes = len(x) * groups * depth * math.prod(positions[1:]) * x.itemsize
    step = max(_COLUMN_BYTES // max(row_bytes, 1), 1)
    for start in range(0, positions[0], step):
        rows = [slice(start, start + step), *[slice(None)] * (rank - 1)]
        part, target = _on_last_axes(taps_first, rows), _on_last_axes(result, rows)
        columns = part.reshape(len(x), groups, depth, math.prod(part.shape[-rank:]))
        target[...] = (filters @ columns).reshape(target.shape)
    return result


def convolve_transposed(
    x: Array,
    weight: Array,
    strides: Sequence[int],
    pads: Pads,
    dilations: Sequence[int],
    groups: int = 1,
) -> Array:
    """The transposed convolution of `x` with `weight`.

    `weight` is `[C, C_out / groups, ...]`. `pads` crops the full result; negatives extend it.
    """
    if x.ndim != weight.ndim or groups < 1 or x.shape[1] != len(weight) or len(weight) % groups:
        raise _shape_error(x, weight, groups)
    if min(*strides, *dilations) < 1:
        raise ValueError("strides and dilations must be positive")
    sizes, kernel = x.shape[2:], weight.shape[2:]
    axes = list(zip(sizes, kernel, strides, dilations, strict=True))
    full = [(size - 1) * stride + (taps - 1) * gap + 1 for size, taps, stride, gap in axes]
    result = np.zeros((len(x), groups * weight.shape[1], *full), np.result_type(x, weight))
    grouped = x.reshape(len(x), groups, len(weight) // groups, math.prod(sizes))
    for tap in np.ndindex(*kernel):
        filters = weight[(..., *tap)].reshape(groups, len(weight) // groups, weight.shape[1])
        places = [
            slice(at * gap, at * gap + (size - 1) * stride + 1, stride)
            for at, (size, _, stride, gap) in zip(tap, axes, strict=True)
        ]
        products = np.ascontiguousarray(filters.swapaxes(1, 2)) @ grouped
        _on_last_axes(result, places)[...] += products.reshape(*result.shape[:2], *sizes)
    return padded(result, [(-before, -after) for before, after in pads])


def _shape_error(x: Array, weight: Array, groups: int) -> ValueError:
    return ValueError(
        f"an input of shape {list(x.shape)} does not fit a weight of shape {list(weight.shape)} "
        f"in {groups} group(s)"
    )
