"""With samples, a convolutional network runs in integer kernels from end to end."""

import numpy as np
import pytest

from onnxgen.ir.dtypes import F32
from tests.support.calibrated import CHANNELS, SHAPE, between_layers, calibrated, conv
from tests.support.graphs import build, normal
from tests.support.quantized import FLOAT_PRODUCTS, codes, dequantize, kernels, quantize
from tests.support.rewrites import cases


def hard_swish(b, x):
    return b.Mul(x, b.HardSigmoid(x, alpha=1 / 6))


def batch_norm(b, x):
    scale, bias, mean, variance = (normal(CHANNELS, seed=seed) for seed in range(4))
    return b.BatchNormalization(b.Relu(x), scale, bias, mean, 1 + variance**2)


def shuffled(b, x):
    halves = b.reshape(x, [x.dims[0], 2, -1, *x.dims[2:]])
    return b.reshape(b.transpose(halves, [0, 2, 1, 3, 4]), x.dims)


def enlarged(mode):
    return lambda b, x: b.Resize(x, None, [1.0, 1.0, 2.0, 2.0], mode=mode)


# What lies between two layers, and a kernel that the runtime then has.
IN_INTEGERS = {
    "relu": (lambda b, x: b.Relu(x), "QLinearConv"),
    "relu6": (lambda b, x: b.Clip(b.Mul(x, 4), 0, 6), "QLinearConv"),
    "scale": (lambda b, x: b.Mul(b.Relu(x), 0.5), "QLinearConv"),
    "leaky relu": (lambda b, x: b.LeakyRelu(x, alpha=0.1), "QLinearLeakyRelu"),
    "hard swish": (hard_swish, "QLinearMul"),
    "silu": (lambda b, x: b.Mul(x, b.Sigmoid(x)), "QLinearSigmoid"),
    "residual": (lambda b, x: b.Relu(b.Add(x, conv(b, b.Relu(x)))), "QLinearAdd"),
    "depthwise": (lambda b, x: conv(b, b.Relu(x), group=CHANNELS), "QLinearConv"),
    "wide groups": (lambda b, x: conv(b, conv(b, x, 128), 128, group=2), "QLinearConv"),
    "dilated": (lambda b, x: conv(b, x, dilations=[2, 1], strides=[1, 2]), "QLinearConv"),
    "automatic pads": (lambda b, x: conv(b, x, auto_pad="SAME_UPPER"), "QLinearConv"),
    "batch norm": (lambda b, x: b.Relu(batch_norm(b, x)), "QLinearConv"),
    "branches": (lambda b, x: b.concat([conv(b, x), b.Relu(conv(b, x, 16))], 1), "Concat"),
    "skip": (lambda b, x: b.concat([x, b.Mul(conv(b, x), 3)], 1), "QLinearConcat"),
    "max pool": (lambda b, x: b.MaxPool(b.Relu(x), kernel_shape=[2, 2]), "NhwcMaxPool"),
    "average": (lambda b, x: b.AveragePool(x, kernel_shape=[2, 2]), "QLinearAveragePool"),
    "nearest": (enlarged("nearest"), "Resize"),
    "reflection": (lambda b, x: b.Pad(x, [0, 0, 1, 1] * 2, mode="reflect"), "Pad"),
    "shuffle": (shuffled, "Reshape"),
}


@pytest.mark.parametrize("target", ["cpu", "portable"])
@cases(IN_INTEGERS)
def test_codes_pass_from_layer_to_layer(case, target):
    ran = kernels(calibrated(between_layers(case[0]), target=target))
    assert ran[case[1]]
    assert not FLOAT_PRODUCTS & set(ran)
    assert (ran["QuantizeLinear"], ran["DequantizeLinear"], ran["Cast"]) == (1, 1, 0)


IN_FLOAT = {
    "gelu": lambda b, x: b.Gelu(x),
    "bilinear": enlarged("linear"),
    "a slope for each channel": lambda b, x: b.PRelu(x, normal(CHANNELS, 1, 1)),
    "a constant image": lambda b, x: b.Add(x, normal(*SHAPE)),
    "a limit between two codes": lambda b, x: b.Clip(x, -1, 1),
    "a shift": lambda b, x: b.Add(b.Relu(x), 0.3),
    "a negation": lambda b, x: b.Neg(b.Relu(x)),
    "padding with no code": lambda b, x: b.Pad(b.Relu(x), [0, 0, 1, 1] * 2, -1.0),
    "a lone hard sigmoid": lambda b, x: b.HardSigmoid(x),
    "a falling gate": lambda b, x: b.Mul(x, b.HardSigmoid(x, alpha=-0.2)),
    "a gate that opens above zero": lambda b, x: b.Mul(x, b.HardSigmoid(x, beta=-0.1)),
    "a hard swish whose input is read again": lambda b, x: b.Add(hard_swish(b, x), x),
    "a hard swish of a negation": lambda b, x: hard_swish(b, b.Neg(b.LeakyRelu(x))),
    "a gate that is read again": lambda b, x: b.Add(b.Mul(x, gate := b.HardSigmoid(x)), gate),
    "a dilated average": lambda b, x: b.AveragePool(x, kernel_shape=[2, 2], dilations=[2, 2]),
    "an average that overhangs": lambda b, x: b.AveragePool(
        x, kernel_shape=[4, 4], strides=[4, 4], ceil_mode=1, count_include_pad=1
    ),
}


@cases(IN_FLOAT)
def test_anything_else_runs_in_float_between_the_layers(case):
    assert kernels(calibrated(between_layers(case), floor=22))["QLinearConv"] == 2


def test_squeeze_and_excitation_pools_and_scales_the_codes():
    def excited(b, x):
        means = b.reduce("ReduceMean", x, [2, 3])
        return b.Mul(x, b.HardSigmoid(conv(b, b.Relu(conv(b, means, 8, 1)), size=1)))

    ran = kernels(calibrated(between_layers(excited)))
    assert (ran["QLinearConv"], ran["QLinearGlobalAveragePool"], ran["QLinearMul"]) == (2, 1, 1)


def test_what_follows_the_last_layer_is_not_rounded_again():
    def graph(b, x):
        x = conv(b, x)
        return b.GlobalAveragePool(b.Add(x, conv(b, x)))

    assert not {"QLinearAdd", "QLinearGlobalAveragePool"} & set(kernels(calibrated(graph)))


def test_a_tensor_that_is_also_an_output_keeps_its_whole_range():
    def graph(b, x):
        x = conv(b, x)
        return b.concat([b.Tanh(x), conv(b, b.Relu(x))], 1)

    assert kernels(calibrated(graph))["QLinearConv"] == 2


@pytest.mark.parametrize("shape", [(1, CHANNELS * 3, 90), (1, CHANNELS, 4, 5, 6)])
def test_sequences_and_volumes(shape):
    def graph(b, x):
        return conv(b, b.Relu(conv(b, x, 96)))

    assert kernels(calibrated(graph, shape))["QLinearConv"] == 2


def test_a_channels_last_network_needs_no_transposes():
    def graph(b, x):
        for seed in range(2):
            x = b.Relu(b.move_axis(conv(b, b.move_axis(x, 3, 1), seed=seed), 1, 3))
        return x

    ran = kernels(calibrated(graph, (1, 10, 9, CHANNELS)))
    assert (ran["QLinearConv"], ran["Transpose"]) == (2, 0)


def test_dynamic_dimensions():
    def middle(b, x):
        return b.Add(hard_swish(b, conv(b, x)), b.Mul(x, b.Sigmoid(b.GlobalAveragePool(x))))

    shape, other = (2, *SHAPE[1:]), normal(3, CHANNELS, 12, 7)
    model = calibrated(between_layers(middle), shape, flexible=[2, 10, 9], tested=other)
    assert kernels(model)["QLinearConv"] == 3


@pytest.mark.parametrize(
    "options",
    [
        {"optimize": False},
        {"opset": 17},
        {"precision": "fp16"},
        {"target": "compat"},
    ],
)
def test_other_options(options):
    model = calibrated(between_layers(hard_swish), **options)
    assert kernels(model)["QLinearConv"] == model.compiled.fusions["integer_layer"] == 2
    assert not any("int8" in warning for warning in model.warnings)


def test_the_bytes_of_a_picture_are_used_as_they_are():
    def graph(b, x):
        return conv(b, b.Mul(b.Sub(b.cast(x, F32), 128), 1 / 64))

    model = calibrated(graph, sample=lambda seed: codes(np.uint8, *SHAPE, seed=seed))
    assert (kernels(model)["QLinearConv"], kernels(model)["QuantizeLinear"]) == (1, 0)


def test_a_source_with_its_own_scales_keeps_them():
    def graph(b, x):
        x = dequantize(b, quantize(b, conv(b, dequantize(b, quantize(b, x, 1 / 32), 1 / 32, 128))))
        return conv(b, b.Tanh(x))

    samples = [{"x0": normal(*SHAPE, seed=seed)} for seed in range(4)]
    x = samples[0]["x0"]
    plain, fitted = (build(graph, x, quantize="int8", calibrate=c) for c in (None, samples))
    np.testing.assert_array_equal(fitted(x), plain(x))


def test_a_budget_leaves_the_sensitive_layer_in_float():
    """One channel of the middle tensor is so large that the others round to zero."""
    gains = np.where(np.arange(CHANNELS) == 0, 300, 1).astype(np.float32).reshape(-1, 1, 1)
    weight = normal(CHANNELS, CHANNELS, 3, 3) / 17 / gains

    def graph(b, x):
        x = b.Relu(b.Mul(conv(b, b.Relu(conv(b, x)), seed=1), gains))
        return conv(b, b.Relu(b.Conv(x, weight, pads=[1] * 4)), seed=2)

    with pytest.raises(AssertionError):
        calibrated(graph, floor=15)
    model = calibrated(graph, min_snr=28, floor=26)
    assert kernels(model)["QLinearConv"] == 2
