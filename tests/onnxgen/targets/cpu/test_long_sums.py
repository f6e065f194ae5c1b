"""Sums over large planes, against NumPy in float64."""

import numpy as np
import pytest

from tests.support.graphs import build, normal

SCALE, OFFSET = np.float32([2, -1]), np.float32([0.5, 3])


def picture(*sizes):
    """Two channels that are mostly one plain value."""
    x = np.maximum(normal(1, 2, *sizes) - 1, 0)
    return x + np.float32(3.3)


def standardized(x, axes):
    x = x.astype(np.float64)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-3)


def instance_norm(b, x):
    return b.InstanceNormalization(x, SCALE.astype(x.dtype), OFFSET.astype(x.dtype), epsilon=1e-3)


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ((720, 720), {}),
        ((720, 720), {"target": "cpu"}),
        ((720, 720), {"optimize": False}),
        ((720, 600), {"flexible": (720, 600)}),
        ((50, 60), {"flexible": (50, 60)}),
        ((500_000,), {}),
    ],
)
def test_a_large_instance_norm_is_accurate(sizes, options):
    x = picture(*sizes)
    scale, offset = (array.reshape(2, *[1] * len(sizes)) for array in (SCALE, OFFSET))
    expected = standardized(x, tuple(range(2, x.ndim))) * scale + offset
    np.testing.assert_allclose(build(instance_norm, x, **options)(x), expected, atol=2e-4)


@pytest.mark.parametrize("flexible", [(), (3,)])
def test_each_picture_of_a_batch_has_its_own_statistics(flexible):
    x = np.concatenate([picture(300, 300) * gain for gain in (1, 2, -1)])
    expected = standardized(x, (2, 3)) * SCALE[:, None, None] + OFFSET[:, None, None]
    np.testing.assert_allclose(build(instance_norm, x, flexible=flexible)(x), expected, atol=2e-4)


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (picture(256, 256), {}),
        (picture(300), {"flexible": (300,)}),
        (picture(300, 300), {"target": "cuda", "precision": "fp32"}),
        (picture(300, 300).astype(np.float16), {"precision": "source"}),
        (picture(30, 30).astype(np.float16), {"precision": "source", "flexible": (30,)}),
    ],
)
def test_other_instance_norms_keep_their_kernel(x, options):
    assert build(instance_norm, x, **options).ops["InstanceNormalization"] == 1


@pytest.mark.parametrize("offset", [None, np.float32(normal(600, 600))])
def test_a_large_layer_norm_is_accurate(offset):
    x, scale = picture(600, 600), np.full((600, 600), 2, np.float32)
    model = build(lambda b, x: b.LayerNormalization(x, scale, offset, axis=2, epsilon=1e-3), x)
    expected = standardized(x, (2, 3)) * 2 + (0 if offset is None else offset)
    np.testing.assert_allclose(model(x), expected, atol=2e-4)


def test_a_short_layer_norm_keeps_its_kernel():
    model = build(lambda b, x: b.LayerNormalization(x, normal(600)), picture(600, 600))
    assert model.ops["LayerNormalization"] == 1


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        (lambda b, x: b.GlobalAveragePool(x), lambda x: x.mean((2, 3), keepdims=True)),
        (lambda b, x: b.reduce("ReduceSum", x, [1, 2, 3], False), lambda x: x.sum((1, 2, 3))),
        (
            lambda b, x: b.reduce("ReduceSumSquare", b.reshape(x, [-1]), [0]),
            lambda x: [np.square(x).sum()],
        ),
    ],
)
def test_long_reductions_are_accurate(graph, expected):
    x = picture(720, 720)
    np.testing.assert_allclose(build(graph, x)(x), expected(x.astype(np.float64)), rtol=1e-5)


@pytest.mark.parametrize("length", [1000, 65537])
def test_a_short_or_prime_length_is_added_at_once(length):
    model = build(lambda b, x: b.reduce("ReduceSum", x, [2]), picture(length))
    assert model.ops == {"ReduceSum": 1}
