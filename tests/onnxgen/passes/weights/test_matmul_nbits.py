"""The inputs of MatMulNBits, and which products are joined."""

import pytest

from tests.support.compressed import Quantized, error, linear, nodes
from tests.support.graphs import build, normal


@pytest.mark.parametrize("offsets", [None, "whole", "fractional"])
@pytest.mark.parametrize("blocks", [4, 5])
def test_four_bits_with_int8_activations_have_zero_points(offsets, blocks):
    w, x = Quantized((160, 32 * blocks), (160, blocks), offsets=offsets), normal(3, 32 * blocks)
    model = build(lambda b, x: linear(b, x, w(b)), x, target="cpu", quantize="int8")
    (product,) = nodes(model, "MatMulNBits")
    assert product.input[3]
    assert error(model(x), x @ w.dense.T) < 0.02
