"""The operators that only backward graphs use: gradients of pools and of convolution weights."""

from __future__ import annotations

import numpy as np

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dtypes import I64
from onnxgen.ir.graph import Value
from onnxgen.recipes.windows import Window
from relay2onnx.attribute_records import AvgPoolAttrs, ConvGradientAttrs, PoolAttrs
from relay2onnx.lower.arguments import per_axis
from relay2onnx.lower.layouts import Image, from_plain, to_plain
from relay2onnx.lower.registry import element_type, op
from relay2onnx.lower.windows import read_window


def _pool_window(attrs: PoolAttrs) -> Window:
    """The window of a pool's gradient, for which TVM ignores `dilation`."""
    window = read_window(per_axis(attrs.pool_size, 2, "pool_size"), attrs.strides, attrs.padding)
    extra = [stride - 1 if attrs.ceil_mode else 0 for stride in window.strides]
    after = [amount + more for amount, more in zip(window.after, extra, strict=True)]
    return window.padded([*window.before, *after])


def _check_gradient(grad: Value, wanted: list[d.Dim]) -> None:
    if any(map(d.differ, grad.dims, wanted)):
        raise SourceError(f"the gradient has shape {d.show(grad.dims)}, not {d.show(wanted)}")


def _pixels(b: Builder, x: Value, window: Window) -> Value:
    """The pixel that each tap reads, as `[1, 1, taps, windows]`. Padding is pixel H * W."""
    count = d.product(x.dims[2:])
    numbers = b.reshape(b.arange(count), [1, 1, *x.dims[2:]])
    return _taps(b, numbers, window, b.size(count))


def _taps(b: Builder, x: Value, window: Window, fill: Value) -> Value:
    shape = [*x.dims[:2], d.product(window.kernel), d.product(window.counts(x))]
    return b.reshape(window.gather(b, x, fill), shape)


def _scattered(b: Builder, x: Value, pixels: Value, shares: Value) -> Value:
    """Zeros like `x`, with each share added to its pixel."""
    count = d.product(x.dims[2:])
    flat = [*x.dims[:2], d.product(shares.dims[2:])]
    places = b.reshape(b.expand(pixels, shares.dims), flat)
    zeros = b.full([*x.dims[:2], count + 1], 0, shares.dtype)
    sums = b.ScatterElements(zeros, places, b.reshape(shares, flat), axis=2, reduction="add")
    return b.reshape(b.slice(sums, 2, 0, count), x.dims)


def _by_window(b: Builder, grad: Value, x: Value, window: Window) -> Value:
    _check_gradient(grad, [*x.dims[:2], *window.counts(x)])
    return b.reshape(grad, [*x.dims[:2], 1, d.product(window.counts(x))])


@op("nn.max_pool2d_grad")
def max_pool2d_grad(b: Builder, out_grad: Value, data: Value, attrs: PoolAttrs) -> Value:
    """The gradient of a max pool.

    Of equal maxima in a window, the first takes the gradient.
    """
    image, window = Image.of(attrs.layout, 2), _pool_window(attrs)
    x = image.enter(b, data)
    shares = _by_window(b, image.enter(b, out_grad), x, window)
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    taps = _taps(b, x, window, b.scalar(lowest, x))
    pixels = b.expand(_pixels(b, x, window), taps.dims)
    winners = b.GatherElements(pixels, b.ArgMax(taps, axis=2), axis=2)
    return image.leave(b, _scattered(b, x, winners, shares))


@op("nn.avg_pool2d_grad")
def avg_pool2d_grad(b: Builder, out_grad: Value, data: Value, attrs: AvgPoolAttrs) -> Value:
    image, window = Image.of(attrs.layout, 2), _pool_window(attrs)
    x = image.enter(b, data)
    grad, pixels = _by_window(b, image.enter(b, out_grad), x, window), _pixels(b, x, window)
    if attrs.count_include_pad:
        counts = b.size(pixels.dims[2])
    else:
        inside = b.cast(b.Less(pixels, b.size(d.product(x.dims[2:]))), I64)
        counts = b.Max(b.reduce("ReduceSum", inside, [2]), 1)
    shares = b.expand(b.Div(grad, b.cast(counts, grad.dtype)), [*x.dims[:2], *pixels.dims[2:]])
    return image.leave(b, _scattered(b, x, pixels, shares))


@op("nn.conv2d_backward_weight")
def conv2d_backward_weight(b: Builder, grad: Value, data: Value, attrs: ConvGradientAttrs) -> Value:
    dtype = element_type(attrs.out_dtype, grad.dtype)
    grad = b.cast(to_plain(b, grad, attrs.data_layout or "NCHW", "NCHW"), dtype)
    x = b.cast(to_plain(b, data, attrs.kernel_layout or "NCHW", "NCHW"), dtype)
    kernel = per_axis(attrs.kernel_size, 2, "kernel_size")
    window = read_window(kernel, attrs.strides, attrs.padding, attrs.dilation)
    filters, groups = grad.dims[1], attrs.groups
    _check_gradient(grad, [x.dims[0], filters, *window.counts(x)])
    if groups < 1 or d.differ(filters % groups, 0) or d.differ(x.dims[1] % groups, 0):
        raise SourceError(f"{x.dims[1]} inputs and {filters} filters do not form {groups} groups")
    depth, positions = x.dims[1] // groups, d.product(grad.dims[2:])
    taps = [x.dims[0], groups, depth * d.product(window.kernel), positions]
    patches = b.swap_last_axes(b.reshape(window.gather(b, x), taps))
    rows = b.reshape(grad, [x.dims[0], groups, filters // groups, positions])
    sums = b.reduce("ReduceSum", b.MatMul(rows, patches), [0])
    weights = b.reshape(sums, [filters, depth, *window.kernel])
    return from_plain(b, weights, attrs.out_layout or "OIHW", "OIHW")
