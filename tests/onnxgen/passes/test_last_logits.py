"""--last-logits cuts the positions before the output layer, in each layout."""

import numpy as np
import pytest

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32, I32
from onnxgen.passes.last_logits import keep_last_logits, position_axes
from tests.support.graphs import Model, normal

VOCABULARY, WIDTH, LENGTH = 12, 4, 5
TABLE, HEAD, BIAS = normal(VOCABULARY, WIDTH), normal(VOCABULARY, WIDTH, seed=1), normal(VOCABULARY)


def linear(b, x):
    return b.Add(b.MatMul(x, HEAD.T.copy()), BIAS)


def on_rows(b, x):
    y = b.Gemm(b.reshape(x, [-1, WIDTH]), HEAD, BIAS, transB=1)
    return b.reshape(y, [*x.dims[:2], VOCABULARY])


def convolutions(b, x):
    x = b.unsqueeze(b.swap_last_axes(x), [2])
    parts = [b.Conv(x, HEAD[i : i + 6, :, None, None], BIAS[i : i + 6]) for i in (0, 6)]
    return b.swap_last_axes(b.squeeze(b.concat(parts, 1), [2]))


def weight_first(b, x):
    return b.Add(b.swap_last_axes(b.MatMul(HEAD, b.swap_last_axes(x))), BIAS)


def embedded(batch=1, dynamic=False):
    b = Builder()
    tokens = b.input("tokens", I32, [batch, b.symbols.new(1) if dynamic else LENGTH])
    return b, b.Gather(TABLE, tokens)


@pytest.mark.parametrize("head", [linear, on_rows, convolutions, weight_first])
@pytest.mark.parametrize(("batch", "dynamic"), [(1, False), (1, True), (2, True)])
def test_the_output_layer_sees_one_position(head, batch, dynamic):
    b, x = embedded(batch, dynamic)
    outputs = keep_last_logits(b, {"hidden": x, "scores": b.LogSoftmax(b.Tanh(head(b, x)))})
    model = Model(b, outputs, optimize=False)
    layers = [node for node in b.main.walk() if node.op in ("Conv", "Gemm", "MatMul")]
    assert sum(node.output.size for node in layers) == batch * VOCABULARY
    tokens = np.arange(batch * LENGTH, dtype=I32).reshape(batch, LENGTH)
    hidden, scores = model(tokens)
    capped = np.tanh(TABLE[tokens[:, -1:]] @ HEAD.T + BIAS)
    expected = capped - np.logaddexp.reduce(capped, -1, keepdims=True)
    np.testing.assert_allclose(scores, expected, atol=1e-5, strict=True)
    np.testing.assert_array_equal(hidden, TABLE[tokens])


def test_logits_without_a_batch_axis_are_cut_only_for_one_sequence():
    b, x = embedded()
    assert position_axes(b.main, {"y": linear(b, b.squeeze(x, [0]))}) == {"y": 0}
    b, x = embedded(batch=3)
    assert not position_axes(b.main, {"y": linear(b, b.reduce("ReduceMean", x, [1], False))})


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(("order", "axis"), [([0, 1, 2], 1), ([1, 0, 2], 0)])
def test_attention_shows_which_axis_has_the_positions(batch, order, axis):
    b, x = embedded(batch)
    attended = b.MatMul(b.Softmax(b.MatMul(x, b.swap_last_axes(x))), x)
    assert position_axes(b.main, {"y": linear(b, b.transpose(attended, order))}) == {"y": axis}


def test_parts_of_the_vocabulary_are_found_by_name():
    b, x = embedded()
    outputs = {name: b.MatMul(x, normal(WIDTH, 6)) for name in ("logits1", "logits2", "keys")}
    assert position_axes(b.main, outputs) == {"logits1": 1, "logits2": 1}


def test_a_step_of_one_token_is_left_alone():
    b, x = embedded()
    assert not position_axes(b.main, {"logits": linear(b, b.slice(x, 1, 0, 1))})


@pytest.mark.parametrize(
    "make",
    [
        lambda b, x: x,
        lambda b, x: b.MatMul(x, b.input("weight", F32, [WIDTH, VOCABULARY])),
        lambda b, x: b.Softmax(linear(b, x), axis=1),
        lambda b, x: b.CumSum(linear(b, x), 1),
        lambda b, x: b.reshape(linear(b, x), [1, VOCABULARY, LENGTH]),
        lambda b, x: b.Conv(b.swap_last_axes(x), normal(VOCABULARY, WIDTH, 3)),
        lambda b, x: b.Gemm(b.squeeze(x, [0]), HEAD, normal(LENGTH, VOCABULARY), transB=1),
        lambda b, x: linear(b, b.expand(x, [1, 3, LENGTH, WIDTH])),
    ],
    ids=["no layer", "no weight", "softmax", "sum", "mixed", "window", "row bias", "two axes"],
)
def test_what_is_no_output_layer_is_refused(make):
    b, x = embedded()
    with pytest.raises(SourceError, match="finds no output layer"):
        position_axes(b.main, {"logits": make(b, x)})


def test_several_outputs_that_could_be_logits_are_refused():
    b, x = embedded()
    with pytest.raises(SourceError, match="cannot tell which output"):
        position_axes(b.main, {name: b.MatMul(x, normal(WIDTH, 6)) for name in "ab"})
