"""Neither provider runs here: rewrites are run on the CPU, and judged by the kernel lists."""

import numpy as np
import pytest

from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32
from onnxgen.targets.coreml import legalize as coreml
from onnxgen.targets.cuda import legalize as cuda_kernels
from tests.support.graphs import Model, build, normal

X = normal(2, 4, 6)
C = normal(4)
INTEGERS = (X * 50).astype(np.int32)
ORDER = [5, 1, 3, 0, 4, 2]


def matrix(b, x):
    return b.reshape(x, [8, 6])


def gated_above(b, x, threshold):
    kept = b.Where(b.Less(x, threshold), 0, x)
    return b.Mul(kept, b.HardSigmoid(kept, alpha=0.5, beta=0.5))


def cell(b, x, op, gates, *more, **attrs):
    return b.op(
        op, x, normal(1, gates * 5, 6), normal(1, gates * 5, 5), *more, hidden_size=5, **attrs
    )


def upsampled(x):
    y = np.zeros((2, 4, 13), np.float32)
    for tap in range(3):
        y[..., tap : tap + 11 : 2] += x
    return y


COREML = {
    "neg": (lambda b, x: b.Neg(x), -X),
    "abs": (lambda b, x: b.Abs(x), abs(X)),
    "min": (lambda b, x: b.Min(x, b.Relu(x), 0.5), np.minimum(X, 0.5)),
    "floor": (lambda b, x: b.Floor(x), np.floor(X)),
    "argmin": (lambda b, x: b.ArgMin(x, axis=1, keepdims=0), X.argmin(1)),
    "clip": (lambda b, x: b.Clip(x, b.ReduceMean(x, keepdims=0)), np.maximum(X, X.mean())),
    "prelu": (lambda b, x: b.PRelu(x, C[:, None]), np.where(X < 0, X * C[:, None], X)),
    "expand": (lambda b, x: b.expand(x, [3, 2, 4, 6]), np.stack([X] * 3)),
    "flatten": (lambda b, x: b.Flatten(x), X.reshape(2, 24)),
    "rank 6": (
        lambda b, x: b.reshape(b.transpose(b.reshape(x, [2, 2, 1, 2, 2, 3]), ORDER), [48]),
        X.reshape(2, 2, 1, 2, 2, 3).transpose(ORDER).ravel(),
    ),
    "space to depth": (
        lambda b, x: b.SpaceToDepth(b.unsqueeze(x, [0]), blocksize=2),
        np.concatenate([X[None, :, i::2, j::2] for i in (0, 1) for j in (0, 1)], 1),
    ),
    "1-D pool": (
        lambda b, x: b.MaxPool(x, kernel_shape=[3], strides=[3], pads=[0, 0]),
        X.reshape(2, 4, 2, 3).max(-1),
    ),
    "global pool": (lambda b, x: b.GlobalAveragePool(x), X.mean(-1, keepdims=True)),
    "gemm": (
        lambda b, x: b.Gemm(matrix(b, x), matrix(b, x), [1.0], transA=1, alpha=2.0, beta=3.0),
        2 * X.reshape(8, 6).T @ X.reshape(8, 6) + 3,
    ),
    "vector": (lambda b, x: b.MatMul(C, x), C @ X),
    "conv bias": (
        lambda b, x: b.Conv(x, np.eye(4)[..., None], b.reduce("ReduceSum", x, [0, 2], False)),
        X + X.sum((0, 2))[:, None],
    ),
    "uneven transposed conv": (
        lambda b, x: b.ConvTranspose(
            x, np.ones((4, 1, 3)), group=4, strides=[2], pads=[1, 1], output_padding=[1]
        ),
        upsampled(X)[..., 1:],
    ),
    "batch norm": (
        lambda b, x: b.BatchNormalization(x, C, C, C, C * C, epsilon=0.1),
        ((X.mT - C) / np.sqrt(C * C + 0.1) * C + C).mT,
    ),
    "layer norm": (
        lambda b, x: b.LayerNormalization(x, b.reduce("ReduceMax", x, [0, 1], False), epsilon=0.0),
        (X - X.mean(-1, keepdims=True)) / X.std(-1, keepdims=True) * X.max((0, 1)),
    ),
    "l2": (lambda b, x: b.reduce("ReduceL2", x, [1], False), np.linalg.norm(X, axis=1)),
    "sum": (lambda b, x: b.Sum(x, x, x), 3 * X),
    "selu": (lambda b, x: b.Selu(x), 1.050701 * np.where(X < 0, 1.673263 * np.expm1(X), X)),
    "thresholded swish": (lambda b, x: gated_above(b, x, -1), X * np.clip(X / 2 + 0.5, 0, 1)),
    "softsign": (lambda b, x: b.Softsign(x), X / (1 + abs(X))),
    "hard swish": (lambda b, x: b.HardSwish(x), X * np.clip(X / 6 + 0.5, 0, 1)),
}
BOTH = {
    "tan": (lambda b, x: b.Tan(x), np.tan(X)),
    "cosh": (lambda b, x: b.Cosh(x), np.cosh(X)),
    "small sinh": (lambda b, x: b.Mul(b.Sinh(b.Mul(x, 1e-6)), 1e6), X),
    "celu": (lambda b, x: b.Celu(x, alpha=2.0), np.where(X < 0, 2 * np.expm1(X / 2), X)),
    "mish": (lambda b, x: b.Mish(x), X * np.tanh(np.log1p(np.exp(X)))),
}
CUDA = {
    "uneven transposed conv": (
        lambda b, x: b.ConvTranspose(x, np.ones((4, 1, 3)), group=4, strides=[2], pads=[3, 1]),
        upsampled(X)[..., 3:-1],
    ),
    "transposed conv, padded further": (
        lambda b, x: b.ConvTranspose(
            x, np.ones((4, 1, 3)), group=4, strides=[2], pads=[0, 2], output_padding=[1]
        ),
        upsampled(X)[..., :-1],
    ),
    "last argmin": (
        lambda b, x: b.ArgMin(b.Sign(x), axis=-1, select_last_index=1),
        ((np.sign(X) == np.sign(X).min(-1, keepdims=True)) * np.arange(6)).max(-1, keepdims=True),
    ),
}
CUDA_INTEGERS = {
    "last argmax": (
        lambda b, x: b.ArgMax(b.Sub(x, x), keepdims=0, select_last_index=1),
        np.ones((4, 6)),
    ),
    "relu": (lambda b, x: b.Relu(x), np.maximum(INTEGERS, 0)),
    "clip": (lambda b, x: b.Clip(x, -9, 9), INTEGERS.clip(-9, 9)),
    "argmax": (lambda b, x: b.ArgMax(x, axis=2, keepdims=0), INTEGERS.argmax(2)),
    "pad": (lambda b, x: b.Pad(x, [1] * 6, 7), np.pad(INTEGERS, 1, constant_values=7)),
}


@pytest.mark.parametrize(
    ("target", "provider", "x", "function", "expected"),
    [
        pytest.param(target, provider, x, *case, id=f"{target} {name}")
        for target, provider, x, cases in [
            ("coreml", coreml, X, COREML | BOTH),
            ("cuda", cuda_kernels, X, CUDA | BOTH),
            ("cuda", cuda_kernels, INTEGERS, CUDA_INTEGERS),
        ]
        for name, case in cases.items()
    ],
)
def test_decompositions_remove_the_fallback(target, provider, x, function, expected):
    b = Builder()
    y = function(b, b.input("x", x.dtype, x.shape))
    assert provider.fallbacks(b.main)
    model = Model(b, {"y": y}, target=target, optimize=False)
    assert provider.fallbacks(b.main) == []
    np.testing.assert_allclose(model(x), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("provider", "function", "reason"),
    [
        (coreml, lambda b, x: b.Log(x), "has no Log"),
        (coreml, lambda b, x: b.Conv(b.Tile(x, [1, 1, 3000]), np.ones((1, 4, 2))), "16384"),
        (coreml, lambda b, x: b.Pad(x, [1] * 6, mode="edge"), "Pad needs"),
        (coreml, lambda b, x: b.Resize(x, None, [1.0, 1.0, 2.0], mode="cubic"), "Resize needs"),
        (coreml, lambda b, x: b.Slice(x, b.ArgMax(b.reshape(x, [48])), [9]), "constant parameters"),
        (cuda_kernels, lambda b, x: b.Atan(x), "no Atan kernel"),
        (cuda_kernels, lambda b, x: cell(b, x, "GRU", 3), "reset gate"),
        (cuda_kernels, lambda b, x: cell(b, x, "RNN", 1, activations=["Relu"]), "activations"),
        (cuda_kernels, lambda b, x: cell(b, x, "LSTM", 4, *[None] * 4, normal(1, 15)), "peepholes"),
    ],
)
def test_what_remains_is_reported_and_constants_are_not(provider, function, reason):
    b = Builder()
    b.Atan(normal(100))
    y = function(b, b.input("x", F32, X.shape))
    ((node, found),) = provider.fallbacks(b.main)
    assert node is y.node
    assert reason in found


def test_a_threshold_that_matters_stays():
    model = build(lambda b, x: gated_above(b, x, -0.5), X, target="coreml")
    np.testing.assert_allclose(model(X), (X >= -0.5) * X * np.clip(X / 2 + 0.5, 0, 1), atol=1e-6)
    assert any("Less" in warning for warning in model.warnings)
