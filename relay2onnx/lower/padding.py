"""Padding and spreading."""

from __future__ import annotations

from typing import Literal

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dims import Dim
from onnxgen.ir.dtypes import I64
from onnxgen.ir.graph import Value
from onnxgen.recipes.windows import spread
from relay2onnx.lower.arguments import pairs
from relay2onnx.lower.registry import op

PadMode = Literal["constant", "edge", "reflect"]


def _mirrored(b: Builder, x: Value, widths: list[tuple[Dim, Dim]], repeats: int | None) -> Value:
    """Pad by mirroring the data at its edges.

    `repeats` is 1 if the mirror image holds the edge, else 0. None copies the edge alone.
    """
    for axis, (before, after) in enumerate(widths):
        if before == after == 0:
            continue
        size = x.dims[axis]
        index = b.Sub(b.arange(size + before + after), before)
        if repeats is None:
            index = b.Min(b.Max(index, 0), size - 1)
        elif any(d.at_least(amount, size + repeats) for amount in (before, after)):
            raise SourceError(f"an axis of {size} is too short to mirror {before} and {after}")
        else:
            index = b.Max(index, b.Sub(-repeats, index))
            index = b.Min(index, b.Sub(2 * size - 2 + repeats, index))
        x = b.Gather(x, index, axis=axis)
    return x


def _pad(b: Builder, x: Value, widths: list[tuple[Dim, Dim]], fill: Value, mode: PadMode) -> Value:
    amounts = [pair[side] for side in (0, 1) for pair in widths]
    if all(amount == 0 for amount in amounts):
        return x
    if mode == "constant":
        return b.Pad(x, amounts, b.reshape(b.cast(fill, x.dtype), []))
    # ONNX Runtime crops first, and would mirror only what is left.
    is_plain = all(d.at_least(amount, 0) for amount in amounts) and not any(
        d.at_least(amount, size) for amount, size in zip(amounts, x.dims * 2, strict=True) if amount
    )
    if is_plain:
        return b.Pad(x, amounts, mode=mode)
    return _mirrored(b, x, widths, 0 if mode == "reflect" else None)


@op("nn.pad")
def pad(
    b: Builder,
    data: Value,
    pad_value: Value,
    *,
    pad_width: list[list[int]],
    pad_mode: PadMode = "constant",
) -> Value:
    return _pad(b, data, pairs(pad_width, data.rank, "pad_width"), pad_value, pad_mode)


@op("dyn.nn.pad")
def dynamic_pad(
    b: Builder,
    data: Value,
    amounts: Value,
    pad_value: Value,
    *,
    pad_width: object = None,
    pad_mode: PadMode = "constant",
) -> Value:
    widths = b.reshape(b.cast(amounts, I64), [data.rank, 2])
    if (items := b.items(widths)) is not None:
        return _pad(b, data, list(zip(items[::2], items[1::2], strict=True)), pad_value, pad_mode)
    fill = b.reshape(b.cast(pad_value, data.dtype), []) if pad_mode == "constant" else None
    return b.Pad(data, b.reshape(b.swap_last_axes(widths), [-1]), fill, mode=pad_mode)


@op("nn.mirror_pad")
def mirror_pad(
    b: Builder,
    data: Value,
    *,
    pad_width: list[list[int]],
    mode: Literal["SYMMETRIC", "REFLECT"] = "SYMMETRIC",
) -> Value:
    widths = pairs(pad_width, data.rank, "pad_width")
    if mode == "REFLECT":
        return _pad(b, data, widths, b.scalar(0, data), "reflect")
    return _mirrored(b, data, widths, 1)


@op("nn.dilate")
def dilate(
    b: Builder, data: Value, *, strides: list[int] | None = None, dilation_value: float = 0.0
) -> Value:
    strides = strides or [1, 1]
    if len(strides) != data.rank or min(strides) < 1:
        raise SourceError(f"`strides` must have {data.rank} positive values, but is {strides}")
    for axis, stride in enumerate(strides):
        data = spread(b, data, axis, stride, b.scalar(dilation_value, data))
    return data
