"""The 8-bit blocks that --quantize int8 makes of float weights."""

import numpy as np

from tests.support.compressed import error, linear
from tests.support.graphs import build, normal

INT8 = {"target": "cpu", "quantize": "int8"}


def test_an_outlier_channel_leaves_its_block_the_bits():
    x, w = normal(4, 256), normal(128, 256)
    x[:, ::64], w[:, ::64] = 100, w[:, ::64] / 10
    model = build(lambda b, x: linear(b, x, b.constant(w)), x, **INT8)
    # Plain blocks would have a scale of 100 / 127, and an error of about 15%.
    assert error(model(x), x @ w.T) < 0.015


def test_a_channel_with_large_weights_keeps_its_bits():
    x, w = normal(4, 256), normal(128, 256)
    w[:, ::64] *= 12
    assert error(build(lambda b, x: linear(b, x, b.constant(w)), x, **INT8)(x), x @ w.T) < 0.015


def test_dead_and_empty_weights():
    x, w = normal(2, 128), normal(128, 128)
    w[:, :100], w[5] = 0, 0
    for weight in w, 0 * w:
        model = build(lambda b, x, weight=weight: linear(b, x, b.constant(weight)), x, **INT8)
        np.testing.assert_allclose(model(x), x @ weight.T, atol=0.03 * np.linalg.norm(weight[0]))


def test_a_gated_block_needs_no_node_for_its_gains():
    x, bias = normal(2, 128), normal(160)
    gate, up, down = normal(160, 128), normal(160, 128, seed=1), normal(128, 160)
    down[:, :8] /= 8

    def block(b, x):
        gated = b.Relu(linear(b, x, b.constant(gate)))
        hidden = b.Mul(gated, b.Add(linear(b, x, b.constant(up)), bias))
        return linear(b, hidden, b.constant(down))

    model = build(block, x, **INT8)
    assert (model.ops["MatMulNBits"], model.ops["Mul"]) == (2, 2)
    assert error(model(x), np.maximum(x @ gate.T, 0) * (x @ up.T + bias) @ down.T) < 0.03
