"""Weights that no kernel takes packed: expanded at load, or stored plain on request."""

import numpy as np
import pytest

from irsource.packing import pack_bits
from onnxgen.ir.dtypes import F32
from onnxgen.passes.weights import expansion, report
from onnxgen.recipes import compression
from tests.support.compressed import Palettized, Quantized, error, integers, linear
from tests.support.graphs import build, normal
from tests.support.rewrites import cases, check_rules

X = normal(3, 256)


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("bits", range(1, 8))
@pytest.mark.parametrize("opset", [17, 21])
def test_bits_are_unpacked_without_shifts(bits, signed, opset):
    w = Quantized((33, 37), (1, 1), bits, signed)
    model = build(lambda b, x: [x, integers(b, w.codes, bits)], X, opset=opset)
    assert not any(node.op_type == "BitShift" for node in model.compiled.model.graph.node)
    np.testing.assert_array_equal(model(X)[1], w.codes, strict=True)


@pytest.mark.parametrize(
    ("signed", "expected"), [(False, [1, 3, 6, 7, 0]), (True, [1, 3, -2, -1, 0])]
)
def test_a_stream_that_is_an_input(signed, expected):
    stream = np.uint8([0b10_011_001, 0b0_000_111_1])
    model = build(lambda b, x: compression.unpack(b, x, 3, [5], signed), stream)
    assert model(stream).tolist() == expected


@pytest.mark.parametrize("groups", [1, 8])
def test_a_scaled_palette_is_looked_up_once_in_its_final_shape(groups):
    w, factors = Palettized((128, 256), 4, groups), normal(128)
    model = build(lambda b, x: b.Mul(linear(b, x, w(b)), factors), X)
    *_, last, product = model.compiled.model.graph.node
    assert (last.op_type, product.op_type) == ("GatherElements" if groups == 1 else "Mul", "Gemm")
    assert error(model(X), X @ w.dense.T * factors) < 1e-6


@pytest.mark.parametrize("target", ["portable", "cpu"])
@pytest.mark.parametrize(
    "w",
    [Quantized((64, 256), (64, 8), offsets="whole", dtype=np.float16), Palettized((64, 256), 6)],
)
def test_expand_weights_stores_the_dense_tensor(w, target):
    bias = normal(64, dtype=np.float16)

    def layer(b, x):
        return b.Add(linear(b, x, w(b)), b.cast(b.constant(bias), F32))

    model = build(layer, X, target=target, expand_weights=True)
    assert [node.op_type for node in model.compiled.model.graph.node] == ["Gemm"]
    (stored,) = model.compiled.weights.values()
    np.testing.assert_array_equal(stored.load(), w.dense, strict=True)
    assert error(model(X), X @ w.dense.T + bias) < 1e-6


def test_expand_weights_leaves_a_mask_to_the_runtime():
    def masked(b, x):
        return b.MatMul(x, b.Trilu(b.full([256, 256], 1, F32)))

    assert build(masked, X, expand_weights=True).file_bytes < 1000


@pytest.mark.parametrize(
    ("rows", "options", "advice"),
    [
        (1, {}, "--target cpu or cuda would keep"),
        (1, {"target": "cpu"}, "--quantize int8 would be"),
        (100, {"target": "cpu"}, None),
        (1, {"target": "cpu", "quantize": "int8"}, None),
        (1, {"target": "cuda"}, None),
    ],
)
def test_the_hint_names_the_flag_that_helps(monkeypatch, rows, options, advice):
    monkeypatch.setattr(report, "LEAST_HINTED_WEIGHTS", 1 << 14)
    w = Quantized((64, 256), (64, 8))
    hints = build(lambda b, x: linear(b, x, w(b)), normal(rows, 256), **options).hints
    assert [hint.startswith(advice or "") for hint in hints] == [True] * bool(advice)


@pytest.mark.parametrize("bits", [2, 3, 4, 6])
def test_a_large_palette_is_looked_up_by_pairs_of_bytes(bits):
    codes = np.random.default_rng(bits).integers(0, 1 << bits, (256, 512)).astype(np.uint8)
    lut, x = normal(1, 1, 1 << bits, 1), normal(256, 512)

    def graph(b, x):
        indices = compression.unpack(b, b.constant(pack_bits(codes, bits)), bits, codes.shape)
        return b.Add(x, compression.palette(b, indices, b.constant(lut)))

    model = build(graph, x, target="cpu")
    assert np.uint16 in [weight.dtype for weight in model.compiled.weights.values()]
    assert model.file_bytes < codes.size * bits / 8 + 8000
    np.testing.assert_array_equal(model(x), x + lut.ravel()[codes])


def palette(b, indices, table):
    indices = b.constant(indices) if isinstance(indices, np.ndarray) else indices
    return compression.palette(b, indices, b.constant(table), axis=indices.rank - 1)


INDICES = np.random.default_rng(0).integers(0, 4, (64, 64), np.uint8)
LUT, PAIRS, TWO_LUTS = normal(1, 1, 4, 1), normal(1, 1, 4, 2), normal(2, 1, 4, 1)
DENSE = LUT.ravel()[INDICES]


@pytest.mark.parametrize(
    ("shape", "factors", "fires"),
    [
        ((64, 64), (64, 1), True),
        ((64, 64), (), True),
        ((64, 64), (64,), False),
        ((64, 64), (1, 64), False),
        ((64, 64), (1, 1, 1), False),
        ((512, 8), (512, 1), False),
        ((64, 32, 2), (64, 1, 1), False),
    ],
)
def test_only_a_factor_for_long_rows_goes_into_the_palette(shape, factors, fires):
    table, factors = LUT.reshape(*[1] * len(shape), 4, 1), normal(*factors)

    def graph(b):
        return b.Mul(palette(b, INDICES.reshape(shape), table), b.constant(factors))

    check_rules([expansion.scale_palette], graph, [], DENSE.reshape(shape) * factors, fires=fires)


@cases(
    {
        "a factor that is an input": (
            lambda b, x: b.Mul(palette(b, INDICES, LUT), x),
            np.float32(3),
            3 * DENSE,
        ),
        "indices that are an input": (
            lambda b, x: b.reshape(palette(b, x, LUT), [32, 128]),
            INDICES,
            DENSE.reshape(32, 128),
        ),
        "a reshaped palette of vectors": (
            lambda b, x: b.reshape(palette(b, INDICES, PAIRS), [128, 64]),
            X,
            PAIRS[0, 0][INDICES].reshape(128, 64),
        ),
        "a reshape across groups": (
            lambda b, x: b.reshape(palette(b, INDICES, TWO_LUTS), [1, 4096]),
            X,
            TWO_LUTS[np.arange(64)[:, None] // 32, 0, INDICES, 0].reshape(1, 4096),
        ),
        "bits reshaped at run time": (
            lambda b, x: b.Reshape(integers(b, INDICES, 2), x),
            np.int64([32, 128]),
            INDICES.reshape(32, 128),
        ),
    }
)
def test_what_cannot_move_before_the_lookup(case):
    graph, x, expected = case
    rules = [expansion.scale_palette, expansion.reshape_palette, expansion.reshape_packed_bits]
    check_rules(rules, graph, [x], expected)
