"""Convolution and transposed convolution."""

from __future__ import annotations

from mil2onnx.lower import windows
from mil2onnx.lower.arguments import per_channel, require_length, require_rank
from mil2onnx.lower.registry import op
from mil2onnx.lower.windows import PadType
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.graph import Value, fixed
from onnxgen.recipes.windows import Window, pad_spatial


@op("conv")
def conv(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    strides: list[int] | None = None,
    pad_type: PadType = "valid",
    pad: list[int] | None = None,
    dilations: list[int] | None = None,
    groups: int = 1,
) -> Value:
    require_rank(weight, x.rank, exact=True)
    window = windows.read_window(x, weight.dims[2:], strides, dilations, pad_type, pad)
    if not window.has_fixed_pads and not window.auto_pad:
        x = pad_spatial(b, x, window.before, window.after)
    return b.Conv(
        x,
        b.cast(weight, x.dtype),
        bias and b.cast(bias, x.dtype),
        kernel_shape=list(weight.shape[2:]) if weight.is_static else None,
        strides=list(window.strides),
        pads=window.pads if window.has_fixed_pads else None,
        auto_pad=None if window.has_fixed_pads else window.auto_pad,
        dilations=list(window.dilations),
        group=groups,
    )


@op("conv_transpose")
def conv_transpose(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    pad: list[int] | None = None,
    output_shape: list[int] | None = None,
    pad_type: PadType = "valid",
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    groups: int = 1,
) -> Value:
    require_rank(weight, x.rank, exact=True)
    window = windows.stated_window(x, weight.dims[2:], strides, dilations, pad_type, pad)
    strides = list(window.strides)
    require_length(x.rank, output_shape=output_shape)
    crop = _cropping(x, window, pad_type, output_shape)
    amounts = [fixed(amount, "the padding of this convolution") for amount in crop]
    before, after = amounts[: len(strides)], amounts[len(strides) :]
    # A negative crop lengthens the result. ONNX does that only at the end, by less than a stride.
    is_native = min(before) >= 0 and all(-n < s for n, s in zip(after, strides, strict=True))
    bias = bias and b.cast(bias, x.dtype)
    y = b.ConvTranspose(
        x,
        b.cast(weight, x.dtype),
        bias if is_native else None,
        strides=strides,
        pads=[max(amount, 0) for amount in amounts],
        output_padding=[max(-n, 0) for n in after] if is_native and min(after) < 0 else None,
        dilations=list(window.dilations),
        group=groups,
    )
    if not is_native:
        y = pad_spatial(b, y, [max(-n, 0) for n in before], [max(-n, 0) for n in after])
        y = y if bias is None else b.Add(y, per_channel(b, y, bias, y.rank - 2))
    return y if output_shape is None else b.refine(y, output_shape)


def _cropping(
    x: Value, stated: Window, pad_type: PadType, output_shape: list[int] | None
) -> list[d.Dim]:
    """What to cut from each end of the full result, in ONNX's order."""
    is_same = pad_type.startswith("same")
    if output_shape is None and not is_same:
        return stated.pads
    totals = [
        (size - 1) * stride + span - (output_shape[axis] if output_shape else size * stride)
        for axis, (size, span, stride) in enumerate(
            zip(x.dims[2:], stated.extents, stated.strides, strict=True), start=2
        )
    ]
    if is_same:
        stated = stated.padded(windows.halves([d.maximum(total, 0) for total in totals], pad_type))
    return [*stated.before, *(n - m for n, m in zip(totals, stated.before, strict=True))]
