import numpy as np
import pytest

from onnxgen.ir.dtypes import I32
from onnxgen.targets.cpu import winograd
from tests.support.graphs import build, normal
from tests.support.layers import convolved, whole
from tests.support.rewrites import cases, check_rules

SAME = [1, 1, 1, 1]


@pytest.fixture
def any_size(monkeypatch):
    """Let small layers take the rewrite, and cut images of more than 8 tiles into bands."""
    monkeypatch.setattr(winograd, "LEAST_GAIN", 0)
    monkeypatch.setattr(winograd, "BAND_TILES", 4)


def direct(x, weight, pads=SAME, bias=0):
    return convolved(x.astype(float), weight, [1, 1], pads) + np.reshape(bias, (-1, 1, 1))


def snr(found, expected):
    return 10 * np.log10(np.sum(expected**2) / np.sum((found - expected) ** 2))


def test_wide_layers_stay_exact_and_the_file_does_not_grow():
    x, weight, bias = normal(1, 128, 28, 28), normal(128, 128, 3, 3), normal(128)

    def graph(b, x):
        return b.Conv(x, weight, bias, pads=SAME)

    model, plain = (build(graph, x, target=target) for target in ("cpu", "portable"))
    assert (model.ops["Conv"], plain.ops["Conv"]) == (0, 1)
    assert snr(model(x), direct(x, weight, bias=bias)) > 100
    assert model.file_bytes < 1.03 * plain.file_bytes


@pytest.mark.parametrize(
    ("channels", "side"), [(64, 56), (256, 14), (512, 7)], ids=["narrow", "small", "tiny"]
)
def test_a_layer_that_would_gain_little_stays(channels, side):
    x, weight = normal(1, channels, side, side), normal(channels, channels, 3, 3)
    assert build(lambda b, x: b.Conv(x, weight, pads=SAME), x, target="cpu").ops["Conv"] == 1


@pytest.mark.parametrize("opset", [17, None])
@pytest.mark.parametrize(
    ("batch", "flexible"), [(1, []), (2, []), (2, [2])], ids=["one", "two", "dynamic"]
)
@pytest.mark.parametrize(
    ("sizes", "pads"),
    [([8, 8], SAME), ([7, 10], [0, 2, 1, 0]), ([27, 7], SAME), ([9, 30], [0, 0, 0, 0])],
)
def test_any_size_padding_and_batch(any_size, sizes, pads, batch, flexible, opset):
    x, first, second = normal(batch, 3, *sizes), normal(5, 3, 3, 3), normal(4, 5, 3, 3)
    bias = normal(5)

    def graph(b, x):
        return b.Conv(b.Relu(b.Conv(x, first, bias, pads=pads)), second, pads=SAME)

    model = build(graph, x, target="cpu", flexible=flexible, opset=opset)
    assert not model.ops["Conv"]
    assert bool(model.ops["Scan"]) == (sizes[0] * sizes[1] > 100)
    for given in [x, x[:1], normal(3, 3, *sizes)] if flexible else [x]:
        expected = direct(np.maximum(direct(given, first, pads, bias), 0), second)
        assert snr(model(given), expected) > 100


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


# What lies between two layers, and how many times zeros must be appended for their padding.
BETWEEN = {
    "relu": (lambda b, x, y: b.Relu(x), lambda x, y: np.maximum(x, 0), 0),
    "silu": (lambda b, x, y: b.Mul(x, b.Sigmoid(x)), lambda x, y: x * sigmoid(x), 0),
    "relu6": (lambda b, x, y: b.Clip(x, 0, 6), lambda x, y: x.clip(0, 6), 0),
    "sum": (lambda b, x, y: b.Add(x, y), np.add, 0),
    "sigmoid": (lambda b, x, y: b.Sigmoid(x), lambda x, y: sigmoid(x), 1),
    "shift": (lambda b, x, y: b.Add(x, 1), lambda x, y: x + 1, 1),
    "clip above zero": (lambda b, x, y: b.Clip(x, 1), lambda x, y: x.clip(1), 1),
    "clip below zero": (lambda b, x, y: b.Clip(x, None, -1), lambda x, y: x.clip(None, -1), 1),
    "shifted sum": (lambda b, x, y: b.Add(b.Sigmoid(x), y), lambda x, y: sigmoid(x) + y, 1),
}


@cases(BETWEEN)
def test_layers_pass_their_tiles_on(any_size, case):
    between, expected, appended = case
    x, first, second = normal(1, 3, 6, 7), normal(3, 3, 3, 3), normal(3, 3, 3, 3, seed=1)

    def graph(b, x):
        y = b.Conv(x, first, pads=SAME)
        return b.Conv(between(b, y, b.Conv(y, second, pads=SAME)), second, pads=SAME)

    y = direct(x, first)
    want = direct(expected(y, direct(y, second)), second)
    model = check_rules(winograd.rules(), graph, [x], want, fires=True, atol=1e-2)
    assert model.ops["Transpose"] == 2
    assert model.ops["Concat"] - model.ops["Gemm"] // 36 == 1 + appended


OTHER_OPERANDS = {
    "a bias": (lambda b, x: normal(3, 1, 1), lambda x: normal(3, 1, 1)),
    "a scalar of rank 4": (lambda b, x: normal(1, 1, 1, 1), lambda x: normal(1, 1, 1, 1)),
    "an image": (lambda b, x: x, lambda x: x),
    "one channel": (
        lambda b, x: b.Conv(x, normal(1, 3, 3, 3), pads=SAME),
        lambda x: direct(x, normal(1, 3, 3, 3)),
    ),
}


@cases(OTHER_OPERANDS)
def test_a_sum_with_anything_else_reads_the_image(any_size, case):
    x, weight = normal(1, 3, 6, 7), normal(3, 3, 3, 3)

    def graph(b, x):
        return b.Add(b.Conv(x, weight, pads=SAME), case[0](b, x))

    want = direct(x, weight) + case[1](x)
    check_rules(winograd.rules(), graph, [x], want, fires=True, atol=1e-3)


# The weight's shape, the attributes, and the options of the model.
NEAR_MISSES = {
    "5x5": ((4, 4, 5, 5), {}, {}),
    "strided": ((4, 4, 3, 3), {"strides": [1, 2]}, {}),
    "dilated": ((4, 4, 3, 3), {"dilations": [2, 1]}, {}),
    "grouped": ((4, 2, 3, 3), {"group": 2}, {}),
    "automatic pads": ((4, 4, 3, 3), {"auto_pad": "SAME_UPPER"}, {}),
    "dynamic height": ((4, 4, 3, 3), {}, {"flexible": [9]}),
    "fp16": ((4, 4, 3, 3), {}, {"precision": "fp16"}),
}


@cases(NEAR_MISSES)
def test_other_convolutions_stay(any_size, case):
    shape, attrs, options = case
    x, weight = normal(1, 4, 9, 10), normal(*shape)
    model = build(lambda b, x: b.Conv(x, weight, **attrs), x, target="cpu", **options)
    assert model.ops["Conv"] == 1


ROUNDINGS = {
    "round": (lambda b, x: b.Round(b.Mul(b.Relu(x), 0.5)), lambda x: np.rint(x.clip(0) / 2)),
    "cast": (lambda b, x: b.cast(x, I32), np.trunc),
    "sign": (lambda b, x: b.Sign(x), np.sign),
    "equal": (lambda b, x: b.Equal(x, 0), lambda x: x == 0),
}


@cases(ROUNDINGS)
def test_sums_that_are_rounded_stay_exact(any_size, case):
    x, weight = whole(1, 4, 9, 10), whole(4, 4, 3, 3) / 2
    model = build(lambda b, x: case[0](b, b.Conv(x, weight, pads=SAME)), x, target="cpu")
    np.testing.assert_array_equal(model(x), case[1](direct(x, weight)))


@pytest.mark.parametrize(
    "weight",
    [np.full((4, 4, 3, 3), each, np.float32) for each in (1, 1 / 9, -0.1)] + [whole(4, 4, 3, 3)],
    ids=["count", "mean", "negative", "whole"],
)
def test_the_count_of_a_mask_is_exactly_zero_in_a_hole(any_size, weight):
    mask = np.ones((1, 4, 9, 10), np.float32)
    mask[..., 2:7, 2:8] = 0
    model = build(lambda b, x: b.Conv(x, weight, pads=SAME), mask, target="cpu")
    assert model.ops["Conv"] == 1 and not model(mask)[..., 3:6, 3:7].any()


def test_the_transformed_weights_of_a_model_are_limited(any_size, monkeypatch):
    x, weight = normal(1, 4, 6, 7), normal(4, 4, 3, 3)
    monkeypatch.setattr(winograd, "MOST_WEIGHT_BYTES", 9 * weight.nbytes)

    def graph(b, x):
        for _ in range(3):
            x = b.Conv(x, weight, pads=SAME)
        return x

    model = build(graph, x, target="cpu")
    assert model.ops["Conv"] == 1
    assert snr(model(x), direct(direct(direct(x, weight), weight), weight)) > 100
