import numpy as np
import pytest

from onnxgen.targets.cpu.polyphase_conv import RULES
from tests.support.graphs import build, normal
from tests.support.layers import convolved
from tests.support.rewrites import check_rules


def with_bias(result, bias):
    return result + bias.reshape(-1, *[1] * (result.ndim - 2))


def scattered(x, weight, strides, pads, extras):
    """A transposed convolution by its definition: each tap adds a strided copy of the input."""
    sizes, kernel = np.array(x.shape[2:]), weight.shape[2:]
    spans = (sizes - 1) * strides + 1
    full = np.zeros((len(x), weight.shape[1], *(spans + kernel - 1 + extras)))
    for tap in np.ndindex(kernel):
        places = map(slice, tap, tap + spans, strides)
        full[:, :, *places] += np.einsum("nc...,co->no...", x, weight[:, :, *tap])
    return full[:, :, *map(slice, pads, np.array(full.shape[2:]) - pads[len(kernel) :])]


@pytest.mark.parametrize("is_flexible", [False, True])
@pytest.mark.parametrize(
    ("sizes", "kernel", "strides", "pads", "extras", "is_replaced"),
    [
        ([60, 61], [4, 4], [2, 2], [1, 1, 1, 1], [0, 0], True),
        ([60, 61], [6, 2], [3, 1], [4, 0, 0, 1], [2, 0], True),
        ([90, 91], [3, 3], [1, 1], [0, 2, 1, 0], [0, 0], True),
        ([60, 61], [4, 2], [2, 2], [0, 1, 3, 0], [1, 1], True),
        ([1500], [16], [8], [4, 4], [0], True),
        ([1500], [24], [8], [9, 0], [7], True),
        ([1500], [16], [8], [16, 0], [0], False),
        ([60, 61], [3, 3], [2, 2], [1, 1, 1, 1], [1, 1], False),
        ([60, 61], [2, 2], [2, 2], [0, 0, 0, 0], [0, 0], False),
    ],
)
def test_a_transposed_convolution_runs_phase_by_phase(
    sizes, kernel, strides, pads, extras, is_replaced, is_flexible
):
    x, weight, bias = normal(2, 3, *sizes), normal(3, 5, *kernel), normal(5)

    def graph(b, x):
        return b.ConvTranspose(x, weight, bias, strides=strides, pads=pads, output_padding=extras)

    model = build(graph, x, target="cpu", flexible=[2, *sizes] if is_flexible else [])
    assert model.ops["Conv"] == 1 - model.ops["ConvTranspose"] == is_replaced
    for given in [x, x[:1, :, :7].copy()] if is_flexible else [x]:
        want = with_bias(scattered(given, weight, strides, pads, extras), bias)
        np.testing.assert_allclose(model(given), want, atol=1e-4)


@pytest.mark.parametrize(
    ("channels", "sizes", "kernel", "strides", "pads", "flexible", "is_replaced"),
    [
        (3, [40, 41], [3, 3], [1, 1], [1, 1, 1, 1], [], True),
        (1, [67, 90], [5, 3], [1, 2], [0, 2, 3, 0], [2, 90], True),
        (4, [70, 41], [7, 2], [2, 1], [3, 0, 1, 1], [], True),
        (1, [9001], [16], [3], [5, 2], [], True),
        (2, [4000], [9], [1], [0, 0], [], True),
        (3, [40, 41], [3, 3], [1, 1], [1, 1, 1, 1], [40], False),
        (5, [40, 41], [3, 3], [1, 1], [1, 1, 1, 1], [], False),
        (3, [40, 60], [1, 9], [1, 1], [0, 0, 0, 0], [], False),
    ],
)
def test_a_narrow_convolution_makes_several_rows_at_once(
    channels, sizes, kernel, strides, pads, flexible, is_replaced
):
    x, weight, bias = normal(2, 16, *sizes), normal(channels, 16, *kernel), normal(channels)

    def graph(b, x):
        return b.Conv(x, weight, bias, strides=strides, pads=pads)

    model = build(graph, x, target="cpu", flexible=flexible)
    assert ("Transpose" in model.ops) == is_replaced
    want = with_bias(convolved(x, weight, strides, pads), bias)
    np.testing.assert_allclose(model(x), want, atol=2e-4)


def dilated(weight, dilation):
    """A 1-D filter with zeros between its taps."""
    wide = np.zeros((*weight.shape[:2], (weight.shape[2] - 1) * dilation + 1), weight.dtype)
    wide[..., ::dilation] = weight
    return wide


@pytest.mark.parametrize(
    ("inputs", "length", "dilation", "fires"),
    [(3, 40000, 1, True), (3, 40000, 2, False), (3, 100, 1, False), (9, 40000, 1, False)],
)
def test_a_dilated_small_or_narrowing_transposed_convolution_stays(inputs, length, dilation, fires):
    x, weight = normal(1, inputs, length), normal(inputs, 1, 4)

    def graph(b, x):
        return b.ConvTranspose(x, weight, strides=[2], dilations=[dilation])

    expected = scattered(x, dilated(weight, dilation), [2], [0, 0], [0])
    check_rules(RULES, graph, [x], expected, fires=fires)


@pytest.mark.parametrize(
    ("shape", "taps", "dilation", "fires"),
    [
        ((1, 32, 5000), 5, 1, True),
        ((1, 32, 5000), 5, 2, False),
        ((1, 32, 500), 5, 1, False),
        ((200, 32, 30), 5, 1, False),
        ((1, 32, 5000), 4, 1, False),
        ((1, 16, 5000), 5, 1, False),
    ],
)
def test_a_dilated_or_small_narrow_convolution_stays(shape, taps, dilation, fires):
    x, weight = normal(*shape), normal(1, shape[1], taps)
    expected = convolved(x, dilated(weight, dilation))
    check_rules(
        RULES, lambda b, x: b.Conv(x, weight, dilations=[dilation]), [x], expected, fires=fires
    )
