import numpy as np
import pytest
from numpy.testing import assert_allclose

from irsource.errors import SourceError
from onnxgen.recipes.resampling import resize
from tests.support.dynamic_shapes import freed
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


def images(function, size=16, pinned=None):
    return freed(function, {"x": normal(1, 2, size, size)}, pinned, height={"x": 2}, width={"x": 3})


@pytest.mark.parametrize(
    ("function", "steps"), [(unet, [4, 4]), (shuffled, [2, 2]), (cropped, [1, 2])]
)
def test_a_freed_network_is_the_one_frozen_at_the_other_size(function, steps):
    model, x = images(function), normal(1, 2, 24, 12)
    assert_allclose(model(x), build(function, x)(x), atol=1e-5, strict=True)
    assert [size.step for size in model.sizes.values()] == steps


def test_a_size_that_is_no_multiple_keeps_its_remainder():
    model, x = images(lambda b, x: halved(b, halved(b, x)), 17), normal(1, 2, 9, 21)
    assert model(x).shape == (1, 2, 3, 6)
    with pytest.raises(SourceError, match=r"cannot be 20[\s\S]*choose 17 or 21"):
        images(lambda b, x: halved(b, halved(b, x)), 17, pinned=20)


TIED = {
    "works across": lambda b, x: b.Mul(b.reduce("ReduceSum", x, [2, 3]), 1 / 256),
    "varies along": lambda b, x: b.MatMul(b.reshape(x, [1, 512]), normal(512, 3)),
    "constant that varies": lambda b, x: b.Add(x, np.arange(16, dtype=np.float32)),
    "not whole": lambda b, x: resize(b, x, [1, 2, 24, 24], "nearest", "asymmetric"),
    "global pool or a sliding one": lambda b, x: b.AveragePool(x, kernel_shape=[16, 16]),
    "shrunk to 1": lambda b, x: b.reshape(b.Conv(x, normal(3, 2, 16, 16)), [1, 3]),
}


@pytest.mark.parametrize("reason", TIED)
def test_layers_that_are_not_convolutional_are_refused(reason):
    with pytest.raises(SourceError, match=reason):
        images(TIED[reason])
