import math

import numpy as np
import pytest

from irsource.errors import SourceError
from irsource.frontend import Site
from irsource.source import Source, Span
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32
from tests.support.graphs import Model, build, normal
from tests.support.runtime import NEWEST_OPSET

X = normal(1, 2, 4, 6)
SIGNAL = normal(2, 8, 3, 1)
CORNERS = np.array([[[[-1, -1], [1, 1], [0, -1]]]], np.float32)
THETA = np.array([[[2, 0, 1], [0, 1, 0]]], np.float32)
TANH_GELU = X / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (X + 0.044715 * X**3)))


def spectrum(axis):
    bins = np.fft.fft(SIGNAL[..., 0], axis=axis)
    return np.stack([bins.real, bins.imag], -1)


CHANGED = {
    "gelu": (lambda b, x: b.Gelu(x), X, X / 2 * (1 + np.vectorize(math.erf)(X / math.sqrt(2)))),
    "tanh gelu": (lambda b, x: b.Gelu(x, approximate="tanh"), X, TANH_GELU),
    "mish": (lambda b, x: b.Mish(x), X, X * np.tanh(np.log1p(np.exp(X)))),
    "mean": (lambda b, x: b.reduce("ReduceMean", x, [1, -1], False), X, X.mean((1, 3))),
    "max of all": (lambda b, x: b.ReduceMax(x, keepdims=0), X, X.max()),
    "split": (
        lambda b, x: b.multi("Split", x, outputs=3, num_outputs=3, axis=1)[2],
        SIGNAL,
        SIGNAL[:, 6:],
    ),
    "pad axes": (
        lambda b, x: b.Pad(x, [1, 0, 2, 3], 5.0, [-1, 1]),
        X,
        np.pad(X, [(0, 0), (0, 3), (0, 0), (1, 2)], constant_values=5),
    ),
    "wrap": (
        lambda b, x: b.Pad(x, [2, 3], None, [3], mode="wrap"),
        X,
        np.pad(X, [(0, 0)] * 3 + [(2, 3)], "wrap"),
    ),
    "resize scales": (lambda b, x: b.Resize(x, None, [2.0], axes=[3]), X, X.repeat(2, 3)),
    "resize sizes": (
        lambda b, x: b.Resize(x, None, None, [8], axes=[2], antialias=0),
        X,
        X.repeat(2, 2),
    ),
    "pool": (
        lambda b, x: b.AveragePool(x, kernel_shape=[1, 2], strides=[1, 2], dilations=[1, 1]),
        X,
        X.reshape(1, 2, 4, 3, 2).mean(-1),
    ),
    "pool past the end": (
        lambda b, x: b.AveragePool(
            x, kernel_shape=[1, 3], strides=[1, 2], ceil_mode=1, count_include_pad=1
        ),
        X,
        np.stack([X[..., start : start + 3].mean(-1) for start in (0, 2, 4)], -1),
    ),
    "dft": (lambda b, x: b.DFT(x, None, 1), SIGNAL, spectrum(1)),
    "dft's default axis": (lambda b, x: b.DFT(x), SIGNAL, spectrum(2)),
    "grid sample": (
        lambda b, x: b.GridSample(x, CORNERS, mode="linear", align_corners=1),
        X,
        np.stack([X[:, :, :1, 0], X[:, :, 3:, 5], X[:, :, :1, 2:4].mean(-1)], -1),
    ),
    "affine grid": (
        lambda b, x: b.AffineGrid(x, [1, 1, 2, 2]),
        THETA,
        [[[[0, -0.5], [2, -0.5]], [[0, 0.5], [2, 0.5]]]],
    ),
    "half infinity": (lambda b, x: b.IsInf(x), np.array([np.inf, 1], np.float16), [True, False]),
}


@pytest.mark.parametrize("opset", [17, 18, 19, 20, NEWEST_OPSET])
@pytest.mark.parametrize("name", CHANGED)
def test_changed_operators_keep_their_meaning(name, opset):
    function, x, expected = CHANGED[name]
    model = build(function, x, opset=opset, optimize=False, precision="source")
    assert model.compiled.model.opset_import[0].version == opset
    np.testing.assert_allclose(model(x), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["pad axes", "wrap", "resize sizes", "mean"])
def test_dynamic_dimensions_at_the_oldest_opset(name):
    function, x, expected = CHANGED[name]
    model = build(function, x, flexible=[6], opset=17)
    np.testing.assert_allclose(model(x), expected, rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int32, np.int64, np.uint64])
def test_bitwise_operators_before_opset_18(dtype):
    limits = np.iinfo(dtype)
    x, y = np.random.default_rng(0).integers(limits.min, limits.max, (2, 9), dtype)

    def function(b, x, y):
        binary = [b.op(f"Bitwise{name}", x, y) for name in ("And", "Or", "Xor")]
        return [*binary, b.BitwiseNot(x), b.BitwiseAnd(x, 15)]

    found = build(function, x, y, opset=17)(x, y)
    np.testing.assert_array_equal(found, [x & y, x | y, x ^ y, ~x, x & 15])


@pytest.mark.parametrize(
    ("function", "opset", "message", "usable"),
    [
        (lambda b, x: b.RandomNormalLike(x), 23, "no kernel for RandomNormalLike", 21),
        (lambda b, x: b.AveragePool(x, kernel_shape=[2, 2], dilations=[2, 2]), 17, "dilations", 19),
        (
            lambda b, x: b.AveragePool(
                x, kernel_shape=[1, 2], pads=[0, 1, 0, 0], ceil_mode=1, count_include_pad=1
            ),
            18,
            "miscounts",
            19,
        ),
        (lambda b, x: b.ScatterND(x, [[0]], x, reduction="max"), 17, "reduction = max", 18),
        (
            lambda b, x: b.GridSample(b.unsqueeze(x, [0]), b.reshape(x, [1, 1, 4, 4, 3])),
            18,
            "only 2-D",
            20,
        ),
    ],
)
def test_what_an_opset_lacks_is_refused(function, opset, message, usable):
    with pytest.raises(SourceError, match=f"(?s)opset {opset}.*{message}.*--opset {usable}"):
        build(function, X, opset=opset, optimize=False)


def test_a_refusal_names_the_statement():
    b = Builder()
    span = Span(Source("model.mil", "x = input()\nnoise = random_normal()"), 12, 17)
    with b.at(Site("noise", "random_normal", span)):
        y = b.RandomNormalLike(b.input("x", F32, [2]))
    with pytest.raises(SourceError, match=r"model\.mil:2:1: error: random_normal `noise`"):
        Model(b, {"y": y}, opset=22)


@pytest.mark.parametrize(("target", "opset"), [("cpu", 23), ("cuda", 21)])
def test_a_fusion_is_withheld_where_its_opset_would_cost_the_provider_a_kernel(target, opset):
    b = Builder()
    x = b.MaxPool(b.input("x", F32, X.shape), kernel_shape=[2, 2])
    y = b.Div(x, b.Sqrt(b.Add(b.reduce("ReduceMean", b.Mul(x, x), [-1]), 1e-5)))
    model = Model(b, {"y": y}, target=target)
    assert model.compiled.opset == opset
    assert model.declined == ["it needs opset 23, where MaxPool has no kernel"] * (opset == 21)
