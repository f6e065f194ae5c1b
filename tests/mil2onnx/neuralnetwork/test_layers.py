"""Each layer against NumPy or a worked example."""

import numpy as np
import pytest

import ir2onnx
from mil2onnx.neuralnetwork.layers.registry import TRANSLATORS
from mil2onnx.proto.network_schema import LAYERS
from tests.support.networks import array, assert_close, constant, evaluate, layer, network, saved

X = np.random.default_rng(0).uniform(-2, 2, (1, 4, 2, 3)).astype(np.float32)
M = np.arange(12.0).reshape(3, 4)
ROW = np.arange(1.0, 6).reshape(1, 1, 1, 5)
EDGES = {"borderAmounts": [{}, {"startEdgeSize": 1, "endEdgeSize": 2}]}
TAPS = {"outputChannels": 1, "kernelChannels": 1, "kernelSize": [1, 2], "weights": [1, 10]}
CHANNELS = np.arange(1.0, 5).reshape(4, 1, 1)


def row(*values):
    return np.reshape(values, (1, 1, 1, -1))


def case(kind, inputs, expected, /, **fields):
    inputs = inputs if isinstance(inputs, tuple) else (inputs,)
    return pytest.param(kind, inputs, expected, fields, id=kind)


def standardized(x, axes, epsilon):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


CASES = [
    case("modBroadcastable", (row(-7, 7, -7, 7), row(2, -2, -2, 2)), row(-1, 1, -1, 1)),
    case("convolution", ROW, row(21, 32, 43, 54, 5), same={}, **TAPS),
    case("convolution", ROW[None], row(10, 21, 32, 43, 54)[None],
         same={"asymmetryMode": 1}, **TAPS),
    case("convolution", (ROW, row(1, -1)), row(-1, -1, -1, -1), kernelSize=[1, 2]),
    case("convolution", row(1, 2), row(1, 10, 2, 20), isDeconvolution=True, stride=[1, 2], **TAPS),
    case("pooling", ROW, row(2, 4, 5), kernelSize=[1, 2], stride=[1, 2], includeLastPixel={}),
    case("pooling", ROW, row(1.5, 3.5, 2.5), type="avg", kernelSize=[1, 2], stride=[1, 2], same={}),
    case("pooling", row(3, 4), row(5), type="l2", globalPooling=True),
    case("innerProduct", X, row(X.sum()), inputChannels=24, outputChannels=1, weights=[1] * 24),
    case("embeddingND", [[2], [0]], M.T[[2, 0]], vocabSize=4, embeddingSize=3, weights=M),
    case("batchedMatmul", (M, M[0]), M @ M[:1].T),
    case("dot", ([[[3]], [[4]]], [[[4]], [[3]]]), [[[0.96]]], cosineSimilarity=True),
    case("batchnorm", X, standardized(X, (2, 3), 1e-5) * CHANNELS + 1, channels=4, gamma=CHANNELS,
         beta=[1] * 4, computeMeanVar=True, instanceNormalization=True),
    case("mvn", X, standardized(X, (1, 2, 3), 1e-6), acrossChannels=True, normalizeVariance=True),
    case("softmax", X, np.exp(X) / np.exp(X).sum(1)),
    case("activation", X, np.where(X > 0, X, X * CHANNELS), PReLU={"alpha": CHANNELS}),
    case("activation", M - 5, np.where(M > 5, M - 5, (M - 5) / 2), PReLU={"alpha": [0.5]}),
    case("unary", M, 1 / (2 * M + 1 + 0.5), type="inverse", scale=2, shift=1, epsilon=0.5),
    case("scale", X, X * CHANNELS + 3, shapeScale=[4], scale=CHANNELS, hasBias=True,
         shapeBias=[1], bias=[3]),
    case("add", (M, M, M), 3 * M, alpha=7),
    case("average", (M, M + 2), M + 1),
    case("lessThan", M, M < 5, alpha=5),
    case("logicalXor", ([0, 2, 2], [0, 0, -1]), [0, 1, 0]),
    case("asinh", [-1e4, -1e-6, 0.5, 3], np.arcsinh([-1e4, -1e-6, 0.5, 3])),
    case("acosh", M + 1, np.arccosh(M + 1)),
    case("reduce", ROW, row(np.log(120)), mode="log_sum", axis="W"),
    case("reduceLogSum", ROW, [np.log(15)], reduceAll=True),
    case("cumSum", (M, [-1]), M.cumsum(1)),
    case("topK", ([[3, 9, 5]], [2]), [[9, 5]], axis=1),
    case("flatten", X, X.transpose(0, 2, 3, 1).reshape(1, 24, 1, 1), mode="CHANNEL_LAST"),
    case("reshape", X[None],
         X.transpose(0, 2, 3, 1).reshape(3, 1, 2, 2, 2).transpose(0, 1, 4, 2, 3),
         targetShape=[-1, 2, 2, 2], mode="CHANNEL_LAST"),
    case("permute", X[None], X[None].transpose(4, 1, 2, 3, 0), axis=[3, 1, 2, 0]),
    case("splitND", M, M[:, :2], axis=-1, numSplits=3),
    case("squeeze", [[[7]]], [7], squeezeAll=True),
    case("tile", (M, [2]), np.tile(M, 2)),
    case("broadcastToLike", (M[0], M), [M[0]] * 3),
    case("constantPad", ([1, 2], [5, 0]), [9, 9, 9, 1, 2], value=9, padToGivenOutputSizeMode=True),
    case("padding", ROW, row(2, 1, 2, 3, 4, 5, 4, 3), reflection={}, paddingAmounts=EDGES),
    case("crop", ROW, row(2, 3), cropAmounts=EDGES),
    case("crop", (ROW, row(0, 0)), row(3, 4), offset=[0, 2]),
    case("upsample", row(0, 4), row(0, 2, 4, 4), scalingFactor=[1, 2], mode="BILINEAR"),
    case("sliceStatic", M, M[1, ::-2], beginIds=[1, 0], beginMasks=[1, 1], endIds=[0, 2**63 - 1],
         endMasks=[0, 1], strides=[1, -2], squeezeMasks=[1, 0]),
    case("sliceDynamic", (M, [-1, 1], [0, 9], [-1, 2]), M[-1:0:-1, 1::2]),
    case("gather", (M, [-1, 0]), M[[-1, 0]]),
    case("scatterND", (M[0], [2], [10]), [0, 1, 12, 3], mode="add"),
    case("upperTriangular", M, np.triu(M, 2), k=2),
    case("lowerTriangular", M, np.tril(M, -1), k=-1),
    case("rangeDynamic", [7], [1, 3.5, 6], startValue=1, stepSizeValue=2.5),
    case("oneHot", [2, -1], [[-1, -1, 5], [-1] * 3], oneHotVectorSize=3, axis=-1,
         onValue=5, offValue=-1),
]  # fmt: skip


@pytest.mark.parametrize(("kind", "inputs", "expected", "fields"), CASES)
def test_layers(tmp_path, kind, inputs, expected, fields):
    named = {f"x{index}": value for index, value in enumerate(inputs)}
    assert_close(evaluate(tmp_path, [layer(kind, " ".join(named), **fields)], **named)[0], expected)


def test_every_layer_of_the_format_is_translated():
    assert len(LAYERS) == 158
    assert LAYERS.keys() - TRANSLATORS.keys() == {
        "custom",
        "branch",
        "loop",
        "loopBreak",
        "loopContinue",
    }


@pytest.mark.parametrize(("threshold", "kept"), [(0.1, [1, 2, -1]), (0.95, [1, -1, -1])])
def test_suppression_always_keeps_the_best_box(tmp_path, threshold, kept):
    boxes, scores = [[[0, 0, 2, 2], [0, 0, 2, 2], [9, 9, 1, 1]]], [[[0.8], [0.9], [0.5]]]
    limits = [constant("iou", [0.5]), constant("low", [threshold])]
    nms = layer("NonMaximumSuppression", "b s iou low most", "b2 s2 at count")
    found = evaluate(tmp_path, [*limits, nms], "at count", b=boxes, s=scores, most=[3])
    assert [found[0].tolist(), found[1].tolist()] == [[kept], [3 - kept.count(-1)]]


@pytest.mark.parametrize(
    ("kind", "fields", "mean"),
    [
        ("randomNormalStatic", {"mean": 3, "stdDev": 0.5, "outputShape": [4000]}, 3),
        ("randomUniformDynamic", {"minVal": 2, "maxVal": 3}, 2.5),
        ("randomBernoulliDynamic", {"prob": 0.25, "seed": 2**40}, 0.25),
        ("categoricalDistribution", {"numSamples": 4000, "temperature": 0.5}, 0.9),
    ],
)
def test_random_layers_have_their_distribution(tmp_path, kind, fields, mean):
    given = [0.25, 0.75] if kind.startswith("categorical") else [4000]
    drawn = layer(kind, "" if kind.endswith("Static") else "x", **fields)
    with ir2onnx.load(saved(tmp_path, network([drawn], {"x": array(len(given))}))) as session:
        y = session(x=np.float32(given))["y"]
    assert y.shape == (4000,)
    assert y.mean() == pytest.approx(mean, abs=0.05)


def test_the_last_layers_of_an_action_classifier(tmp_path):
    layers = [
        constant("rows", [[2]]),
        constant("rest", [-1]),
        layer("concatND", "rows rest", "target", axis=0),
        layer("reshapeDynamic", "x target", "scores"),
        layer("softmax", "scores"),
    ]
    (y,) = evaluate(tmp_path, layers, x=np.log([1, 3, 1, 1]))
    assert_close(y, [[0.25, 0.75], [0.5, 0.5]])
