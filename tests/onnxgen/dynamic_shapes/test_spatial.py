import numpy as np
import pytest
from numpy.testing import assert_allclose

from irsource.errors import SourceError
from onnxgen.recipes.resampling import resize
from tests.support.dynamic_shapes import dynamic
from tests.support.graphs import build, normal

KERNEL = normal(2, 2, 3, 3)


def halved(b, x):
    return b.Conv(x, KERNEL, strides=[2, 2], pads=[1] * 4)


def to_size_of(b, x, like):
    return resize(b, x, [*x.shape[:2], *like.shape[2:]], "nearest", "asymmetric")


def unet(b, x):
    """Every size in it is a constant, as in a frozen model."""
    half = halved(b, x)
    context = to_size_of(b, b.GlobalAveragePool(half), half)
    return b.Concat(to_size_of(b, halved(b, half), half), context, axis=1)


def shuffled(b, x):
    _, _, height, width = x.shape
    blocks = b.transpose(b.reshape(x, [1, 2, height // 2, 2, width // 2, 2]), [0, 1, 3, 5, 2, 4])
    back = b.transpose(b.reshape(b.Tanh(blocks), [1, 2, 2, 2, -1, width // 2]), [0, 1, 4, 2, 5, 3])
    return halved(b, b.reshape(back, x.shape))


def cropped(b, x):
    return b.slice(b.slice(x, 2, 1, x.shape[2] - 1), 3, 0, x.shape[3], 2)


def images(function, size=16, static=None):
    return dynamic(
        function, {"x": normal(1, 2, size, size)}, static, height={"x": 2}, width={"x": 3}
    )


@pytest.mark.parametrize(
    ("function", "multiples"), [(unet, [4, 4]), (shuffled, [2, 2]), (cropped, [1, 2])]
)
def test_a_dynamic_network_is_the_one_frozen_at_the_other_size(function, multiples):
    model, x = images(function), normal(1, 2, 24, 12)
    assert_allclose(model(x), build(function, x)(x), atol=1e-5, strict=True)
    assert [size.multiple for size in model.sizes.values()] == multiples


def test_a_size_that_is_no_multiple_keeps_its_remainder():
    model, x = images(lambda b, x: halved(b, halved(b, x)), 17), normal(1, 2, 9, 21)
    assert model(x).shape == (1, 2, 3, 6)
    with pytest.raises(SourceError, match=r"cannot be 20[\s\S]*choose 17 or 21"):
        images(lambda b, x: halved(b, halved(b, x)), 17, static=20)


SIZE_DEPENDENT = {
    "works across": lambda b, x: b.Mul(b.reduce("ReduceSum", x, [2, 3]), 1 / 256),
    "varies along": lambda b, x: b.MatMul(b.reshape(x, [1, 512]), normal(512, 3)),
    "constant that varies": lambda b, x: b.Add(x, np.arange(16, dtype=np.float32)),
    "not whole": lambda b, x: resize(b, x, [1, 2, 24, 24], "nearest", "asymmetric"),
    "global pool or a sliding one": lambda b, x: b.AveragePool(x, kernel_shape=[16, 16]),
    "shrunk to 1": lambda b, x: b.reshape(b.Conv(x, normal(3, 2, 16, 16)), [1, 3]),
}


@pytest.mark.parametrize("reason", SIZE_DEPENDENT)
def test_layers_that_are_not_convolutional_are_refused(reason):
    with pytest.raises(SourceError, match=reason):
        images(SIZE_DEPENDENT[reason])


def pooled(b, x, kernel, op="AveragePool"):
    return b.op(op, x, kernel_shape=[kernel] * 2, strides=[kernel] * 2)


def same(b, x):
    return b.Conv(x, KERNEL, pads=[1] * 4)


def mean(b, x):
    return b.reduce("ReduceMean", x, [2, 3])


def scaled(b, x, size):
    return resize(b, x, [1, 2, size, size], "linear", "half_pixel")


def window(b, x, start, stop):
    return b.slice(b.slice(x, 2, start, stop), 3, start, stop)


HOLDING_THE_SIZE = {
    "pyramid": (lambda b, x: b.Add(x, scaled(b, b.Relu(pooled(b, x, 2)), 16)), "adaptive"),
    "pool to 4": (lambda b, x: pooled(b, x, 4, "MaxPool"), "adaptive"),
    "pool to 8": (lambda b, x: pooled(b, x, 2), "adaptive"),
    "pool to 3": (lambda b, x: b.AveragePool(x, kernel_shape=[6, 6], strides=[5, 5]), "adaptive"),
    "pool to its own size": (lambda b, x: pooled(b, halved(b, x), 1), "adaptive"),
    "unbiased variance": (lambda b, x: b.Mul(mean(b, b.Mul(x, x)), 256 / 255), "1.0039"),
    "unbiased deviation": (lambda b, x: b.Div(b.Sqrt(mean(b, x)), (255 / 256) ** 0.5), "0.998"),
    "mean as a sum": (lambda b, x: b.Mul(mean(b, x), 256.0), "256"),
    "root of the area": (lambda b, x: b.Mul(x, 1 / 16), "0.0625"),
    "last coordinate": (lambda b, x: b.Mul(x, float(np.float16(2 / 15))), "0.133"),
}


@pytest.mark.parametrize("name", HOLDING_THE_SIZE)
def test_a_layer_that_holds_the_sources_size_is_refused(name):
    function, reason = HOLDING_THE_SIZE[name]
    with pytest.raises(SourceError, match=reason):
        images(function)


TWO_READINGS = {
    "resize": (lambda b, x: mean(b, scaled(b, x, 8)), "resized to a fixed size"),
    "resize and back": (lambda b, x: b.Add(x, scaled(b, scaled(b, x, 8), 16)), "resized to a"),
    "crop": (lambda b, x: window(b, x, 2, 14), "cropped to a fixed size"),
    "idle crop": (lambda b, x: b.Slice(x, [0], [16], [2]), "cropped to a fixed size"),
    "pad": (lambda b, x: same(b, b.Pad(x, [0, 0, 0, 0, 0, 0, 4, 4])), "padded to a fixed size"),
    "folded pad": (lambda b, x: b.Conv(x, KERNEL, pads=[1, 1, 5, 5]), "padded to a fixed size"),
    "last pool": (lambda b, x: pooled(b, x, 2, "MaxPool"), "adaptive pool"),
    "small transition": (lambda b, x: same(b, pooled(b, x, 2)), "adaptive pool"),
    "stripes": (lambda b, x: b.reshape(x, [1, 2, 8, 2, 16]), "fixed number"),
    "spread": (lambda b, x: b.expand(mean(b, x), [1, 2, 16, 16]), "followed the input"),
    "common scale": (lambda b, x: b.Mul(halved(b, x), 1 / 8), "taken to be a constant"),
}


@pytest.mark.parametrize("name", TWO_READINGS)
def test_a_layer_with_two_readings_gets_a_warning(name):
    function, reason = TWO_READINGS[name]
    (warning,) = images(function).warnings
    assert reason in warning


def skipped(b, x):
    deep = same(b, pooled(b, x, 2, "MaxPool"))
    return b.Add(x, resize(b, deep, x.shape, "linear", "half_pixel"))


def attention(b, x):
    tokens = b.reshape(x, [1, 2, -1])
    weights = b.Softmax(b.MatMul(b.swap_last_axes(tokens), tokens), axis=-1)
    return b.reshape(b.MatMul(tokens, b.swap_last_axes(weights)), x.shape)


def cropped_skip(b, x):
    return b.Add(b.slice(b.slice(x, 2, 1, -1), 3, 1, -1), b.Conv(x, KERNEL))


ONE_READING = {
    "skip connection": skipped,
    "cropped skip connection": cropped_skip,
    "pooled shortcut": lambda b, x: b.Add(pooled(b, x, 2), halved(b, x)),
    "a window's own pad": lambda b, x: b.Conv(b.Pad(x, [0, 0, 1, 1] * 2, mode="reflect"), KERNEL),
    "hard swish": lambda b, x: b.Div(b.Mul(x, b.Clip(b.Add(x, 3.0), 0.0, 6.0)), 6.0),
    "pixel range": lambda b, x: b.Mul(x, 1 / 255),
    "attention": attention,
}


@pytest.mark.parametrize("name", ONE_READING)
def test_a_layer_with_one_reading_is_right_without_a_warning(name):
    model, x = images(ONE_READING[name]), normal(1, 2, 24, 12)
    assert_allclose(model(x), build(ONE_READING[name], x)(x), atol=1e-5, strict=True)
    assert not model.warnings


@pytest.mark.parametrize("size", [(17, 16), (16, 18), (3, 16)])
def test_the_graph_itself_refuses_a_size_that_is_no_multiple(size):
    with pytest.raises(Exception, match="cannot be reshaped"):
        images(unet)(normal(1, 2, *size))


def unpadded(b, x):
    first = b.Conv(x, KERNEL, strides=[2, 2])
    return b.reshape(b.Conv(first, KERNEL[..., :2, :2], strides=[2, 2]), [1, 2, -1])


@pytest.mark.parametrize("size", [(13, 14), (15, 16), (17, 19), (30, 21)])
def test_strides_that_never_pad_allow_any_size(size):
    x = normal(1, 2, *size)
    assert_allclose(images(unpadded)(x), build(unpadded, x)(x), atol=1e-5, strict=True)


def test_windows_that_tile_the_source_may_have_had_same_padding():
    assert [size.multiple for size in images(unpadded, 17).sizes.values()] == [4, 4]
