"""A weight that the runtime would not fold whole is expanded in blocks."""

import numpy as np
import pytest

from onnxgen.ir.dtypes import F32
from onnxgen.passes.weights import embeddings, oversized
from tests.support.compressed import Palettized, Quantized
from tests.support.graphs import build, normal

SHAPE = (96, 64)
HALF = normal(*SHAPE, dtype=np.float16)
PALETTE, BLOCKS = Palettized(SHAPE, groups=12), Quantized(SHAPE, (96, 2), dtype=np.float16)
FORMS = {
    "fp16": (lambda b: b.cast(b.constant(HALF), F32), HALF.astype(F32)),
    "palette": (PALETTE, PALETTE.dense),
    "blocks": (BLOCKS, BLOCKS.dense),
}


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(oversized, "MOST_FOLDED_ELEMENTS", 80 * 64)
    monkeypatch.setattr(embeddings, "LEAST_ELEMENTS", 1)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("outputs_first", [True, False])
def test_a_scaled_and_biased_product_is_split(form, outputs_first):
    weight, dense = FORMS[form]
    dense = dense.T if outputs_first else dense
    x, bias, factors = normal(3, len(dense)), normal(dense.shape[1]), normal(1, dense.shape[1])

    def graph(b, x):
        return b.Mul(b.Gemm(x, weight(b), bias, transB=outputs_first or None), factors)

    model = build(graph, x)
    assert model.ops["Gemm"] == 3
    np.testing.assert_allclose(model(x), (x @ dense + bias) * factors, atol=1e-4)


@pytest.mark.parametrize("form", FORMS)
def test_a_tied_embedding_is_not_expanded_whole(form):
    (weight, dense), tokens = FORMS[form], np.array([3, 95])

    def graph(b, tokens):
        table = weight(b)
        return b.Gemm(b.Gather(table, tokens), table, transB=1)

    model = build(graph, tokens)
    np.testing.assert_allclose(model(tokens), dense[tokens] @ dense.T, atol=1e-4)
    assert model.compiled.memory.weight_bytes < 1.6 * dense.nbytes


@pytest.mark.parametrize(
    ("weight", "options"),
    [
        (lambda b: b.constant(HALF.astype(F32)), {}),
        (lambda b: b.cast(b.constant(HALF[:80]), F32), {}),
        (lambda b: b.reshape(Palettized((*SHAPE, 1))(b), SHAPE), {}),
        (lambda b: b.Neg(b.cast(b.constant(HALF), F32)), {}),
        (PALETTE, {"expand_weights": True}),
    ],
    ids=["stored", "small", "rank 3", "computed", "expanded"],
)
def test_other_weights_stay_whole(weight, options):
    model = build(lambda b, x: b.Gemm(x, weight(b), transB=1), normal(3, 64), **options)
    assert model.ops["Gemm"] == 1


def test_a_product_of_two_inputs_stays_whole():
    assert build(lambda b, x, w: b.Gemm(x, w), normal(3, 96), normal(*SHAPE)).ops["Gemm"] == 1
