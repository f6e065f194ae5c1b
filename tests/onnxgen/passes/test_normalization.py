import math

import numpy as np
import pytest

from onnxgen.ir.dtypes import F16, F32, F64
from onnxgen.passes import normalization
from tests.support.graphs import build, normal
from tests.support.near_misses import fires, fires_and_agrees, near_misses

X = normal(2, 5, 8) * 3 + 1
GAMMA, BETA, EPSILON = normal(8, seed=1), normal(8, seed=2), 0.01


def normalised(x, axis=-1, ddof=0):
    x = x.astype(np.float64)
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(
        x.var(axis, ddof=ddof, keepdims=True) + EPSILON
    )


def mean(b, x, axis=-1):
    return b.reduce("ReduceMean", x, [axis])


def by_division(b, x, axis=-1):
    centred = b.Sub(x, mean(b, x, axis))
    return b.Div(centred, b.Sqrt(b.Add(mean(b, b.Pow(centred, 2.0), axis), EPSILON)))


def by_reciprocal(b, x):
    deviation = b.Sub(x, mean(b, x))
    spread = b.Add(EPSILON, mean(b, b.Mul(deviation, deviation)))
    return b.Mul(b.Reciprocal(b.Sqrt(spread)), b.Sub(x, mean(b, x)))


def by_sums_without_kept_axes(b, x):
    def average(y):
        return b.unsqueeze(b.Div(b.reduce("ReduceSum", y, [2], keepdims=False), 8.0), [2])

    centred = b.Sub(x, b.expand(average(x), x.dims))
    return b.Mul(centred, b.Pow(b.Add(average(b.Mul(centred, centred)), EPSILON), -0.5))


def by_moments(b, x):
    centre = mean(b, x)
    variance = b.Max(b.Sub(mean(b, b.Mul(x, x)), b.Mul(centre, centre)), 0.0)
    return b.Div(b.Sub(x, centre), b.Sqrt(b.Add(variance, EPSILON)))


@pytest.mark.parametrize("flexible", [(), (2, 5)])
@pytest.mark.parametrize(
    "form", [by_division, by_reciprocal, by_sums_without_kept_axes, by_moments]
)
def test_layer_norm_in_any_form(form, flexible):
    model = build(lambda b, x: b.Add(b.Mul(GAMMA, form(b, x)), BETA), X, flexible=flexible)
    assert model.ops == {"LayerNormalization": 1}
    np.testing.assert_allclose(model(X), normalised(X) * GAMMA + BETA, atol=1e-5)


def test_tensorflow_scales_before_it_centres():
    def graph(b, x):
        centre = mean(b, x)
        variance = mean(b, b.Pow(b.Sub(x, centre), 2.0))
        scale = b.Mul(b.Reciprocal(b.Sqrt(b.Add(variance, EPSILON))), GAMMA)
        return b.Add(b.Mul(x, scale), b.Sub(BETA, b.Mul(centre, scale)))

    model = build(graph, X)
    assert model.ops == {"LayerNormalization": 1}
    np.testing.assert_allclose(model(X), normalised(X) * GAMMA + BETA, atol=1e-5)


def test_channels_first():
    x, gamma = normal(2, 8, 1, 5), GAMMA.reshape(8, 1, 1)
    model = build(lambda b, x: b.Mul(by_division(b, x, 1), gamma), x)
    assert model.ops == {"LayerNormalization": 1, "Transpose": 2}
    np.testing.assert_allclose(model(x), normalised(x, 1) * gamma, atol=1e-5)


def test_statistics_in_fp32_between_casts():
    def graph(b, x):
        centred = b.Sub(x, b.cast(mean(b, b.cast(x, F32)), F16))
        variance = mean(b, b.Pow(b.cast(centred, F32), 2.0))
        return b.Div(centred, b.cast(b.Sqrt(b.Add(variance, EPSILON)), F16))

    x = X.astype(np.float16)
    model = build(graph, x, precision="source")
    assert model.ops == {"LayerNormalization": 1}
    np.testing.assert_allclose(model(x), normalised(x), atol=2e-3)


def test_an_unbiased_variance_keeps_its_scale():
    def graph(b, x):
        centred = b.Sub(x, mean(b, x))
        variance = b.Div(b.reduce("ReduceSum", b.Mul(centred, centred), [-1]), 7.0)
        return b.Div(centred, b.Sqrt(b.Add(variance, EPSILON)))

    np.testing.assert_allclose(build(graph, X)(X), normalised(X, ddof=1), atol=1e-5)


def test_epsilon_outside_the_root_is_no_layer_norm():
    def graph(b, x):
        centred = b.Sub(x, mean(b, x))
        return b.Div(centred, b.Add(b.Sqrt(mean(b, b.Mul(centred, centred))), 0.5))

    model = build(graph, X)
    assert model.declined == ["epsilon is added outside the square root"]
    want = (X - X.mean(-1, keepdims=True)) / (X.std(-1, keepdims=True) + 0.5)
    np.testing.assert_allclose(model(X), want, atol=1e-5)


def test_a_mean_over_another_axis_is_no_layer_norm():
    def graph(b, x):
        centred = b.Sub(x, mean(b, x, 1))
        return b.Div(centred, b.Sqrt(b.Add(mean(b, b.Mul(centred, centred)), EPSILON)))

    model, centred = build(graph, X), X - X.mean(1, keepdims=True)
    assert "LayerNormalization" not in model.ops
    want = centred / np.sqrt((centred**2).mean(-1, keepdims=True) + EPSILON)
    np.testing.assert_allclose(model(X), want, atol=1e-5)


def test_an_epsilon_that_is_an_input_never_becomes_an_attribute():
    def graph(b, x, epsilon):
        centred = b.Sub(x, mean(b, x))
        return b.Div(centred, b.Sqrt(b.Add(mean(b, b.Mul(centred, centred)), epsilon)))

    model = build(graph, X, np.float32(0))
    assert model.declined == ["epsilon is not a scalar constant"]
    np.testing.assert_allclose(model(X, np.float32(EPSILON)), normalised(X), atol=1e-5)


def test_second_users_keep_their_values():
    def graph(b, x):
        plain = by_division(b, x)
        return [b.Mul(plain, GAMMA), plain, mean(b, x)]

    model = build(graph, X)
    scaled, plain, centre = model(X)
    assert model.ops["LayerNormalization"] == 1
    np.testing.assert_allclose(scaled, normalised(X) * GAMMA, atol=1e-5)
    np.testing.assert_allclose(plain, normalised(X), atol=1e-5)
    np.testing.assert_allclose(centre, X.mean(-1, keepdims=True), atol=1e-5)


def test_a_scale_along_another_axis_stays_outside():
    x, scale = normal(8, 8), GAMMA.reshape(8, 1)
    model = build(lambda b, x: b.Mul(by_division(b, x), scale), x)
    np.testing.assert_allclose(model(x), normalised(x) * scale, atol=1e-5)


def rms_norm(b, x):
    x = b.Mul(x, b.Sigmoid(x))
    return b.Mul(GAMMA, b.Mul(x, b.Reciprocal(b.Sqrt(b.Add(mean(b, b.Pow(x, 2.0)), EPSILON)))))


@pytest.mark.parametrize(
    ("options", "fused"), [({}, 1), ({"opset": 21}, 0), ({"target": "coreml"}, 0)]
)
def test_rms_norm_where_the_opset_has_it(options, fused):
    model, x = build(rms_norm, X, **options), X / (1 + np.exp(-X))
    assert (model.ops["RMSNormalization"], model.compiled.opset) == (fused, 23 if fused else 21)
    want = GAMMA * x / np.sqrt((x * x).mean(-1, keepdims=True) + EPSILON)
    np.testing.assert_allclose(model(X), want, atol=1e-5)


def erf_gelu(x, inner=0.5**0.5):
    return x * (1 + np.vectorize(math.erf)(x * inner)) / 2


@pytest.mark.parametrize(
    "form",
    [
        lambda b, x: b.Mul(x, b.Add(0.5, b.Mul(b.Erf(b.Mul(x, 0.707107)), 0.5))),
        lambda b, x: b.Mul(b.Mul(x, b.Add(b.Erf(b.Div(x, 1.41421)), 1.0)), 0.5),
        lambda b, x: b.Mul(b.Div(x, 2.0), b.Add(1.0, b.Erf(b.Div(x, 2**0.5)))),
    ],
)
def test_gelu_in_any_form(form):
    model = build(form, X)
    assert model.ops == {"Gelu": 1}
    np.testing.assert_allclose(model(X), erf_gelu(X), atol=1e-5)


@pytest.mark.parametrize(
    "inner",
    [
        lambda b, x: b.Mul(b.Add(x, b.Mul(b.Pow(x, 3.0), 0.044715)), 0.797885),
        lambda b, x: b.Mul(b.Mul(x, 0.797885), b.Add(b.Mul(b.Mul(x, 0.044715), x), 1.0)),
    ],
)
def test_tanh_gelu(inner):
    model = build(lambda b, x: b.Mul(b.Mul(x, 0.5), b.Add(b.Tanh(inner(b, x)), 1.0)), X)
    assert model.ops == {"Gelu": 1}
    want = X / 2 * (1 + np.tanh(0.797885 * (X + 0.044715 * X**3)))
    np.testing.assert_allclose(model(X), want, atol=1e-5)


def test_another_constant_is_no_gelu():
    model = build(lambda b, x: b.Mul(b.Mul(x, 0.5), b.Add(b.Erf(b.Mul(x, 0.7)), 1.0)), X)
    assert model.declined == ["the argument of Erf does not have GELU's constants"]
    np.testing.assert_allclose(model(X), erf_gelu(X, 0.7), atol=1e-5)


def test_gelu_whose_gate_has_a_second_user():
    def graph(b, x):
        gate = b.Add(b.Erf(b.Div(x, 2**0.5)), 1.0)
        return [b.Mul(b.Mul(x, 0.5), gate), gate]

    result, gate = build(graph, X)(X)
    np.testing.assert_allclose(result, erf_gelu(X), atol=1e-5)
    np.testing.assert_allclose(gate, 2 * erf_gelu(X) / X, atol=1e-5)


def test_hard_sigmoid():
    model = build(lambda b, x: b.Div(b.Clip(b.Add(x, 3.0), 0.0, 6.0), 6.0), X)
    assert model.ops == {"HardSigmoid": 1}
    np.testing.assert_allclose(model(X), np.clip(X + 3, 0, 6) / 6, atol=1e-6)


@pytest.mark.parametrize(("sign", "start", "fused"), [(-1, 0, 1), (-2, 0, 0), (-1, 8, 0)])
def test_rms_norm_as_half_of_a_layer_norm_of_x_and_minus_x(sign, start, fused):
    x, gamma, beta = normal(2, 3, 8), normal(16), normal(16, seed=1)

    def norm(b, x):
        both = b.LayerNormalization(b.concat([x, b.Mul(x, sign)], 2), gamma, beta, epsilon=0.1)
        return b.slice(both, 2, start, start + 8)

    both = np.concatenate([x, sign * x], 2)
    centered = both - both.mean(2, keepdims=True)
    expected = centered / np.sqrt(both.var(2, keepdims=True) + 0.1) * gamma + beta
    model = build(norm, x)
    np.testing.assert_allclose(model(x), expected[..., start : start + 8], atol=1e-5)
    assert model.ops["RMSNormalization"] == fused


@near_misses({"scales": (2.0, 1.0)}, {"scales": (1.0, 0.5)}, {"axis_of_squares": 1})
def test_a_variance_from_moments_needs_plain_means_over_one_axis(change):
    def graph(b, scales=(1.0, 1.0), axis_of_squares=2):
        x = b.example(2, 30, 30)
        squares = b.Mul(mean(b, b.Mul(x, x), axis_of_squares), scales[0])
        centre = b.Mul(mean(b, x), scales[1])
        variance = b.Sub(squares, b.Mul(centre, centre))
        return b.Div(b.Sub(x, mean(b, x)), b.Sqrt(b.Add(variance, EPSILON)))

    assert fires_and_agrees(normalization.fuse_layer_norm, graph, **change) == (not change)


@near_misses(
    {"epsilon": -0.01},
    {"epsilon": 100.0, "scale": -1.0},
    {"shape": (0, 5, 8)},
    {"axes": [0, 1]},
    {"dtype": F64},
    {"times_a_root": True},
)
def test_what_the_rms_norm_kernel_cannot_compute_stays_apart(change):
    def graph(
        b, epsilon=0.01, scale=1.0, shape=(2, 5, 8), axes=(1, 2), dtype=F32, times_a_root=False
    ):
        x = b.example(*shape, dtype=dtype)
        squares = b.Mul(b.reduce("ReduceMean", b.Mul(x, x), axes), scale)
        y = b.Mul(x, b.Sqrt(b.Abs(b.example(8)))) if times_a_root else x
        return b.Div(y, b.Sqrt(b.Add(squares, epsilon)))

    assert fires_and_agrees(normalization.fuse_rms_norm, graph, **change) == (not change)


@near_misses({"outputs": 2}, {"is_shared": True}, {"parts": 3}, {"dtype": F64}, {"axis": 1})
def test_a_mirrored_layer_norm_holds_only_x_and_minus_x(change):
    def graph(b, outputs=1, is_shared=False, parts=2, dtype=F32, axis=2):
        x = b.example(2, 3, 8, dtype=dtype)
        joined = b.concat([x, b.Neg(x), x][:parts], 2)
        gamma = b.parameter(*joined.dims[axis:], dtype=dtype)
        y, *statistics = b.multi("LayerNormalization", joined, gamma, outputs=outputs, axis=axis)
        b.extra_outputs += statistics
        return b.slice(b.share(y, is_shared), 2, 0, 8)

    # ONNX Runtime's own layer norm does not keep fp64 precision either.
    check = fires if "dtype" in change else fires_and_agrees
    assert check(normalization.fuse_mirrored_layer_norm, graph, **change) == (not change)
