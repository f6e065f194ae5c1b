"""Pools that divide each spatial axis into a stated number of windows, channels first.

The windows depend on the input's size. So in a graph whose sizes may yet become dynamic the pool
stays a pseudo-op, `ADAPTIVE_POOL(x)`, which has `is_average` and `largest` as attributes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dims import Dim
from onnxgen.ir.dtypes import F16, F32, I64
from onnxgen.ir.graph import FUSED, Value
from onnxgen.recipes import pooling
from onnxgen.recipes.broadcasting import along
from onnxgen.recipes.windows import Window
from onnxgen.semantics.axes import axis_rule, global_pool_axes

ADAPTIVE_POOL = f"{FUSED}AdaptivePool"
axis_rule(ADAPTIVE_POOL)(global_pool_axes)


def adaptive_pool(
    b: Builder, x: Value, sizes: Sequence[Dim], is_average: bool, largest: float = math.inf
) -> Value:
    """Pool `x` to the spatial `sizes`. `largest` bounds the magnitude of integers."""
    if set(sizes) == {1} and x.dtype in (F16, F32):
        return b.GlobalAveragePool(x) if is_average else b.GlobalMaxPool(x)
    if b.for_dynamic_shapes and not x.is_constant:
        attrs = {"is_average": is_average, "largest": largest}
        return b.append(ADAPTIVE_POOL, [x], [(x.dtype, [*x.dims[:2], *sizes])], attrs)[0]
    return _average(b, x, sizes, largest) if is_average else _maximum(b, x, sizes)


def _maximum(b: Builder, x: Value, sizes: Sequence[Dim]) -> Value:
    if set(sizes) == {1}:
        return b.reduce("ReduceMax", x, range(2, x.rank))
    if window := _even_window(x, sizes):
        return pooling.max_pool(b, x, window)
    for axis, count in enumerate(sizes, 2):
        indices, _ = _uneven_windows(b, x.dims[axis], count)
        x = b.reduce("ReduceMax", b.Gather(x, indices, axis=axis), [axis + 1], keepdims=False)
    return x


def _average(b: Builder, x: Value, sizes: Sequence[Dim], largest: float) -> Value:
    if set(sizes) == {1}:
        sums = b.reduce("ReduceSum", pooling.summable(b, x), range(2, x.rank))
        return b.cast(b.Div(sums, d.product(x.dims[2:])), x.dtype)
    if window := _even_window(x, sizes):
        return pooling.average_pool(b, x, window, largest=largest)
    sums, counts = pooling.summable(b, x), []
    for axis, count in enumerate(sizes, 2):
        indices, counted = _uneven_windows(b, x.dims[axis], count)
        windows = b.Gather(sums, indices, axis=axis)
        mask = b.reshape(counted, [*counted.dims, *[1] * (x.rank - 1 - axis)])
        sums = b.reduce("ReduceSum", b.Where(mask, windows, 0), [axis + 1], keepdims=False)
        lengths = b.reduce("ReduceSum", b.cast(counted, I64), [1], keepdims=False)
        counts.append(along(b, lengths, x, axis))
    return b.cast(b.Div(sums, b.cast(reduce(b.Mul, counts), sums.dtype)), x.dtype)


def _even_window(x: Value, sizes: Sequence[Dim]) -> Window | None:
    """The plain window that gives `sizes`, if there is one."""
    quotients = map(d.exact_quotient, x.dims[2:], sizes)
    kernel = [size for size in quotients if isinstance(size, int)]
    ones, zeros = [1] * len(sizes), [0] * len(sizes)
    return Window(kernel, kernel, ones, zeros, zeros) if len(kernel) == len(sizes) else None


def _uneven_windows(b: Builder, size: Dim, count: Dim) -> tuple[Value, Value]:
    """Indices `[count, longest]` that repeat each window's last one, and which are no repeats."""
    scaled = b.unsqueeze(b.Mul(b.arange(count), size), [1])
    last = b.Div(b.Add(scaled, size - 1), count)
    indices = b.Add(b.Div(scaled, count), b.arange((size - 1) // count + 2))
    return b.Min(indices, last), b.LessOrEqual(indices, last)
