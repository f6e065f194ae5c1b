import numpy as np
import pytest

from onnxgen.targets.cpu.feed_forward import as_convolutions, between_convolutions
from tests.support.compressed import Quantized
from tests.support.graphs import build, normal
from tests.support.layers import whole
from tests.support.rewrites import check_rules


@pytest.mark.parametrize(
    ("tokens", "is_shown", "convolutions"),
    [(256, False, 2), (256, True, 0), (8, False, 0), (257, False, 2), (450, False, 2)],
)
def test_a_long_feed_forward_block_becomes_convolutions(tokens, is_shown, convolutions):
    x, first, second = normal(1, tokens, 16), normal(16, 1024) / 4, normal(1024, 32) / 32

    def graph(b, x):
        hidden = b.Relu(b.Add(b.MatMul(x, first), normal(1024)))
        return [b.MatMul(hidden, second), hidden if is_shown else x]

    model = build(graph, x, target="cpu")
    assert model.ops["Conv"] == convolutions
    np.testing.assert_allclose(
        model(x)[0], np.maximum(x @ first + normal(1024), 0) @ second, atol=1e-4
    )


@pytest.mark.parametrize("flexible", [[], [2, 7, 9]])
@pytest.mark.parametrize(("width", "products"), [(8, 0), (6, 2)])
def test_a_convnext_block_keeps_its_residual_channels_first(width, products, flexible):
    x, taps, gamma = normal(2, width, 7, 9), normal(width, 1, 1, 1), normal(width)
    first, second = normal(width, 16), normal(16, width)

    def graph(b, x):
        y = b.transpose(b.Conv(x, taps, group=width), [0, 2, 3, 1])
        y = b.MatMul(b.Relu(b.MatMul(b.LayerNormalization(y, gamma), first)), second)
        return b.Add(x, b.transpose(y, [0, 3, 1, 2]))

    y = x.transpose(0, 2, 3, 1) * taps.ravel()
    y = (y - y.mean(-1, keepdims=True)) / np.sqrt(y.var(-1, keepdims=True) + 1e-5) * gamma
    expected = x + (np.maximum(y @ first, 0) @ second).transpose(0, 3, 1, 2)
    model = build(graph, x, target="cpu", flexible=flexible)
    np.testing.assert_allclose(model(x), expected, atol=1e-4)
    assert (model.ops["Gemm"], model.ops["Transpose"]) == (products, 2)


@pytest.mark.parametrize("miss", [None, "fp16", "a weight is an input", "a partial block"])
def test_the_block_needs_constant_fp32_weights_in_whole_blocks(miss):
    dtype, width = (
        np.float16 if miss == "fp16" else np.float32,
        8 if miss == "a partial block" else 16,
    )
    x, first, second = (whole(*s, dtype=dtype) for s in ((256, 16), (16, 1024), (1024, width)))

    def graph(b, x, given):
        return b.Gemm(b.Relu(b.Gemm(x, first)), given if miss == "a weight is an input" else second)

    expected = (np.float32(x) @ first).clip(0) @ second
    check_rules([as_convolutions], graph, [x, second], expected, fires=not miss)


@pytest.mark.parametrize(
    ("bits", "rows", "fires"), [(4, 256, False), (8, 1024, False), (8, 256, True)]
)
def test_weights_that_a_product_keeps_packed_stay_in_products(bits, rows, fires):
    x, first, w = normal(rows, 16), normal(16, 1024) / 32, Quantized((16, 1024), (16, 1), bits)

    def graph(b, x):
        return b.Gemm(b.Relu(b.Gemm(x, first)), w(b), transB=1)

    check_rules([as_convolutions], graph, [x], (x @ first).clip(0) @ w.dense.T, fires=fires)


@pytest.mark.parametrize(
    ("is_convolved", "perm", "width", "fires"),
    [
        (True, [0, 2, 3, 1], 8, True),
        (False, [0, 2, 3, 1], 8, False),
        (True, [0, 3, 2, 1], 8, False),
        (True, [0, 2, 3, 1], 16, False),
    ],
)
def test_a_convnext_block_is_a_product_of_each_pixel_of_a_convolution(
    is_convolved, perm, width, fires
):
    x, ones, first, second = (
        normal(1, 8, 10, 10),
        np.ones(8, np.float32),
        normal(width, 8),
        normal(8, 8),
    )

    def graph(b, x):
        x = b.Conv(x, ones.reshape(8, 1, 1, 1), group=8) if is_convolved else x
        rows = b.reshape(b.LayerNormalization(b.transpose(x, perm), ones), [-1, width])
        return b.Gemm(b.Relu(b.Gemm(rows, first)), second)

    y = x.transpose(perm)
    y = (y - y.mean(-1, keepdims=True)) / np.sqrt(y.var(-1, keepdims=True) + 1e-5)
    expected = (y.reshape(-1, width) @ first).clip(0) @ second
    check_rules([between_convolutions], graph, [x], expected, fires=fires)
