"""The weights that calibration fits cannot saturate, and lose less than plain rounding."""

import numpy as np
import pytest

from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32
from onnxgen.passes.static_int8.fitting import Windows, fitted_weights
from onnxgen.passes.static_int8.grids import Grid
from onnxgen.passes.weights.gptq import BLOCK
from tests.support.calibrated import calibrated, snr
from tests.support.graphs import normal
from tests.support.layers import convolved

GRID = Grid(0.05, 128)


def fitted(weight, images, bias=None, **attrs):
    b = Builder()
    layer = b.Conv(b.input("x", F32, images.shape), weight, bias, **attrs).node
    windows = Windows(layer)
    windows.add(images)
    return fitted_weights(layer, windows, GRID, GRID)


def smooth_images(channels, seed=0):
    """All the channels and pixels of an image are much alike, as in a photograph."""
    return normal(40, 1, 1, 1, seed=seed) + normal(40, channels, 6, 6, seed=seed) / 10


@pytest.mark.parametrize(("inputs", "group"), [(3, 1), (4, 1), (BLOCK // 9 + 3, 1), (3, 2)])
def test_no_two_neighbours_in_the_kernels_order_can_saturate(inputs, group):
    weight = np.abs(normal(16, inputs, 3, 3)) * np.sign(normal(16, 1, 1, 1))
    codes = fitted(weight, smooth_images(inputs * group), group=group).codes
    rows = codes.transpose(0, 2, 3, 1).reshape(16, -1).astype(int)
    sums = np.abs(rows[:, :-1:2] + rows[:, 1::2])
    assert 120 < sums.max() <= np.iinfo(np.int16).max // 255


@pytest.mark.parametrize("inputs", [31, 32])
def test_the_runtime_pairs_the_same_neighbours(inputs):
    """Without VNNI a wrong pairing would saturate: the weights have both signs, at full size."""
    signs = np.resize(np.float32([1, -1, -1, 1]), (32, 3, 3, inputs)).transpose(0, 3, 1, 2)

    def sample(seed):
        return (normal(1, inputs, 8, 8, seed=seed) > 0).astype(np.float32)

    calibrated(lambda b, x: b.Conv(x, signs, pads=[1] * 4), sample=sample, floor=28)


def test_depthwise_weights_use_all_8_bits():
    codes = fitted(np.abs(normal(4, 1, 3, 3)), smooth_images(4), group=4).codes
    assert (codes.max((1, 2, 3)) == 127).all()


def test_correlated_inputs_take_up_each_others_errors():
    weight, unseen = normal(16, 8, 3, 3), smooth_images(8, seed=1)
    found = fitted(weight, smooth_images(8))
    scales, want = found.scales.reshape(-1, 1, 1, 1), convolved(unseen, weight)
    plain = snr(convolved(unseen, np.rint(weight / scales) * scales), want)
    assert snr(convolved(unseen, found.codes * scales), want) > plain + 6


def test_the_bias_makes_up_for_the_mean_error():
    weight, images = normal(4, 1, 3, 3), np.full((1, 4, 3, 3), 50, np.float32)
    found = fitted(weight, images, normal(4), group=4)
    sums = 50 * found.scales * found.codes.sum((1, 2, 3))
    want = 50 * weight.sum((1, 2, 3)) + normal(4)
    assert np.abs(sums + normal(4) - want).max() > 0.1
    np.testing.assert_allclose(sums + found.bias, want, atol=1e-3)


def test_a_pruned_channel_keeps_its_bias():
    weight, bias = normal(32, 32, 3, 3) / 17, normal(32)
    weight[::2] *= np.float32(1e-12)
    weight[1] = 0
    model = calibrated(lambda b, x: b.Conv(x, weight, bias, pads=[1] * 4), floor=28)
    assert model.compiled.fusions == {"integer_layer": 1}


def test_inputs_that_never_vary_are_rounded_plainly():
    weight = normal(4, 2, 3, 3)
    found = fitted(weight, np.ones((1, 2, 3, 3), np.float32))
    assert np.abs(found.codes - weight / found.scales.reshape(-1, 1, 1, 1)).max() <= 0.501
