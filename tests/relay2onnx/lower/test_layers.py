"""Pools, norms, activations, padding, layouts and losses."""

import numpy as np
import pytest

from tests.support.graphs import normal
from tests.support.relay_programs import run

ROW = np.float32([[[1, -2, 3, 4, -5]]])
LOWEST = np.finfo(np.float32).min
WINDOWS = "pool_size=[3], strides=[3], padding=[1, 0]"
UP = "pool_size=[3], strides=[2], padding=[1, 0], ceil_mode=True"
WIDTHS = "pad_width=[[0, 0], [0, 0], [2, 1]]"


@pytest.mark.parametrize("flexible", [(), (5,)])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("nn.max_pool1d(%x, pool_size=[2], strides=[2], ceil_mode=True)", [1, 4, -5]),
        ("nn.max_pool1d(%x, pool_size=[1], strides=[3], ceil_mode=True)", [1, 4, LOWEST]),
        ("nn.max_pool1d(%x, pool_size=[2], dilation=[3], padding=[1])", [3, 4, -2, 3]),
        (f"nn.avg_pool1d(%x, {WINDOWS})", [-1 / 2, 2 / 3]),
        (f"nn.avg_pool1d(%x, {WINDOWS}, count_include_pad=True)", [-1 / 3, 2 / 3]),
        (f"nn.avg_pool1d(%x, {UP}, count_include_pad=True)", [-1 / 3, 5 / 3, -1 / 2]),
        ('nn.avg_pool1d(cast(%x, dtype="int32"), pool_size=[2])', [0, 0, 3, 0]),
        ("nn.adaptive_avg_pool1d(%x, output_size=[3])", [-1 / 2, 5 / 3, -1 / 2]),
        ("nn.adaptive_max_pool1d(%x, output_size=[2])", [3, 4]),
        ("nn.leaky_relu(%x)", [1, -0.5, 3, 4, -1.25]),
        (f"nn.pad(%x, 9, {WIDTHS})", [9, 9, 1, -2, 3, 4, -5, 9]),
        (f'nn.pad(%x, 0, {WIDTHS}, pad_mode="reflect")', [3, -2, 1, -2, 3, 4, -5, 4]),
        ('nn.pad(%x, 0, pad_width=[[0, 0], [0, 0], [-3, 1]], pad_mode="edge")', [4, -5, -5]),
        (f"nn.mirror_pad(%x, {WIDTHS})", [-2, 1, 1, -2, 3, 4, -5, -5]),
        (f"nn.max_pool1d(nn.pad(%x, 0, {WIDTHS}), pool_size=[2], strides=[2])", [0, 1, 4, 0]),
        ("nn.dilate(%x, strides=[1, 1, 2], dilation_value=7f)", [1, 7, -2, 7, 3, 7, 4, 7, -5]),
        ('layout_transform(%x, src_layout="NCW", dst_layout="NC2wW")', [1, 3, -5, -2, 4, 0]),
        ("nn.l2_normalize(%x, eps=100f, axis=[2])", [0.1, -0.2, 0.3, 0.4, -0.5]),
    ],
)
def test_on_a_row(body, expected, flexible):
    np.testing.assert_allclose(run(body, x=ROW, flexible=flexible).ravel(), expected, atol=1e-6)


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


X, GAMMA, BETA = normal(2, 3, 4), normal(4, seed=1), normal(4, seed=2)
GROUPED = standardised(X.reshape(2, 3, 2, 2), 3).reshape(X.shape)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("nn.layer_norm(%x, %g, %b)", standardised(X, 2) * GAMMA + BETA),
        ("nn.layer_norm(%x, %g, %b, center=False)", standardised(X, 2) * GAMMA),
        ("nn.instance_norm(%x, %g, %b, axis=2, scale=False)", standardised(X, 1) + BETA),
        ("nn.group_norm(%x, %g, %b, num_groups=2, axis=2)", GROUPED * GAMMA + BETA),
        (
            "nn.batch_norm(%x, %g, %b, %b, abs(%g), axis=2).0",
            (X - BETA) / np.sqrt(abs(GAMMA) + 1e-5) * GAMMA + BETA,
        ),
        ("nn.prelu(%x, %g, axis=2)", np.where(X > 0, X, X * GAMMA)),
        ("nn.bias_add(%x, %b, axis=-1)", X + BETA),
    ],
)
def test_with_channel_parameters(body, expected):
    np.testing.assert_allclose(run(body, x=X, g=GAMMA, b=BETA, flexible=(3,)), expected, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize(
    ("mode", "expected"), [("DCR", [0, 2, 4, 6, 1, 3, 5, 7]), ("CRD", list(range(8)))]
)
def test_depth_to_space(dtype, mode, expected):
    x = np.arange(8, dtype=dtype).reshape(1, 8, 1, 1)
    found = run(f'nn.depth_to_space(%x, block_size=2, mode="{mode}")', x=x)
    assert found.ravel().tolist() == expected


def test_space_to_batch_and_back():
    x = ROW.reshape(1, 5, 1)
    there = "nn.space_to_batch_nd(%x, block_shape=[2], paddings=[[1, 0]])"
    assert run(there, x=x)[..., 0].tolist() == [[0, -2, 4], [1, 3, -5]]
    back = run(f"nn.batch_to_space_nd({there}, block_shape=[2], crops=[[1, 0]])", x=x)
    np.testing.assert_array_equal(back, x)


@pytest.mark.parametrize(("reduction", "expected"), [("none", [6, 0, 10]), ("mean", 16 / 5)])
def test_nll_loss_skips_the_ignored_class(reduction, expected):
    found = run(
        f'nn.nll_loss(%p, %t, %w, reduction="{reduction}", ignore_index=-100)',
        p=-np.float32([[1, 2], [3, 4], [5, 6]]),
        t=np.int32([1, -100, 0]),
        w=np.float32([2, 3]),
    )
    np.testing.assert_allclose(found, expected, rtol=1e-6)
