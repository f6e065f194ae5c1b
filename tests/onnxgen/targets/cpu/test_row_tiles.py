import numpy as np
import pytest

from ir2onnx.sessions.runtime import RELEASE
from tests.support.graphs import build, normal
from tests.support.transformers import layer_norm, snr, weight

UP, GATE, DOWN = weight(128, 256), weight(128, 256, 1), weight(256, 128)
GAIN, X = normal(128), normal(700, 128)


def gated(b, x):
    x = b.LayerNormalization(x, GAIN)
    gate = b.MatMul(x, GATE)
    return b.MatMul(b.Mul(b.Mul(gate, b.Sigmoid(gate)), b.MatMul(x, UP)), DOWN)


def expected(x):
    x = layer_norm(x) * GAIN
    return (x @ GATE / (1 + np.exp(-x @ GATE)) * (x @ UP)) @ DOWN


def quantized(function, x, **options):
    return build(function, x, quantize="int8", target="cpu", **options)


@pytest.mark.parametrize(("rows", "tiled"), [(700, 1), (1370, 1), (600, 0), (701, 0)])
def test_a_long_block_runs_in_tiles_that_divide_its_rows(rows, tiled):
    x = normal(rows, 128)
    model = quantized(gated, x)
    assert (model.ops["Scan"], model.ops["MatMulIntegerToFloat"]) == (tiled, 3)
    assert model.file_bytes < 1.2 * 3 * UP.size
    assert snr(model(x), expected(x)) > 32


def test_a_dynamic_batch_of_long_sequences_is_tiled():
    x = normal(3, 700, 128)
    model = quantized(gated, x, flexible=[3])
    assert model.ops["Scan"] == 1
    assert snr(model(x[:2]), expected(x[:2])) > 32


def hidden(b, x):
    return b.Relu(b.MatMul(x, UP))


def read_twice(b, x):
    wide = hidden(b, x)
    return b.Add(b.MatMul(wide, DOWN), b.slice(wide, 1, 0, 128))


def norm_read_twice(b, x):
    x = b.LayerNormalization(x, GAIN)
    return b.Add(b.MatMul(hidden(b, x), DOWN), x)


BLOCKS = {
    "two inputs": (0, lambda b, x: b.MatMul(b.Mul(hidden(b, x), b.MatMul(b.Abs(x), GATE)), DOWN)),
    "a factor for each row": (0, lambda b, x: b.MatMul(b.Mul(hidden(b, x), normal(700, 1)), DOWN)),
    "a sum over rows": (
        0,
        lambda b, x: b.MatMul(b.Sub(hidden(b, x), b.ReduceMean(b.MatMul(x, GATE), [0])), DOWN),
    ),
    "a bias for each row": (0, lambda b, x: b.Gemm(hidden(b, x), DOWN, normal(700, 128))),
    "a transposed input": (
        0,
        lambda b, x: b.MatMul(
            b.Relu(b.Gemm(b.swap_last_axes(b.Abs(x)), UP, alpha=2.0, transA=1)), DOWN
        ),
    ),
    "a second reader": (0, read_twice),
    "a norm with a residual": (1, norm_read_twice),
    "a norm over all rows": (
        1,
        lambda b, x: b.MatMul(hidden(b, b.LayerNormalization(x, normal(1, 128), axis=0)), DOWN),
    ),
    "a gain for each row": (
        1,
        lambda b, x: b.MatMul(hidden(b, b.LayerNormalization(x, normal(700, 128))), DOWN),
    ),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_only_what_works_row_by_row_goes_into_a_tile(name):
    tiled, function = BLOCKS[name]
    if name == "a gain for each row" and RELEASE < (1, 24):
        pytest.skip("this release has no such layer norm")
    model = quantized(function, X)
    assert model.ops["Scan"] == tiled
    assert snr(model(X), build(function, X)(X)) > 28
