"""The inputs of MatMulNBits, and which products are joined."""

import numpy as np
import pytest

from onnxgen.passes.weights import matmul_nbits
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


@pytest.mark.parametrize(
    ("count", "rows", "largest_bytes", "is_joined"),
    [(2, 3, 4096, True), (1, 3, 4096, False), (2, 256, 4096, False), (2, 3, 2048, False)],
)
def test_products_are_joined_only_where_it_pays(monkeypatch, count, rows, largest_bytes, is_joined):
    monkeypatch.setattr(matmul_nbits, "LARGEST_BYTES", largest_bytes)
    weights, x = [Quantized((40, 96), (40, 3), seed=i) for i in range(count)], normal(rows, 96)
    model = build(lambda b, x: [linear(b, x, w(b)) for w in weights], x, target="cpu")
    products = nodes(model, "MatMulNBits")
    assert (len(products), model.ops["Split"]) == ((1, 1) if is_joined else (count, 0))
    assert all(len(product.input) == 3 for product in products)
    assert error(np.reshape(model(x), (count, rows, 40)), [x @ w.dense.T for w in weights]) < 5e-6
