import math
import random

import numpy as np
import pytest

from onnxgen.analysis.views import View, reshape_groups
from onnxgen.ir.dims import symbol


def random_shape(rng, size):
    shape = []
    for _ in range(rng.randint(0, 4)):
        shape.append(rng.choice([n for n in range(1, size + 1) if size % n == 0]))
        size //= shape[-1]
    shape.append(size)
    rng.shuffle(shape)
    return tuple(shape)


def apply(array, steps):
    for op, argument in steps:
        array = array.reshape(argument) if op == "Reshape" else array.transpose(argument)
    return array


@pytest.mark.parametrize("seed", range(10))
def test_random_chains_agree_with_numpy(seed):
    rng, followed = random.Random(seed), 0
    for _ in range(150):
        size = rng.choice([12, 24, 36, 48, 64])
        base = array = np.arange(size).reshape(random_shape(rng, size))
        view = View.of(base.shape)
        for _ in range(6):
            if rng.random() < 0.5:
                perm = rng.sample(range(array.ndim), array.ndim)
                array, view = array.transpose(perm), view.transposed(perm)
            else:
                shape = random_shape(rng, size)
                array, view = array.reshape(shape), view.reshaped(shape)
            if view is None:
                break
            steps = view.shortest_steps(base.shape)
            np.testing.assert_array_equal(apply(base, steps), array, strict=True)
            assert len(steps) <= 3
            followed += 1
    assert followed > 500


def test_splitting_heads_and_joining_them_again_is_nothing():
    batch, length = symbol("batch"), symbol("length")
    dims = (batch, length, 24)
    folded = View.of(dims).reshaped((batch, length, 3, 8)).transposed((0, 2, 1, 3))
    folded = folded.reshaped((3 * batch, length, 8))
    back = folded.reshaped((batch, 3, length, 8)).transposed((0, 2, 1, 3)).reshaped(dims)
    assert back.shortest_steps(dims) == []


def test_a_reshape_across_a_transpose_is_not_a_view():
    assert View.of((2, 3)).transposed((1, 0)).reshaped((2, 3)) is None


def test_reshape_groups_have_equal_sizes():
    source, target = (6, 1, 4, 5), (2, 12, 1, 5)
    groups = reshape_groups(source, target)
    assert groups == [([0, 2], [0, 1]), ([3], [3])]
    for mine, theirs in groups:
        assert math.prod(source[i] for i in mine) == math.prod(target[i] for i in theirs)
