"""Slices, reversals, windows and diagonals."""

from __future__ import annotations

from typing import Literal

import numpy as np

from irsource.arrays import Array
from irsource.errors import SourceError
from irsource.numerics.windows import windows
from relay2onnx.reference.common import along, axis_in
from relay2onnx.reference.registry import op

SliceMode = Literal["end", "size"]


def _slices(
    shape: tuple[int, ...],
    begin: list[int],
    end: list[int],
    strides: list[int],
    axes: list[int] | None = None,
    mode: SliceMode = "end",
) -> tuple[slice, ...]:
    """The Python slices of a `strided_slice`. Each list may be shorter than the others."""
    slices = [slice(None)] * len(shape)
    for index, axis in enumerate(axes or range(len(shape))):
        start, stop, step = (v[index] if index < len(v) else None for v in (begin, end, strides))
        if mode == "size":
            start, step = (start or 0) + (shape[axis] if start and start < 0 else 0), 1
            stop = None if stop is None or stop < 0 else start + stop
        slices[axis] = slice(start, stop, step)
    return tuple(slices)


@op("strided_slice")
def strided_slice(
    x: Array,
    *,
    begin: list[int],
    end: list[int],
    strides: list[int] | None = None,
    slice_mode: SliceMode = "end",
    axes: list[int] | None = None,
) -> Array:
    return x[_slices(x.shape, begin, end, strides or [], axes, slice_mode)]


@op("dyn.strided_slice")
def dyn_strided_slice(
    x: Array,
    starts: list[int],
    stops: list[int],
    steps: list[int],
    *,
    begin: object = None,
    end: object = None,
    strides: object = None,
    slice_mode: SliceMode = "end",
    axes: list[int] | None = None,
) -> Array:
    return x[_slices(x.shape, starts, stops, steps, axes, slice_mode)]


@op("strided_set")
def strided_set(
    x: Array, values: Array, begin: list[int], end: list[int], strides: list[int]
) -> Array:
    result = x.copy()
    target = result[_slices(x.shape, begin, end, strides)]
    target[...] = values[tuple(map(slice, target.shape))]
    return result


@op("slice_like")
def slice_like(x: Array, like: Array, *, axes: list[int] | None = None) -> Array:
    chosen = [axis_in(axis, x.ndim) for axis in axes or range(min(x.ndim, like.ndim))]
    return x[_slices(x.shape, [], [like.shape[axis] for axis in chosen], [], chosen)]


@op("sequence_mask")
def sequence_mask(
    x: Array, lengths: Array, *, mask_value: float = 0.0, axis: Literal[0, 1] = 0
) -> Array:
    positions = along(np.arange(x.shape[axis]), axis, x.ndim)
    return np.where(positions < along(lengths, 1 - axis, x.ndim), x, x.dtype.type(mask_value))


@op("reverse_sequence")
def reverse_sequence(x: Array, lengths: Array, *, seq_axis: int = 1, batch_axis: int = 0) -> Array:
    positions = along(np.arange(x.shape[seq_axis]), seq_axis, x.ndim)
    ends = along(np.minimum(lengths.astype(np.int64), x.shape[seq_axis]), batch_axis, x.ndim)
    sources = np.where(positions < ends, ends - 1 - positions, positions)
    return np.take_along_axis(x, np.broadcast_to(sources, x.shape), seq_axis)


@op("trilu")
def trilu(x: Array, k: int, *, upper: bool = True) -> Array:
    return np.triu(x, k) if upper else np.tril(x, k)


@op("matrix_set_diag")
def matrix_set_diag(
    x: Array,
    diagonals: Array,
    *,
    k1: int = 0,
    k2: int = 0,
    super_diag_right_align: bool = True,
    sub_diag_right_align: bool = False,
) -> Array:
    result = x.copy()
    for k in range(k1, k2 + 1):
        rows, columns = np.nonzero(np.eye(x.shape[-2], x.shape[-1], k))
        values = diagonals if k1 == k2 else diagonals[..., k2 - k, :]
        is_right = k1 != k2 and (super_diag_right_align if k >= 0 else sub_diag_right_align)
        start = values.shape[-1] - len(rows) if is_right else 0
        result[..., rows, columns] = values[..., start : start + len(rows)]
    return result


@op("reverse")
def reverse(x: Array, *, axis: int) -> Array:
    return np.flip(x, axis)


@op("sliding_window")
def sliding_window(x: Array, *, axis: int, window_shape: list[int], strides: list[int]) -> Array:
    if axis_in(axis, x.ndim) + len(window_shape) != x.ndim:
        raise SourceError("the window must cover every axis from `axis` on")
    return windows(x, window_shape, strides)
