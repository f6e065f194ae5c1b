"""Pools over sliding windows, channels first.

Runtimes disagree on the last window of `ceil_mode`, so the caller states it as `overhang`: more
end padding for each axis, which never counts toward an average.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dims import Dim
from onnxgen.ir.dtypes import F16, F32, I8, I32, I64, U8
from onnxgen.ir.graph import Value
from onnxgen.recipes.broadcasting import along
from onnxgen.recipes.windows import Window, pad_spatial

# Up to this sum, the error of a mean in fp32 is well below one unit of the sum.
_EXACT_SUM = 2**19


def max_pool(
    b: Builder, x: Value, window: Window, overhang: Sequence[Dim] = (), fill: float | None = None
) -> Value:
    """A max pool whose padding holds `fill`, or else the lowest finite number of x's type."""
    window = _extended(window, overhang)
    if x.dtype.kind not in "iuf":
        raise SourceError(f"cannot pool a tensor of {x.dtype}")
    limits = np.finfo(x.dtype) if x.is_float else np.iinfo(x.dtype)
    lowest = limits.min if fill is None else fill
    if not x.is_float and x.dtype not in (I8, U8):
        return _reduce_windows(b, "ReduceMax", x, window, b.constant(lowest, x.dtype))
    x, window = _padded_for_runtime(b, x, window, lowest)
    return b.MaxPool(x, **window.attributes)


def l2_pool(b: Builder, x: Value, window: Window, overhang: Sequence[Dim] = ()) -> Value:
    x, window = _padded_for_runtime(b, x, _extended(window, overhang), 0)
    return b.LpPool(x, **window.attributes)


def average_pool(
    b: Builder,
    x: Value,
    stated: Window,
    overhang: Sequence[Dim] = (),
    count_include_pad: bool = False,
    largest: float = math.inf,
) -> Value:
    """An average pool. Integers are rounded toward zero, and `largest` bounds their magnitude."""
    window = _extended(stated, overhang)
    counts_padding = count_include_pad and any(amount != 0 for amount in stated.pads)
    counted = stated if counts_padding else stated.unpadded()
    taps = d.product(window.kernel)
    if not x.is_float and isinstance(taps, int) and largest * taps <= _EXACT_SUM:
        # Half a unit of the sum, away from zero, keeps a whole mean from being cut down.
        with b.exact_types():
            means = average_pool(b, b.cast(x, F32), stated, overhang, count_include_pad)
            return b.cast(b.Add(means, b.Mul(b.Sign(means), 0.5 / taps)), x.dtype)
    if x.dtype not in (F16, F32):
        sums = _reduce_windows(b, "ReduceSum", summable(b, x), window, None)
        return b.cast(b.Div(sums, b.cast(_tap_counts(b, x, window, counted), sums.dtype)), x.dtype)
    if not counts_padding and _runtime_can_pad(window):
        return b.AveragePool(x, **window.attributes)
    padded, rest = _padded_for_runtime(b, x, window, 0)
    means = b.AveragePool(padded, **rest.attributes, count_include_pad=True)
    if all(map(d.at_most, window.pads, counted.pads)):
        return means
    with b.exact_types():
        counts = b.cast(_tap_counts(b, x, window, counted), F32)
        correction = b.Div(taps, counts)
    return b.Mul(means, b.cast(correction, x.dtype))


def summable(b: Builder, x: Value) -> Value:
    """`x` in a type that holds its sums."""
    return x if x.is_float else b.cast(x, I32 if x.dtype.itemsize < 4 else I64)


def _extended(window: Window, overhang: Sequence[Dim]) -> Window:
    if all(more == 0 for more in overhang):
        return window
    after = [amount + more for amount, more in zip(window.after, overhang, strict=True)]
    return replace(window, after=after, auto_pad=None)


def _runtime_can_pad(window: Window) -> bool:
    """Whether the padding is less than the kernel's taps and leaves data under every window."""
    if not window.has_fixed_pads:
        return window.auto_pad is not None
    sides = zip(window.pads, [*window.kernel] * 2, [*window.dilations] * 2, strict=True)
    return not window.crops and all(
        amount == 0 or (d.at_most(amount, taps - 1) and gap == 1) for amount, taps, gap in sides
    )


def _padded_for_runtime(b: Builder, x: Value, window: Window, fill: float) -> tuple[Value, Window]:
    """Apply the padding that the pool itself cannot. Returns the input and window that are left."""
    if _runtime_can_pad(window):
        return x, window
    if window.crops or not window.has_fixed_pads:
        return pad_spatial(b, x, window.before, window.after, b.scalar(fill, x)), window.unpadded()
    # Before opset 18 a Pad names no axes. ONNX Runtime would fold it into the pool and refuse that.
    for axis, ends in enumerate(zip(window.before, window.after, strict=True), start=2):
        first, last = (
            [b.full([*x.dims[:axis], amount, *x.dims[axis + 1 :]], fill, x.dtype)] if amount else []
            for amount in ends
        )
        x = b.concat([*first, x, *last], axis)
    return x, window.unpadded()


def _reduce_windows(b: Builder, how: str, x: Value, window: Window, fill: Value | None) -> Value:
    taps = range(2, x.rank)
    return b.reduce(how, window.gather(b, x, fill), taps, keepdims=False)


def _tap_counts(b: Builder, x: Value, window: Window, counted: Window) -> Value:
    """How many taps of each window lie on data, or on the padding of `counted`."""
    factors = []
    for i, count in enumerate(window.counts(x)):
        first = b.Sub(b.Mul(b.arange(count), window.strides[i]), window.before[i])
        offsets = b.Mul(b.arange(window.kernel[i]), window.dilations[i])
        taps = b.Add(b.unsqueeze(first, [1]), offsets)
        low, high = -counted.before[i], x.dims[2 + i] + counted.after[i]
        inside = b.cast(b.And(b.GreaterOrEqual(taps, low), b.Less(taps, high)), I64)
        factors.append(along(b, b.reduce("ReduceSum", inside, [1], keepdims=False), x, 2 + i))
    return b.Max(reduce(b.Mul, factors), 1)
