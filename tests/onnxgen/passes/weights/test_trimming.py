"""Factors and reshapes that move into or before MatMulNBits."""

import pytest

from onnxgen.passes.weights.trimming import reshape_before_product, scale_gated_product
from tests.support.compressed import Quantized, packed_linear
from tests.support.graphs import normal
from tests.support.rewrites import check_rules

W, X = Quantized((40, 64), (40, 2)), normal(6, 64)
Y = X @ W.dense.T


@pytest.mark.parametrize("miss", [None, "gated is shared", "product is shared", "input", "by row"])
def test_constant_factors_of_a_gated_product_join_its_scales(miss):
    gate, factors = normal(6, 40), normal(6, 1) if miss == "by row" else normal(40)

    def graph(b, x, gate, given):
        product = packed_linear(b, x, W)
        gated = b.Mul(gate, product)
        shown = {"gated is shared": gated, "product is shared": product}.get(miss, x)
        return [b.Mul(gated, given if miss == "input" else factors), shown]

    shown = {"gated is shared": gate * Y, "product is shared": Y}.get(miss, X)
    expected = [gate * Y * factors, shown]
    check_rules([scale_gated_product], graph, [X, gate, factors], expected, fires=not miss)


@pytest.mark.parametrize(
    ("shape", "shown", "fires"),
    [
        ((3, 2, 40), "x", True),
        ((12, 20), "x", False),
        ((3, 2, 40), "rows", False),
        ((3, 2, 40), "product", False),
    ],
)
def test_a_reshape_of_the_leading_axes_moves_before_the_product(shape, shown, fires):
    def graph(b, x):
        rows = b.reshape(x, [6, 64])
        product = packed_linear(b, rows, W)
        return [b.reshape(product, shape), {"x": x, "rows": rows, "product": product}[shown]]

    expected = [Y.reshape(shape), {"x": X.ravel(), "rows": X, "product": Y}[shown]]
    check_rules([reshape_before_product], graph, [X.ravel()], expected, fires=fires)
