"""The graphs and sizes on which `benchmarks.thresholds` tries each rewrite of the `cpu` target.

A graph is a function of the builder, makers of inputs and of weights, and the size that is swept.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from onnxgen.passes.attention import products
from onnxgen.rewriting.rules import Rule
from onnxgen.targets.cpu import (
    attention,
    channel_padding,
    feed_forward,
    nchwc,
    polyphase_conv,
    transposes,
    winograd,
)


@dataclass(frozen=True)
class Sweep:
    """`forcing` sets constants of the rule's module so that it always applies.

    The other side leaves the rule out, or sets the `preventing` constants if there are any.
    """

    title: str
    rule: Rule
    graph: Callable
    sizes: Sequence[int]
    forcing: dict[str, object] = field(default_factory=dict)
    preventing: dict[str, object] = field(default_factory=dict)
    # The module that holds those constants, if it is not the rule's own.
    constants_in: str | None = None

    @property
    def module(self) -> str:
        return self.constants_in or self.rule.function.__module__


def conv(b, x, weight, channels, kernel=3, **attrs):
    window = [kernel] * (x.rank - 2)
    filters = weight(channels, x.dims[1] // attrs.get("group", 1), *window)
    return b.Conv(x, filters, weight(channels), pads=[kernel // 2] * 2 * len(window), **attrs)


def wide_pair(b, given, weight, size, channels):
    x = given(1, channels, size, size)
    return conv(b, b.Relu(conv(b, x, weight, channels)), weight, channels)


def conv_1d(b, given, weight, size, group=1):
    return conv(b, given(1, 256, size), weight, 256, group=group)


def separable_1d(b, given, weight, size):
    x = given(1, 256, size)
    for _ in range(3):
        x = b.Relu(conv(b, conv(b, x, weight, 256, 9, group=256), weight, 256, 1))
    return x


def mlp(b, given, weight, tokens, width):
    x = given(tokens, width)
    hidden = b.Gelu(b.Gemm(x, weight(4 * width, width), weight(4 * width), transB=1))
    return b.Add(x, b.Gemm(hidden, weight(width, 4 * width), weight(width), transB=1))


def convnext(b, given, weight, size, width):
    x = conv(b, given(1, 16, size, size), weight, width, 1)
    for _ in range(2):
        y = b.transpose(conv(b, x, weight, width, 7, group=width), [0, 2, 3, 1])
        y = b.Gelu(b.MatMul(b.LayerNormalization(y, weight(width)), weight(width, 4 * width)))
        x = b.Add(x, b.transpose(b.MatMul(y, weight(4 * width, width)), [0, 3, 1, 2]))
    return conv(b, x, weight, 16, 1)


def self_attention(b, given, weight, size):
    q, k, v = (
        b.transpose(b.reshape(given(size, 384), [1, size, 6, 64]), [0, 2, 1, 3]) for _ in "qkv"
    )
    scores = b.Softmax(b.Mul(b.MatMul(q, b.swap_last_axes(k)), 0.125))
    return b.reshape(b.transpose(b.MatMul(scores, v), [0, 2, 1, 3]), [size, 384])


def cached_attention(b, given, weight, queries, keys):
    q, k, v = given(1, 6, queries, 64), given(1, 6, 64, keys), given(1, 6, 64, keys)
    return b.MatMul(b.Softmax(b.Mul(b.MatMul(q, k), 0.125)), b.swap_last_axes(v))


def concatenated(b, given, weight, size):
    x = given(1, 32, size, size)
    return conv(b, b.concat([b.Relu(conv(b, x, weight, 32, 1)) for _ in "ab"], 1), weight, 32)


def sliced(b, given, weight, size):
    y = b.Relu(conv(b, given(1, 64, size, size), weight, 64, 1))
    return b.Add(b.slice(y, 1, 0, 32), conv(b, b.slice(y, 1, 32), weight, 32))


def odd_channels(b, given, weight, size):
    x = given(1, 16, 96, 96)
    parts = [b.Relu(conv(b, x, weight, size)) for _ in "ab"]
    return conv(b, b.MaxPool(b.concat(parts, 1), kernel_shape=[2, 2], strides=[2, 2]), weight, 16)


def upsampling(b, given, weight, size, channels=32):
    x, filters = given(1, 64, size, size), weight(64, channels, 4, 4)
    return b.ConvTranspose(x, filters, strides=[2, 2], pads=[1] * 4)


def narrow(b, given, weight, size, channels=1):
    return conv(b, b.Relu(conv(b, given(1, 32, size, size), weight, 32, 1)), weight, channels)


def pixel_shuffle(b, given, weight, size):
    return b.Relu(b.transpose(given(1, 16, 2, 2, size, size), [0, 1, 4, 2, 5, 3]))


ANY_LENGTH = {"LEAST_POSITIONS": 0, "LEAST_DENSE_WINDOWS": 0, "MANY_POSITIONS": 1 << 30}
ANY_FEED_FORWARD = {"LEAST_TOKENS": 0, "LEAST_HIDDEN": 0}
ANY_DECODER_STEP = {"FEW_QUERIES": 1 << 30, "FEW_KEYS": 0}
SWEEPS = [
    *(
        Sweep(
            f"1-D convolution in {group} groups as 2-D, by positions",
            nchwc.convolve_in_two_dimensions,
            partial(conv_1d, group=group),
            [4, 8, 16, 64, 256, 512, 2048],
            ANY_LENGTH,
        )
        for group in (1, 4, 256)
    ),
    Sweep(
        "separable 1-D convolutions as 2-D, by positions",
        nchwc.convolve_in_two_dimensions,
        separable_1d,
        [8, 64, 512],
    ),
    *(
        Sweep(
            f"feed-forward block of width {width} as convolutions, by tokens",
            feed_forward.as_convolutions,
            partial(mlp, width=width),
            [16, 64, 256, 1024],
            ANY_FEED_FORWARD,
        )
        for width in (96, 256, 512)
    ),
    Sweep(
        "feed-forward convolutions in tiles, by tokens",
        feed_forward.as_convolutions,
        partial(mlp, width=384),
        [256, 512, 1500],
        preventing={"TILES": []},
    ),
    *(
        Sweep(
            f"ConvNeXt block of width {width} as convolutions, by side",
            feed_forward.between_convolutions,
            partial(convnext, width=width),
            [4, 7, 14, 28, 56],
            {"LEAST_PIXELS": 0},
        )
        for width in (40, 192)
    ),
    Sweep(
        "tiled attention, by tokens",
        attention.tiled_attention,
        self_attention,
        [128, 256, 512, 768, 1024, 1500],
        {"LONGEST_UNTILED": 0},
    ),
    Sweep(
        "unfused attention of 1 query on a sequence-last cache, by keys",
        attention.attend_to_transposed_cache,
        lambda b, given, weight, size: cached_attention(b, given, weight, 1, size),
        [32, 128, 256, 1024],
        ANY_DECODER_STEP,
        constants_in=products.__name__,
    ),
    Sweep(
        "unfused attention on a sequence-last cache of 448 keys, by queries",
        attention.attend_to_transposed_cache,
        partial(cached_attention, keys=448),
        [256, 64, 32, 8],
        ANY_DECODER_STEP,
        constants_in=products.__name__,
    ),
    Sweep(
        "parts of a Concat apart, by side", nchwc.convolve_parts_apart, concatenated, [7, 28, 112]
    ),
    Sweep("slices of a Conv apart, by side", nchwc.convolve_slices_apart, sliced, [7, 28, 112]),
    Sweep(
        "padded channels, by count", channel_padding.pad_channels, odd_channels, [10, 12, 20, 36]
    ),
    *(
        Sweep(
            f"ConvTranspose to {channels} channels by phases, by side",
            polyphase_conv.convolve_each_phase,
            partial(upsampling, channels=channels),
            [8, 16, 32, 64, 128],
            {"LEAST_ENLARGED_RESULT": 0},
        )
        for channels in (4, 32)
    ),
    *(
        Sweep(
            f"Conv to {channels} channels on several rows, by side",
            polyphase_conv.convolve_several_rows_at_once,
            partial(narrow, channels=channels),
            [32, 64, 128, 256],
            {"LEAST_NARROW_RESULT": 0},
        )
        for channels in (1, 4)
    ),
    *(
        Sweep(
            f"Winograd on {channels} channels, by side",
            winograd.rules()[0],
            partial(wide_pair, channels=channels),
            sides,
            {"LEAST_GAIN": 0},
            {"LEAST_GAIN": math.inf},
        )
        for channels, sides in [(64, [28, 56]), (128, [14, 28, 56, 112]), (256, [14, 20, 28, 56])]
    ),
    Sweep(
        "pixel shuffle in two transposes, by side",
        transposes.transpose_by_fast_kernels,
        pixel_shuffle,
        [4, 16, 64],
        {"LEAST_GAIN": 1},
    ),
]
