"""An embedding is read as it is stored, and a head that shares it stores nothing more."""

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from onnxgen.ir.dtypes import F32
from onnxgen.recipes import compression
from tests.support.compressed import Palettized, Quantized, error, linear
from tests.support.graphs import build, normal
from tests.support.rewrites import cases

SHAPE = 2048, 128
TOKENS = np.int32([[5, 2047, 0], [-1, 5, -2048]])
HALF = normal(*SHAPE, dtype=np.float16)
QUANTIZED = [
    Quantized(SHAPE, (2048, 4), dtype=np.float16),
    Quantized(SHAPE, (2048, 1), signed=False, offsets="whole", dtype=np.float16),
    Quantized(SHAPE, (2048, 1), bits=8, dtype=np.float16),
    Quantized(SHAPE, (1, 1), bits=8, signed=False, offsets="whole", dtype=np.float16),
]


@pytest.mark.parametrize("target", ["portable", "cpu", "cuda"])
@pytest.mark.parametrize(
    "w", [*QUANTIZED, Quantized(SHAPE, (256, 16)), Palettized(SHAPE, 6), Palettized(SHAPE, 4, 256)]
)
def test_rows_are_exact_and_the_table_is_not_expanded(w, target):
    model = build(lambda b, x: b.Gather(w(b), x), TOKENS, flexible=[3], target=target)
    assert (model.compiled.packing.packed, model.compiled.packing.expanded) == (1, 0)
    assert model.ops["GatherBlockQuantized"] == (target == "cpu" and w in QUANTIZED)
    assert model.file_bytes < 1.1 * w.stored_bytes
    np.testing.assert_array_equal(model(TOKENS), w.dense[TOKENS], strict=True)


def test_a_table_whose_codes_are_stored_flat_is_not_expanded():
    codes = np.random.default_rng(0).integers(0, 256, SHAPE, np.uint8)
    lut = normal(1, 1, 256, 1)

    def network(b, tokens):
        with b.exact_types():
            indices = compression.unpack(b, b.constant(codes.ravel()), 8, list(SHAPE))
            table = compression.palette(b, indices, b.constant(lut))
        return b.Gather(table, tokens)

    model = build(network, TOKENS)
    assert (model.compiled.packing.packed, model.compiled.packing.expanded) == (1, 0)
    np.testing.assert_array_equal(model(TOKENS), lut.ravel()[codes[TOKENS]], strict=True)


def test_an_fp16_table_is_widened_after_the_lookup():
    model = build(lambda b, x: b.Gather(b.cast(b.constant(HALF), F32), x), TOKENS)
    assert model.ops["Cast"] == 1
    np.testing.assert_array_equal(model(TOKENS), HALF[TOKENS].astype(F32), strict=True)


def test_a_token_out_of_range_is_an_error():
    model = build(lambda b, x: b.Gather(QUANTIZED[0](b), x), TOKENS, target="cpu")
    with pytest.raises(InvalidArgument, match="out of data bounds"):
        model(TOKENS + 1)


def tied(weight):
    def network(b, tokens):
        table = weight(b)
        rows = b.Gather(table, tokens)
        return [rows, linear(b, b.Relu(rows), table)]

    return network


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("w", QUANTIZED)
def test_embedding_and_head_share_the_codes(w, target):
    model = build(tied(w), TOKENS, flexible=[3], target=target)
    assert (model.compiled.packing.packed, model.compiled.packing.expanded) == (1, 0)
    assert model.file_bytes < 1.1 * w.stored_bytes
    rows, logits = model(TOKENS)
    np.testing.assert_array_equal(rows, w.dense[TOKENS])
    assert error(logits, np.maximum(rows, 0) @ w.dense.T) < 2**-11


@pytest.mark.parametrize("target", ["portable", "cpu"])
def test_quantizing_a_shared_fp16_table_halves_it(target):
    network = tied(lambda b: b.cast(b.constant(HALF), F32))
    model = build(network, TOKENS, target=target, quantize="int8")
    assert model.file_bytes < 0.56 * HALF.nbytes
    assert not model.warnings
    rows, logits = model(TOKENS)
    assert error(rows, HALF[TOKENS].astype(F32)) < 0.02
    assert error(logits, np.maximum(rows, 0) @ HALF.T) < 0.03


TABLE, SMALL, COLUMNS = Quantized(SHAPE, (2048, 4)), Quantized((2048, 8), (2048, 1)), normal(128)
INDICES = np.random.default_rng(0).integers(0, 16, SHAPE, np.uint8)
PAIRS, HALVES = normal(1, 1, 16, 2), normal(1, 2, 16, 1)


@cases(
    {
        "a small table": (SMALL, SMALL.dense),
        "an operator after the codes": (lambda b: b.Neg(TABLE(b)), -TABLE.dense),
        "a factor for each column": (lambda b: b.Mul(TABLE(b), COLUMNS), TABLE.dense * COLUMNS),
        "a palette of vectors": (
            lambda b: compression.palette(b, b.constant(INDICES), b.constant(PAIRS), axis=1),
            PAIRS[0, 0][INDICES].reshape(2048, 256),
        ),
        "a palette for each half of a row": (
            lambda b: compression.palette(b, b.constant(INDICES), b.constant(HALVES)),
            HALVES[0, np.arange(128) // 64, INDICES, 0],
        ),
    }
)
def test_other_tables_are_expanded_before_the_lookup(case):
    table, dense = case
    model = build(lambda b, x: b.Gather(table(b), x), TOKENS, target="cpu")
    assert (model.compiled.packing.packed, model.compiled.packing.expanded) == (0, 1)
    np.testing.assert_array_equal(model(TOKENS), dense[TOKENS])


def test_a_plain_table_keeps_its_single_gather():
    table = normal(*SHAPE)
    model = build(lambda b, x: b.Gather(b.constant(table), x), TOKENS)
    assert model.ops == {"Gather": 1}
    np.testing.assert_array_equal(model(TOKENS), table[TOKENS])


@pytest.mark.parametrize("target", ["portable", "cpu"])
def test_a_table_that_is_needed_whole_is_stored_once(target):
    def graph(b, tokens, x):
        table = TABLE(b)
        return [b.Gather(table, tokens), b.Add(table, x)]

    model = build(graph, TOKENS, COLUMNS, target=target)
    assert model.ops == {"Gather": 1, "Add": 1}
    assert model.file_bytes < 1.1 * TABLE.stored_bytes
    np.testing.assert_array_equal(model(TOKENS, COLUMNS)[0], TABLE.dense[TOKENS])
