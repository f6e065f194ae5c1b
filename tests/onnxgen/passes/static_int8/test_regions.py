"""Layers stay in float where counted work says that int8 would lose."""

import numpy as np
import pytest
from onnx.shape_inference import infer_shapes

from tests.support.calibrated import CHANNELS, SHAPE, between_layers, calibrated, conv
from tests.support.graphs import normal
from tests.support.quantized import kernels
from tests.support.rewrites import cases


def beside_a_product(b, x):
    rows = b.reshape(conv(b, x), [-1, 4])
    return b.MatMul(b.MatMul(rows, b.swap_last_axes(rows)), rows)


# A network, and how many of its layers run in int8.
NETWORKS = {
    "one wide layer": (conv, 1),
    "a layer that saves less than its conversions cost": (lambda b, x: conv(b, x, size=1), 0),
    "a lone depthwise layer": (lambda b, x: conv(b, x, group=CHANNELS), 0),
    "narrow groups": (between_layers(lambda b, x: conv(b, x, group=8)), 2),
    "a single position": (lambda b, x: conv(b, b.GlobalMaxPool(x)), 0),
    "a weight from the input": (
        lambda b, x: b.Conv(x, b.expand(x, [64, *x.dims[1:]]), pads=[1] * 4),
        0,
    ),
    "the stem of a transformer": (beside_a_product, 0),
    "a cheap run after a norm": (lambda b, x: conv(b, b.Softmax(conv(b, x), axis=1), size=1), 1),
}


@cases(NETWORKS)
def test_only_runs_that_pay_are_quantized(case):
    assert kernels(calibrated(case[0]))["QLinearConv"] == case[1]


@pytest.mark.parametrize(("size", "enlarged_channels"), [(1, 16), (3, CHANNELS)])
def test_channels_are_mixed_before_they_are_enlarged(size, enlarged_channels):
    """As in a segmentation head, where that saves more than int8 does."""

    def graph(b, x):
        small = b.MaxPool(x, kernel_shape=[2, 3], strides=[2, 3])
        large = b.Resize(small, None, None, b.sizes(x.dims), mode="linear")
        return conv(b, b.concat([conv(b, x), b.refine(large, x.dims)], 1), 16, size)

    model = calibrated(graph).compiled.model
    shapes = {v.name: v.type.tensor_type.shape for v in infer_shapes(model).graph.value_info}
    (resize,) = (node for node in model.graph.node if node.op_type == "Resize")
    assert shapes[resize.input[0]].dim[1].dim_value == enlarged_channels


def test_a_layer_that_the_samples_never_excite_stays_in_float():
    def graph(b, x):
        return b.Add(conv(b, x), conv(b, b.Relu(b.Sub(x, 10)), seed=1))

    unseen = normal(*SHAPE) / 2
    assert kernels(calibrated(graph, tested=unseen))["QLinearConv"] == 1


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_layer_with_a_weight_that_is_not_finite_stays_in_float(bad):
    weight = normal(CHANNELS, CHANNELS, 3, 3) / 17
    weight[0, 0, 0, 0] = bad

    def graph(b, x):
        return b.slice(b.Tanh(b.Conv(x, weight, pads=[1] * 4)), 1, 1)

    assert not kernels(calibrated(graph, optimize=False))["QLinearConv"]


def test_a_layer_that_a_budget_strands_between_float_layers_joins_them():
    """One channel of the wide layer's result is so large that the others round to zero."""
    gains = np.where(np.arange(CHANNELS) == 0, 300, 1).astype(np.float32).reshape(-1, 1, 1)

    def graph(b, x):
        x = b.Mul(conv(b, b.Relu(conv(b, x, group=CHANNELS))), gains)
        return b.Div(b.Abs(x), gains)

    assert kernels(calibrated(graph, floor=-3))["QLinearConv"] == 2
    model = calibrated(graph, min_snr=20, floor=100)
    assert model.compiled.accuracy.reduced_layers == 0
