"""Convolutions in any layout."""

from __future__ import annotations

import numpy as np

from irsource.arrays import Array
from irsource.numerics.windows import convolve, convolve_transposed
from relay2onnx.attribute_records import ConvAttrs, ConvTransposeAttrs
from relay2onnx.reference.common import exact_product, in_layout, pad_pairs, per_axis, relayout
from relay2onnx.reference.registry import op


def centred(x: Array, zero_point: Array | None, axis: int = 0) -> Array:
    """A quantised tensor less its zero point, of which there may be one per index of `axis`."""
    if zero_point is None:
        return x
    shape = [-1 if other == axis else 1 for other in range(x.ndim)]
    return np.asarray(x.astype(np.int32) - zero_point.astype(np.int32).reshape(shape))


def convolution(
    x: Array,
    weight: Array,
    rank: int,
    attrs: ConvAttrs,
    input_zero_point: Array | None = None,
    kernel_zero_point: Array | None = None,
) -> Array:
    """Convolve over `rank` spatial axes, forward or transposed as the type of `attrs` says."""
    transposed, groups = isinstance(attrs, ConvTransposeAttrs), attrs.groups
    plain_kernel = ("IO" if transposed else "OI") + "DHW"[-rank:]
    kernel = relayout(weight, attrs.kernel_layout or plain_kernel, plain_kernel)
    pads = pad_pairs(attrs.padding, rank)
    if isinstance(attrs, ConvTransposeAttrs):
        extra = per_axis(attrs.output_padding, rank, 0)
        pads = [(before, after - more) for (before, after), more in zip(pads, extra, strict=True)]
    geometry = per_axis(attrs.strides, rank), pads, per_axis(attrs.dilation, rank), groups
    slide = convolve_transposed if transposed else convolve

    def apply(image: Array) -> Array:
        filters = kernel
        is_depthwise = not transposed and 1 < groups == image.shape[1] == len(kernel)
        if is_depthwise:  # It may be stored as [channels, multiplier, ...].
            filters = kernel.reshape(-1, 1, *kernel.shape[2:])
        if kernel_zero_point is not None:
            is_per_input = is_depthwise and kernel_zero_point.size == groups
            zero = kernel_zero_point.repeat(kernel.shape[1] if is_per_input else 1)
            filters = centred(filters, zero, axis=int(transposed))
        image = centred(image, input_zero_point, axis=1)
        return exact_product(image, filters, attrs.out_dtype, lambda a, b: slide(a, b, *geometry))

    return in_layout(x, rank, attrs.data_layout, apply, attrs.out_layout)


def _register(rank: int, *aliases: str) -> None:
    @op(f"nn.conv{rank}d", *aliases)
    def forward(x: Array, weight: Array, attrs: ConvAttrs) -> Array:
        return convolution(x, weight, rank, attrs)

    @op(f"nn.conv{rank}d_transpose")
    def transposed(x: Array, weight: Array, attrs: ConvTransposeAttrs) -> Array:
        return convolution(x, weight, rank, attrs)


_register(1)
_register(2, "nn.contrib_conv2d_NCHWc", "nn.contrib_depthwise_conv2d_NCHWc")
_register(3)
