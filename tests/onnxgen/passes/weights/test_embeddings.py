"""An embedding is read as it is stored, and a head that shares it stores nothing more."""

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from onnxgen.ir.dtypes import F32
from onnxgen.recipes import compression
from tests.support.compressed import Palettized, Quantized, error, linear
from tests.support.graphs import build, normal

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
