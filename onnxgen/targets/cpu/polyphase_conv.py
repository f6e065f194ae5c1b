"""Computes neighbouring positions of a convolution as channels, and then interleaves them.

That keeps ONNX Runtime's blocked CPU kernel busy where it would idle or not be used at all.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnxgen.building.builder import END, Builder
from onnxgen.ir.dims import Dim, at_most
from onnxgen.ir.dtypes import F32
from onnxgen.ir.graph import Node, Value
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.accessors import conv_attributes

# As measured: below these, interleaving costs more than the kernel saves.
LEAST_ENLARGED_RESULT = 1 << 16
LEAST_NARROW_RESULT = 1 << 12
LEAST_WINDOW = 5
LEAST_FILTER = 128
MOST_NARROW_CHANNELS = 4
# With more inputs for each result, reordering them into blocks costs more than the kernel saves.
MOST_NARROWING = 4


def _is_dense(node: Node) -> bool:
    """Whether this is a 1-D or 2-D layer with explicit pads, and no groups or dilation."""
    if node[0].dtype != F32 or node[0].rank > 4 or {"auto_pad", "output_shape"} & node.attrs.keys():
        return False
    if not all(value.is_constant and value.is_static for value in node.operands[1:]):
        return False
    attrs = conv_attributes(node)
    return attrs.group == 1 and set(attrs.dilations) == {1}


def _repeated(b: Builder, bias: Value | None, count: int) -> Value | None:
    return bias and b.reshape(b.expand(b.unsqueeze(bias, [1]), [bias.size, count]), [-1])


def _interleaved(b: Builder, x: Value, channels: int, phases: Sequence[int]) -> Value:
    """From [batch, channels * phases, *sizes] to [batch, channels, *(sizes * phases)]."""
    batch, _, *sizes = x.dims
    axes = range(2, 2 + len(sizes))
    order = [0, 1, *(index for axis in axes for index in (axis + len(sizes), axis))]
    x = b.transpose(b.reshape(x, [batch, channels, *phases, *sizes]), order)
    return b.reshape(x, [batch, channels, *(n * s for n, s in zip(sizes, phases, strict=True))])


def _cropped(b: Builder, x: Value, starts: Sequence[int], dims: Sequence[Dim]) -> Value | None:
    """Crop all spatial axes by one Slice, as each would copy. None if its ends are not static."""
    if x.dims == tuple(dims):
        return x
    stops = [at + want - have for at, want, have in zip(starts, dims[2:], x.dims[2:], strict=True)]
    if not all(isinstance(stop, int) for stop in stops):
        return None
    axes = list(range(2, x.rank))
    return b.refine(b.Slice(x, starts, [stop or END for stop in stops], axes), dims)


@rule("ConvTranspose")
def convolve_each_phase(b: Builder, node: Node) -> Value | None:
    """A ConvTranspose as a Conv: with stride s, every s-th result uses only every s-th tap."""
    if not _is_dense(node) or at_most(node.output.size, LEAST_ENLARGED_RESULT):
        return None
    x, weight, attrs = node[0], node[1], conv_attributes(node)
    strides, crops = attrs.strides, attrs.pads
    inputs, channels, *kernel = weight.shape
    axes = range(len(kernel))
    # Phases of unequal length would waste work, and windows that do not overlap are cheap anyway.
    if any(kernel[i] % strides[i] for i in axes) or kernel == strides:
        return None
    if inputs > MOST_NARROWING * channels * math.prod(strides):
        return None
    taps = [kernel[i] // strides[i] for i in axes]
    extras = node.attrs.get("output_padding", [0] * len(axes))
    before = [taps[i] - 1 - crops[i] // strides[i] for i in axes]
    after = [(kernel[i] + extras[i] - crops[len(axes) + i] - 1) // strides[i] for i in axes]
    if min(*before, *after, *crops) < 0:
        return None
    weight = b.reshape(
        weight, [inputs, channels, *(n for i in axes for n in (taps[i], strides[i]))]
    )
    weight = b.transpose(weight, [1, *range(3, weight.rank, 2), 0, *range(2, weight.rank, 2)])
    # Reversing the flat taps reverses each of their axes.
    weight = b.slice(b.reshape(weight, [-1, math.prod(taps)]), 1, step=-1)
    bias = _repeated(b, node.optional(2), math.prod(strides))
    result = b.Conv(x, b.reshape(weight, [-1, inputs, *taps]), bias, pads=[*before, *after])
    result = _interleaved(b, result, channels, strides)
    return _cropped(b, result, [crops[i] % strides[i] for i in axes], node.output.dims)


@rule("Conv")
def convolve_several_rows_at_once(b: Builder, node: Node) -> Value | None:
    """Fill the kernel's block of 8 output channels with neighbouring rows of a narrow Conv."""
    if not _is_dense(node) or at_most(node.output.size, LEAST_NARROW_RESULT):
        return None
    x, weight, attrs = node[0], node[1], conv_attributes(node)
    strides, pads, rows = attrs.strides, attrs.pads, node.output.dims[2]
    channels, inputs, *kernel = weight.shape
    count, stride, window = 8 if channels == 1 else 4, strides[0], math.prod(kernel)
    if channels > MOST_NARROW_CHANNELS or not isinstance(rows, int) or rows < 4 * count:
        return None
    if kernel[0] < 3 * stride or window < LEAST_WINDOW or inputs * window < LEAST_FILTER:
        return None
    shifted = []
    for row in range(count):
        zeros = [0] * (2 * x.rank)
        zeros[2], zeros[x.rank + 2] = row * stride, (count - 1 - row) * stride
        shifted.append(b.unsqueeze(b.Pad(weight, zeros), [1]))
    weight = b.reshape(b.concat(shifted, 1), [channels * count, *shifted[0].dims[2:]])
    pads[len(kernel)] += -rows % count * stride
    bias = _repeated(b, node.optional(2), count)
    result = b.Conv(x, weight, bias, strides=[count * stride, *strides[1:]], pads=pads)
    return b.slice(_interleaved(b, result, channels, [count, *[1] * (x.rank - 3)]), 2, 0, rows)


RULES = [convolve_each_phase, convolve_several_rows_at_once]
