"""Matrix products and convolutions in a stated result type. Integer ones are exact.

ONNX Runtime's kernels for signed bytes saturate on processors without VNNI, so integer operands
that span at most 256 values are shifted into uint8. Wider ones use MatMul in the result's type.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from irsource.arrays import DType
from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.building.operands import require_integer, require_rank
from onnxgen.ir import dims as d
from onnxgen.ir.dims import Dim
from onnxgen.ir.dtypes import I8, I32, I64, U8
from onnxgen.ir.graph import Value
from onnxgen.recipes.broadcasting import per_tensor_or_channel
from onnxgen.recipes.windows import Window, pad_spatial, spread

_BYTE = 255
_CARRIERS = ("Transpose", "Reshape", "Gather", "Slice", "Squeeze", "Unsqueeze")


@dataclass(frozen=True)
class Factor:
    """An operand of a product, with its zero point. It stands for `value - zero`."""

    value: Value
    zero: int = 0

    @classmethod
    def of(cls, b: Builder, x: Value, zero: Value | None, axis: int = -1) -> Factor:
        """Make a factor from a tensor and its zero point.

        `zero` has one element, or one for each position on `axis`.
        """
        if zero is None:
            return cls(x)
        require_integer(x.dtype, "a quantized tensor")
        low, high = _limits(x.dtype)
        match list(set(b.items(zero) or [])):
            case [int(only)] if low <= only <= high:
                return cls(x, only)
        return cls(b.Sub(b.cast(x, I32), per_tensor_or_channel(b, zero, x, axis, I32)))

    def centered(self, b: Builder, dtype: DType) -> Value:
        value = b.cast(self.value, dtype)
        return b.Sub(value, self.zero) if self.zero else value


def _limits(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def _bounds(b: Builder, x: Value, depth: int = 12) -> tuple[int, int]:
    """Limits on the elements. TVM widens bytes and subtracts their zero point before a product."""
    low, high = widest = _limits(x.dtype)
    node = x.made_by("Cast", "Sub", "Pad", *_CARRIERS)
    if x.dtype.itemsize == 1 or not depth:
        return widest
    if node and not node[0].is_float:
        low, high = _bounds(b, node[0], depth - 1)
        if node.op == "Sub":
            least, most = _bounds(b, node[1], depth - 1)
            low, high = low - most, high - least
        elif node.op == "Pad":
            least, most = _bounds(b, fill, depth - 1) if (fill := node.optional(2)) else (0, 0)
            low, high = min(low, least), max(high, most)
    elif (known := b.known(x)) is not None and known.size:
        low, high = int(known.min()), int(known.max())
    return (low, high) if widest[0] <= low and high <= widest[1] else widest


def _byte_offset(b: Builder, factor: Factor) -> int | None:
    """What to subtract so that the elements and the zero all fit uint8."""
    if factor.value.is_float:
        return None
    low, high = _bounds(b, factor.value)
    low, high = min(low, factor.zero), max(high, factor.zero)
    return low if high - low <= _BYTE else None


def _as_bytes(b: Builder, factor: Factor, offset: int) -> tuple[Value, Value]:
    x = factor.value
    if x.dtype == I8:
        x = b.BitwiseXor(b.cast(x, U8), 128)
    elif offset:
        x = b.Sub(b.cast(x, I64 if x.dtype.itemsize > 4 else I32), offset)
    return b.cast(x, U8), b.constant(factor.zero - offset, U8)


def _byte_offsets(
    b: Builder, x: Factor, y: Factor, terms: Dim, dtype: DType
) -> tuple[int, int] | None:
    if dtype.itemsize > 4 and not d.at_most(terms * _BYTE**2, 2**31 - 1):
        return None
    first = _byte_offset(b, x)
    second = None if first is None else _byte_offset(b, y)
    return None if first is None or second is None else (first, second)


def _byte_operands(b: Builder, x: Factor, y: Factor, offsets: tuple[int, int]) -> list[Value]:
    left, left_zero = _as_bytes(b, x, offsets[0])
    right, right_zero = _as_bytes(b, y, offsets[1])
    return [left, right, left_zero, right_zero]


def _working_type(dtype: DType) -> DType:
    """The element type in which a product is computed.

    Sums wrap around, so a wider integer gives the same low bits.
    """
    return dtype if dtype.kind == "f" else I64 if dtype.itemsize > 4 else I32


def multiply(b: Builder, x: Factor, y: Factor, dtype: DType) -> Value:
    require_rank(1, or_more=True, data=x.value, weight=y.value)
    if dtype.kind != "f" and (offsets := _byte_offsets(b, x, y, x.value.dims[-1], dtype)):
        return b.cast(b.MatMulInteger(*_byte_operands(b, x, y, offsets)), dtype)
    wide = _working_type(dtype)
    return b.cast(b.MatMul(x.centered(b, wide), y.centered(b, wide)), dtype)


def convolve(
    b: Builder, x: Factor, weight: Factor, window: Window, groups: int, dtype: DType
) -> Value:
    """Convolve data that has its channels first with a weight `[O, I, *kernel]`.

    Padding stands for zero.
    """
    if window.crops:
        before, after = ([d.minimum(n, 0) for n in side] for side in (window.before, window.after))
        x = replace(x, value=pad_spatial(b, x.value, before, after))
        window = window.padded([d.maximum(amount, 0) for amount in window.pads])
    attributes = {**window.attributes, "group": groups}
    if dtype.kind == "f" and dtype.itemsize <= 4:
        return b.Conv(x.centered(b, dtype), weight.centered(b, dtype), **attributes)
    terms = d.product(weight.value.dims[1:])
    offsets = None if dtype.kind == "f" else _byte_offsets(b, x, weight, terms, dtype)
    if offsets is None:
        wide = _working_type(dtype)
        result = _by_windows(b, x.centered(b, wide), weight.centered(b, wide), window, groups)
    else:
        result = b.ConvInteger(*_byte_operands(b, x, weight, offsets), **attributes)
    return b.cast(result, dtype)


def weigh_windows(b: Builder, windows: Value, weight: Value, groups: int) -> Value:
    """Finish a convolution whose windows are laid out as `[N, C, *kernel, *counts]`."""
    batch, channels = windows.dims[:2]
    outputs, counts = weight.dims[0], windows.dims[weight.rank :]
    if d.differ(channels, weight.dims[1] * groups) or d.differ(outputs % groups, 0):
        raise SourceError(
            f"a weight of shape {d.show(weight.dims)} does not fit "
            f"{channels} channels in {groups} groups"
        )
    terms = d.product(weight.dims[1:])
    product = b.MatMul(
        b.reshape(weight, [groups, outputs // groups, terms]),
        b.reshape(windows, [batch, groups, terms, d.product(counts)]),
    )
    return b.reshape(product, [batch, outputs, *counts])


def _by_windows(b: Builder, x: Value, weight: Value, window: Window, groups: int) -> Value:
    return weigh_windows(b, window.gather(b, x), weight, groups)


def convolve_transposed(
    b: Builder,
    x: Factor,
    weight: Factor,
    window: Window,
    extra: list[int],
    groups: int,
    dtype: DType,
) -> Value:
    """Compute a transposed convolution.

    The weight is `[I, O / groups, *kernel]`, and `extra` is the output padding.
    """
    fits = all(0 <= n < stride for n, stride in zip(extra, window.strides, strict=True))
    if dtype.kind == "f" and dtype.itemsize <= 4 and fits and not window.crops:
        return b.ConvTranspose(
            x.centered(b, dtype),
            weight.centered(b, dtype),
            **window.attributes,
            group=groups,
            output_padding=extra if any(extra) else None,
        )
    data = x.value
    for axis, stride in enumerate(window.strides, 2):
        data = spread(b, data, axis, stride, b.scalar(x.zero, data))
    reach = [extent - 1 for extent in window.extents]
    padding = [full - cut for full, cut in zip(reach * 2, window.pads, strict=True)]
    for i, amount in enumerate(extra, len(extra)):
        padding[i] += amount
    forward = replace(window, strides=[1] * len(extra)).padded(padding)
    flipped = replace(weight, value=_flipped(b, weight.value, groups))
    return convolve(b, replace(x, value=data), flipped, forward, groups, dtype)


def _flipped(b: Builder, weight: Value, groups: int) -> Value:
    """The weight of the forward convolution that equals a transposed one."""
    inputs, outputs, *kernel = weight.dims
    grouped = b.reshape(weight, [groups, inputs // groups, outputs, d.product(kernel)])
    mirrored = b.slice(b.transpose(grouped, [0, 2, 1, 3]), 3, step=-1)
    return b.reshape(mirrored, [groups * outputs, inputs // groups, *kernel])
