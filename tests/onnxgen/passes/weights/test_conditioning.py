import numpy as np
import pytest

from onnxgen.passes.weights import conditioning
from onnxgen.passes.weights.conditioning import guessed_channels
from onnxgen.passes.weights.rotation import rotation, rotation_size
from tests.support.compressed import Quantized, linear
from tests.support.graphs import build, normal
from tests.support.near_misses import ExampleBuilder, near_misses
from tests.support.transformers import layer_norm, samples, snr, weight, with_outliers

X, WEIGHT, BIAS = normal(24, 128), weight(128, 160), normal(160)
TARGETS = pytest.mark.parametrize("target", ["portable", "cpu"])


def layer(matrix):
    return lambda b, x: b.Gemm(x, matrix, BIAS)


@pytest.mark.parametrize(("width", "size"), [(384, 32), (48, 16), (312, 26), (74, 37), (131, 1)])
def test_any_width_gets_an_orthogonal_rotation(width, size):
    assert rotation_size(width) == size
    np.testing.assert_allclose(rotation(size) @ rotation(size).T, size * np.eye(size), atol=1e-4)
    assert np.abs(rotation(size)).max() < 1.42


@TARGETS
@pytest.mark.parametrize("width", [128, 156])
def test_a_rotation_spreads_a_large_value_that_no_sample_showed(target, width, monkeypatch):
    x, matrix = normal(24, width), weight(width, 160)
    x[:, 5] *= 100
    model = build(layer(matrix), x, quantize="int8", target=target)
    monkeypatch.setattr(conditioning, "rotation_size", lambda width: 1)
    unrotated = build(layer(matrix), x, quantize="int8", target=target)
    assert snr(model(x) - BIAS, x @ matrix) > snr(unrotated(x) - BIAS, x @ matrix) + 4


@TARGETS
def test_samples_give_centering_and_balancing(target):
    x, matrix = with_outliers(X), WEIGHT.copy()
    matrix[[3, 70, 9, 100]] /= 40
    feeds = samples(24, 128, change=with_outliers)
    blind = build(layer(matrix), x, quantize="int8", target=target)
    fitted = build(layer(matrix), x, quantize="int8", target=target, calibrate=feeds, min_snr=1)
    assert snr(fitted(x), x @ matrix + BIAS) > max(38, snr(blind(x), x @ matrix + BIAS) + 10)


def test_an_even_input_gets_no_passes_that_would_not_pay():
    model = build(layer(WEIGHT), X, quantize="int8", target="cpu", calibrate=samples(24, 128))
    blind = build(layer(WEIGHT), X, quantize="int8", target="cpu")
    assert model.ops == blind.ops


def test_the_bias_makes_up_for_the_mean_error_of_the_weights():
    def shifted(x):
        return x + np.float32(0.9)  # Too little for centering to pay.

    x, feeds = shifted(normal(4000, 128)), samples(4000, 128, count=2, change=shifted)
    errors = [
        (build(layer(WEIGHT), x, quantize="int8", **options)(x) - x @ WEIGHT - BIAS).mean(0)
        for options in ({}, {"calibrate": feeds})
    ]
    assert np.linalg.norm(errors[1]) < 0.2 * np.linalg.norm(errors[0])


GAIN, SHIFT = with_outliers(np.ones(128, np.float32)), with_outliers(np.zeros(128, np.float32))
SMALL_WHERE_LARGE = WEIGHT / GAIN[:, None]
NORMALIZED = layer_norm(X) * GAIN + SHIFT


@TARGETS
@pytest.mark.parametrize("has_residual", [False, True])
def test_the_gains_of_a_norm_stand_in_for_samples(target, has_residual):
    def block(b, x):
        normalized = b.LayerNormalization(x, GAIN, SHIFT)
        return [b.MatMul(normalized, SMALL_WHERE_LARGE), normalized][: 1 + has_residual]

    model = build(block, X, quantize="int8", target=target)
    results = model(X) if has_residual else [model(X), NORMALIZED]
    assert snr(results[0], NORMALIZED @ SMALL_WHERE_LARGE) > 36
    np.testing.assert_allclose(results[1], NORMALIZED, rtol=1e-4, atol=1e-3)
    assert model.ops["Mul"] - 2 * (target == "portable") == has_residual  # Else the norm takes it.


@TARGETS
def test_with_a_dynamic_length_a_row_does_not_depend_on_the_others(target):
    def block(b, x):
        return b.MatMul(b.LayerNormalization(x, normal(128), normal(128, seed=1)), WEIGHT)

    model = build(block, X, flexible=[24], quantize="int8", target=target)
    np.testing.assert_allclose(model(X[:3]), model(X)[:3], atol=1e-5)


@pytest.mark.parametrize("gain", [0, np.eye(128)[0]])
def test_channels_that_are_always_zero_do_no_harm(gain):
    gains = np.zeros(128, np.float32) + np.float32(gain)
    model = build(lambda b, x: b.MatMul(b.LayerNormalization(x, gains), WEIGHT), X, quantize="int8")
    np.testing.assert_allclose(model(X), layer_norm(X) * gains @ WEIGHT, atol=0.02)


def test_a_weight_that_two_norms_share_is_stored_once_and_suits_both():
    square = weight(128, 128)

    def twice(b, x):
        matrix = b.constant(square)
        first = b.MatMul(b.LayerNormalization(x, GAIN, SHIFT), matrix)
        return first, b.MatMul(b.LayerNormalization(x, np.ones(128, np.float32)), matrix)

    model = build(twice, X, quantize="int8")
    assert model.file_bytes < 1.5 * square.size
    assert snr(model(X)[1], layer_norm(X) @ square) > 35


@pytest.mark.parametrize("width", [128, 624])
def test_correlated_inputs_take_up_the_rounding_of_each_other_and_cannot_saturate(width):
    def correlated(x):
        return x[:, :8] @ normal(8, width) + x / 20

    x, matrix = correlated(normal(200, width)), weight(width, 160)
    feeds = samples(200, width, change=correlated)
    blind = build(layer(matrix), x, quantize="int8")
    fitted = build(layer(matrix), x, quantize="int8", calibrate=feeds)
    assert snr(fitted(x), x @ matrix + BIAS) > snr(blind(x), x @ matrix + BIAS) + 2
    (codes,) = (w.load() for w in fitted.compiled.weights.values() if w.shape == matrix.shape)
    assert np.abs(codes[::2].astype(int) + codes[1::2]).max() <= 128


def test_slices_of_one_packed_weight_are_each_fitted_to_their_own_input():
    packed = Quantized((320, 128), (320, 4), bits=8)

    def cross(b, x):
        whole, shifted = packed(b), b.Add(b.Neg(x), 50.0)
        first, second = (b.slice(whole, 0, start, start + 160) for start in (0, 160))
        return linear(b, shifted, first), linear(b, x, second)

    model = build(cross, X, quantize="int8", calibrate=samples(24, 128), min_snr=1)
    assert snr(model(X)[1], X @ packed.dense[160:].T) > 35
    assert model.file_bytes < 1.4 * packed.dense.size


def normalized(b, transposed=False, width=8):
    x = b.LayerNormalization(b.example(8, 8), b.parameter(8))
    return b.reshape(b.swap_last_axes(x) if transposed else x, [1, 64 // width, width])


@near_misses({"transposed": True}, {"width": 16})
def test_the_last_axis_must_still_be_that_of_the_norm(change):
    assert (guessed_channels(normalized(ExampleBuilder(), **change)) is None) == bool(change)
