"""Pooling over fixed, adaptive and whole-image windows."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from irsource.arrays import Array
from irsource.numerics.windows import padded, reduce_windows, windows
from relay2onnx.attribute_records import AvgPoolAttrs, PoolAttrs, Sizes
from relay2onnx.reference.common import in_layout, lowest, pad_pairs, per_axis, truncated_divide
from relay2onnx.reference.registry import op


def _quotient(sums: Array, counts: Array, like: Array) -> Array:
    """Divide the sums of windows by their counts.

    Integer sums have wrapped in their own type, as in TVM, and their average truncates.
    """
    if like.dtype.kind == "f":
        return np.asarray(sums / counts.astype(sums.dtype), like.dtype)
    return truncated_divide(sums.astype(like.dtype).astype(np.int64), counts).astype(like.dtype)


def fixed_pool(x: Array, rank: int, attrs: PoolAttrs) -> Array:
    """Take each window's average or maximum, as the type of `attrs` says."""
    strides, pads = per_axis(attrs.strides, rank), pad_pairs(attrs.padding, rank)
    overhang = [(0, stride - 1 if attrs.ceil_mode else 0) for stride in strides]

    def combined(grown: Array, combine: np.ufunc, fill: float) -> Array:
        whole = padded(grown, overhang, fill)
        kernel, dilation = per_axis(attrs.pool_size, rank), per_axis(attrs.dilation, rank)
        return reduce_windows(windows(whole, kernel, strides, dilation), rank, combine)

    def apply(image: Array) -> Array:
        if not isinstance(attrs, AvgPoolAttrs):
            return combined(padded(image, pads, lowest(x.dtype)), np.maximum, lowest(x.dtype))
        counted = padded(np.ones(image.shape[2:], np.int64), pads, attrs.count_include_pad)
        counts = np.maximum(combined(counted, np.add, 0), 1)
        return _quotient(combined(padded(image, pads), np.add, 0), counts, x)

    return in_layout(x, rank, attrs.layout, apply, attrs.out_layout)


def _adaptive(image: Array, sizes: list[int], is_average: bool) -> Array:
    """Pool an image to `sizes`.

    A window runs from floor(i * old / new) to ceil((i + 1) * old / new), axis by axis.
    """
    result, counts = image, np.ones((), np.int64)
    for axis, new in enumerate(sizes, 2):
        old = image.shape[axis]
        bounds = [(i * old // new, -(-(i + 1) * old // new)) for i in range(new)]
        parts = [result[(*[slice(None)] * axis, slice(*pair))] for pair in bounds]
        result = np.stack(
            [part.sum(axis) if is_average else part.max(axis) for part in parts], axis
        )
        counts = np.multiply.outer(counts, [stop - start for start, stop in bounds])
    return _quotient(result, counts, image) if is_average else result


def adaptive_pool(rank: int, is_average: bool) -> Callable[..., Array]:
    def pool(
        x: Array,
        *,
        output_size: Sizes = None,
        layout: str | None = None,
        out_layout: str | None = None,
    ) -> Array:
        def apply(image: Array) -> Array:
            return _adaptive(image, per_axis(output_size or image.shape[2:], rank), is_average)

        return in_layout(x, rank, layout, apply, out_layout)

    return pool


@op("nn.global_avg_pool2d")
def global_avg_pool(x: Array, *, layout: str = "NCHW", out_layout: str | None = None) -> Array:
    return in_layout(x, 2, layout, lambda image: _adaptive(image, [1, 1], True), out_layout)


@op("nn.global_max_pool2d")
def global_max_pool(x: Array, *, layout: str = "NCHW", out_layout: str | None = None) -> Array:
    return in_layout(x, 2, layout, lambda image: _adaptive(image, [1, 1], False), out_layout)


def _register(rank: int) -> None:
    @op(f"nn.avg_pool{rank}d")
    def avg_pool(x: Array, attrs: AvgPoolAttrs) -> Array:
        return fixed_pool(x, rank, attrs)

    @op(f"nn.max_pool{rank}d")
    def max_pool(x: Array, attrs: PoolAttrs) -> Array:
        return fixed_pool(x, rank, attrs)

    op(f"nn.adaptive_avg_pool{rank}d")(adaptive_pool(rank, is_average=True))
    op(f"nn.adaptive_max_pool{rank}d")(adaptive_pool(rank, is_average=False))


_register(1)
_register(2)
_register(3)
