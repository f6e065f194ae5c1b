"""The operators that only backward graphs use: gradients of pools and of convolution weights."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from irsource.arrays import Array
from irsource.errors import SourceError
from irsource.numerics.windows import padded, windows
from relay2onnx.attribute_records import AvgPoolAttrs, ConvGradientAttrs, PoolAttrs
from relay2onnx.reference.common import carrier, pad_pairs, per_axis, relayout
from relay2onnx.reference.registry import op


def _regions(grad: Array, x: Array, attrs: PoolAttrs) -> Iterator[tuple[Array, tuple[slice, ...]]]:
    """For each window, its gradient `[N, C, 1, 1]` and the part of `x` that it covers."""
    if grad.shape[:2] != x.shape[:2]:
        raise SourceError("the gradient and the data differ in batch or channels")
    sizes, strides = per_axis(attrs.pool_size, 2), per_axis(attrs.strides, 2)
    geometry = list(zip(sizes, strides, pad_pairs(attrs.padding, 2), strict=True))
    for place in np.ndindex(*grad.shape[2:]):
        region = [slice(None), slice(None)]
        for index, (size, stride, (before, _)) in zip(place, geometry, strict=True):
            start = index * stride - before
            region.append(slice(max(start, 0), max(start + size, 0)))
        yield grad[:, :, place[0], place[1], None, None], tuple(region)


@op("nn.max_pool2d_grad")
def pool_gradient(out_grad: Array, data: Array, attrs: PoolAttrs) -> Array:
    """Spread each window's gradient. Of equal maxima the first takes it; `dilation` is ignored."""
    layout = attrs.layout or "NCHW"
    grad, x = (relayout(tensor, layout, "NCHW") for tensor in (out_grad, data))
    result = np.zeros(x.shape, grad.dtype)
    for share, region in _regions(grad, x, attrs):
        pixels = x[region]
        count = pixels.shape[2] * pixels.shape[3]
        if count and isinstance(attrs, AvgPoolAttrs):
            taps = np.prod(per_axis(attrs.pool_size, 2))
            result[region] += share / (taps if attrs.count_include_pad else count)
        elif count:
            best = pixels.reshape(*x.shape[:2], count).argmax(2)[..., None, None]
            result[region] += np.where(np.arange(count).reshape(pixels.shape[2:]) == best, share, 0)
    return relayout(result, "NCHW", layout)


@op("nn.avg_pool2d_grad")
def avg_pool_gradient(out_grad: Array, data: Array, attrs: AvgPoolAttrs) -> Array:
    return pool_gradient(out_grad, data, attrs)


@op("nn.conv2d_backward_weight")
def conv2d_backward_weight(grad: Array, data: Array, attrs: ConvGradientAttrs) -> Array:
    dtype = carrier(attrs.out_dtype, grad.dtype)
    grad = relayout(grad, attrs.data_layout or "NCHW", "NCHW").astype(dtype)
    x = relayout(data, attrs.kernel_layout or "NCHW", "NCHW").astype(dtype)
    geometry = (per_axis(sizes, 2) for sizes in (attrs.kernel_size, attrs.strides, attrs.dilation))
    patches = windows(padded(x, pad_pairs(attrs.padding, 2)), *geometry)
    pairs = zip(np.split(grad, attrs.groups, 1), np.split(patches, attrs.groups, 1), strict=True)
    weights = np.concatenate([np.einsum("nohw,nihwyx->oiyx", *pair) for pair in pairs])
    return relayout(weights, "OIHW", attrs.out_layout or "OIHW")
