import math

import numpy as np
import pytest

from irsource.numerics import windows as sliding
from irsource.numerics.special import erf, sigmoid, softmax
from irsource.packing import pack_bits, unpack_bits


def test_erf_is_accurate_and_saturates_exactly():
    x = np.concatenate([np.linspace(-6, 6, 50001), np.logspace(-30, 0, 99)]).astype(np.float32)
    np.testing.assert_allclose(erf(x), [math.erf(point) for point in x], rtol=4e-7)
    np.testing.assert_array_equal(erf(np.float32([np.inf, -50, np.nan])), [1, -1, np.nan])
    assert erf(np.array(0.5)) == math.erf(0.5)


def test_large_arguments_do_not_overflow():
    assert sigmoid(np.float32([-1000, 0, 1000])).tolist() == [0, 0.5, 1]
    assert softmax(np.float32([1000, 1000, -np.inf]), 0).tolist() == [0.5, 0.5, 0]


def by_loops(x, weight, strides, pads, dilations, groups):
    x = np.pad(x, [(0, 0), (0, 0), *pads])
    kernel = np.array(weight.shape[2:])
    sizes = (x.shape[2:] - (kernel - 1) * dilations - 1) // strides + 1
    result = np.zeros((len(x), len(weight), *sizes))
    for n, out, *at in np.ndindex(result.shape):
        first = out // (len(weight) // groups) * weight.shape[1]
        for channel, *tap in np.ndindex(weight.shape[1:]):
            place = np.multiply(at, strides) + np.multiply(tap, dilations)
            result[n, out, *at] += x[n, first + channel, *place] * weight[out, channel, *tap]
    return result


@pytest.mark.parametrize(
    ("x_shape", "weight_shape", "settings"),
    [
        ((2, 4, 9), (6, 2, 3), ([2], [(1, 2)], [2], 2)),
        ((1, 3, 5, 4), (3, 1, 3, 2), ([1, 2], [(1, 1), (0, 1)], [1, 1], 3)),
        ((1, 2, 3, 3, 3), (1, 2, 2, 1, 2), ([1, 1, 1], [(0, 0)] * 3, [1, 1, 2], 1)),
    ],
)
def test_convolution_and_its_transpose(monkeypatch, x_shape, weight_shape, settings):
    monkeypatch.setattr(sliding, "_COLUMN_BYTES", 400)
    random = np.random.default_rng(0)
    x, weight = random.standard_normal(x_shape), random.standard_normal(weight_shape)
    y = sliding.convolve(x, weight, *settings)
    np.testing.assert_allclose(y, by_loops(x, weight, *settings))
    # The transpose is the adjoint: <conv(x), y> equals <x, transposed(y)>.
    strides, pads, dilations, groups = settings
    full = sliding.convolve_transposed(
        y, weight, strides, [(a, -9) for a, _ in pads], dilations, groups
    )
    assert np.isclose((full[tuple(map(slice, x_shape))] * x).sum(), (y * y).sum())


def test_windows_reduce():
    view = sliding.windows(sliding.padded(np.arange(6), [(1, -1)], 9), [2], [2])
    assert sliding.reduce_windows(view, 1, np.maximum).tolist() == [9, 2, 4]
    assert sliding.reduce_windows(sliding.windows(np.ones(99), [99], [1]), 1, np.add) == [99]


@pytest.mark.parametrize("bits", range(1, 9))
def test_packing(bits):
    values = np.random.default_rng(bits).integers(0, 1 << bits, 21)
    number = sum(int(value) << bits * index for index, value in enumerate(values))
    packed = np.frombuffer(number.to_bytes(-(-21 * bits // 8), "little"), np.uint8)
    np.testing.assert_array_equal(pack_bits(values, bits), packed)
    np.testing.assert_array_equal(unpack_bits(packed, bits, 21), values)
