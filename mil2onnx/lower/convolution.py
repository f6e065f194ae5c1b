"""Convolution and transposed convolution."""

from __future__ import annotations

from mil2onnx.lower import windows
from mil2onnx.lower.arguments import per_channel, require_length
from mil2onnx.lower.registry import op
from mil2onnx.lower.windows import Padding, PadType
from onnxgen import dims as d
from onnxgen.builder import Builder
from onnxgen.graph import Value, fixed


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
    strides = windows.per_axis(x, "strides", strides)
    dilations = windows.per_axis(x, "dilations", dilations)
    spans = windows.reaches(x, weight, dilations)
    padding = windows.window_padding(x, spans, strides, pad_type, pad)
    auto_pad = None
    if not padding.is_static:
        # ONNX Runtime has no automatic padding for dilated kernels.
        if max(dilations) == 1:
            auto_pad = windows.automatic_padding(spans, strides, pad_type)
        x = x if auto_pad else padding.apply(b, x)
    return b.Conv(
        x,
        b.cast(weight, x.dtype),
        bias and b.cast(bias, x.dtype),
        kernel_shape=list(weight.shape[2:]) if weight.is_static else None,
        strides=strides,
        pads=padding.amounts if padding.is_static else None,
        auto_pad=auto_pad,
        dilations=dilations,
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
    strides = windows.per_axis(x, "strides", strides)
    dilations = windows.per_axis(x, "dilations", dilations)
    spans = windows.reaches(x, weight, dilations)
    require_length(x.rank, output_shape=output_shape)
    crop = _cropping(x, spans, strides, pad_type, pad, output_shape)
    amounts = [fixed(amount, "the padding of this convolution") for amount in crop.amounts]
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
        dilations=dilations,
        group=groups,
    )
    if not is_native:
        y = Padding([max(-n, 0) for n in before], [max(-n, 0) for n in after]).apply(b, y)
        y = y if bias is None else b.Add(y, per_channel(b, y, bias, y.rank - 2))
    return y if output_shape is None else b.refine(y, output_shape)


def _cropping(
    x: Value,
    spans: list[d.Dim],
    strides: list[int],
    pad_type: PadType,
    pad: list[int] | None,
    output_shape: list[int] | None,
) -> Padding:
    """What to cut from each end of the full result."""
    stated = windows.stated_padding(x, pad_type, pad)
    is_same = pad_type.startswith("same")
    if output_shape is None and not is_same:
        return stated
    totals = [
        (size - 1) * stride + span - (output_shape[axis] if output_shape else size * stride)
        for axis, (size, span, stride) in enumerate(
            zip(x.dims[2:], spans, strides, strict=True), start=2
        )
    ]
    if is_same:
        stated = windows.halves([d.maximum(total, 0) for total in totals], pad_type)
    return Padding(stated.before, [n - m for n, m in zip(totals, stated.before, strict=True)])
