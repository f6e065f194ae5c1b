import numpy as np
import pytest
from numpy.testing import assert_allclose

from irsource.errors import SourceError
from onnxgen.ir.dtypes import I64
from onnxgen.recipes import control_flow
from tests.support.dynamic_shapes import dynamic, softmax
from tests.support.graphs import build, normal

W, TABLE = normal(6, 6), normal(4, 6, seed=1)


def heads(b, x):
    """Attention as TVM prints it, with the batch folded into other axes."""
    rows = x.shape[0]
    flat = b.MatMul(b.reshape(x, [rows * 4, 6]), W)
    q = b.reshape(b.transpose(b.reshape(flat, [rows, 4, 2, 3]), [0, 2, 1, 3]), [rows * 2, 4, 3])
    y = b.MatMul(b.Softmax(b.MatMul(q, b.swap_last_axes(q)), axis=-1), q)
    return b.reshape(b.transpose(b.reshape(y, [rows, 2, 4, 3]), [0, 2, 1, 3]), [rows, 4, 6])


@pytest.mark.parametrize("rows", [1, 2])
def test_the_batch_passes_through_heads_and_attention_is_still_fused(rows):
    model, x = dynamic(heads, {"x": normal(rows, 4, 6)}, batch={"x": 0}), normal(3, 4, 6)
    q = (x @ W).reshape(3, 4, 2, 3).swapaxes(1, 2)
    wanted = (softmax(q @ q.swapaxes(2, 3)) @ q).swapaxes(1, 2).reshape(3, 4, 6)
    assert_allclose(model(x), wanted, atol=1e-4)
    assert model.ops["Attention"] == 1
    assert model.ops["Transpose"] == build(heads, normal(rows, 4, 6)).ops["Transpose"]
    assert model.session.get_outputs()[0].shape == ["batch", 4, 6]


def picked(b, x):
    return b.Gather(b.squeeze(x, [0]), b.ArgMax(b.Gather(x, 0, axis=2), axis=1, keepdims=0))


ALONE = {
    "softmax over the batch": (lambda b, x: b.Softmax(x, axis=0), lambda x: np.ones_like(x)),
    "no axis of 1 left": (lambda b, x: b.Add(b.squeeze(x, [0]), TABLE), lambda x: x + TABLE),
    "a vector": (
        lambda b, x: b.Softmax(b.reshape(x, [24]), axis=0),
        lambda x: softmax(x.reshape(-1, 24)),
    ),
    "a token in front": (
        lambda b, x: b.Concat(b.constant(TABLE[None, :1]), x, axis=1),
        lambda x: np.concatenate([np.broadcast_to(TABLE[:1], (len(x), 1, 6)), x], 1),
    ),
    "joined on it": (lambda b, x: b.Concat(x, b.Neg(x), axis=0), lambda x: np.stack([x, -x], 1)),
    "its own indices": (picked, lambda x: np.stack([r[[r[:, 0].argmax()]] for r in x])[:, 0]),
    "its shape": (lambda b, x: b.Add(x, b.cast(b.Gather(b.Shape(x), 0), x.dtype)), lambda x: x + 1),
    "folded to a constant": (lambda b, x: b.constant(TABLE[:1]), lambda x: TABLE[[0] * len(x)]),
}  # fmt: skip


@pytest.mark.parametrize("name", ALONE)
def test_each_row_of_a_batch_of_one_is_computed_alone(name):
    function, wanted = ALONE[name]
    model, x = dynamic(function, {"x": normal(1, 4, 6)}, batch={"x": 0}), normal(3, 4, 6)
    assert_allclose(model(x), wanted(x), atol=1e-6, strict=True)
    assert not model.ops["Loop"] and not model.warnings


def test_a_reduction_over_all_axes_warns():
    def function(b, x):
        return b.Sub(x, b.ReduceMax(x, keepdims=0))

    model, x = dynamic(function, {"x": normal(1, 5)}, batch={"x": 0}), normal(3, 5)
    assert_allclose(model(x), x - x.max(1, keepdims=True))
    assert model.warnings == ["reduces over all axes, so each row is reduced alone"]


def test_an_inner_batch_stays_on_its_axis():
    def function(b, x, h):
        weights = b.constant(normal(1, 2, 3)), b.constant(normal(1, 2, 2))
        return b.multi("RNN", x, *weights, None, None, h, outputs=2, hidden_size=2)[1]

    examples = {"x": normal(4, 1, 3), "h": normal(1, 1, 2)}
    x, h = normal(4, 5, 3), normal(1, 5, 2)
    got = dynamic(function, examples, batch={"x": 1, "h": 1})(x, h)
    for step in x:
        h = np.tanh(step @ normal(1, 2, 3)[0].T + h @ normal(1, 2, 2)[0].T)
    assert_allclose(got, h, atol=1e-5, strict=True)


def test_each_row_draws_its_own_noise():
    model = dynamic(
        lambda b, x: b.Add(x, b.RandomNormal(shape=[1, 4])), {"x": normal(1, 4)}, batch={"x": 0}
    )
    assert len(np.unique(model(np.zeros((3, 4), np.float32)))) == 12


def positives(b, x):
    return b.Compress(b.reshape(x, [5]), b.reshape(b.Greater(x, 0), [5]))


def test_only_the_part_with_ragged_values_runs_in_a_loop():
    def function(b, x):
        return b.Exp(b.reduce("ReduceSum", positives(b, b.Tanh(x)), [0]))

    model, x = dynamic(function, {"x": normal(1, 5)}, batch={"x": 0}), normal(3, 5)
    assert_allclose(model(x), np.exp(np.tanh(x).clip(0).sum(1)), rtol=1e-5)
    top_level = [node.op_type for node in model.compiled.model.graph.node]
    assert {"Tanh", "Loop"} <= set(top_level) and "Compress" not in top_level
    assert "runs row by row" in model.warnings[0]


def test_ragged_outputs_are_refused():
    with pytest.raises(SourceError, match="rows cannot be stacked"):
        dynamic(positives, {"x": normal(1, 5)}, batch={"x": 0})


def test_a_branch_that_each_row_chooses_runs_in_a_loop():
    def function(b, x):
        is_high = b.Greater(b.slice(x, 1, 0, 1), 0)
        return control_flow.branch(b, is_high, lambda: [b.Neg(x)], lambda: [b.Abs(x)])

    x = np.float32([[1, -2], [-3, -4]])
    model = dynamic(function, {"x": x[:1]}, batch={"x": 0})
    assert model(x).tolist() == [[-1, 2], [3, 4]]
    assert model(x[[0, 0]]).tolist() == [[-1, 2]] * 2


@pytest.mark.parametrize("rows", [1, 2])
def test_a_loop_carries_the_batch(rows):
    def function(b, x):
        start = [b.constant(0, I64), b.constant(np.zeros((rows, 3), np.float32))]
        step = lambda v: [b.Add(v[0], 1), b.Add(b.Mul(v[1], 2), x)]  # noqa: E731
        return control_flow.loop(b, start, lambda v: b.Less(v[0], 3), step)[1]

    model, x = dynamic(function, {"x": normal(rows, 3)}, batch={"x": 0}), normal(5, 3)
    assert_allclose(model(x), 7 * x, rtol=1e-5)
    assert model.ops["Loop"] == 1


MIXING = {
    "works across": lambda b, x: b.Softmax(x, axis=0),
    "constant that varies": lambda b, x: b.Add(x, TABLE[:2]),
    "pairs each row": lambda b, x: b.MatMul(x, b.swap_last_axes(x)),
    "splits that axis": lambda b, x: b.reshape(x, [3, 4]),
    "across that axis": lambda b, x: b.slice(x, 0, None, None, -1),
}


@pytest.mark.parametrize("reason", MIXING)
def test_rows_that_the_source_mixes_are_refused(reason):
    with pytest.raises(SourceError, match=reason):
        dynamic(MIXING[reason], {"x": normal(2, 6)}, batch={"x": 0})


def test_a_constant_that_is_the_same_in_each_row_grows():
    model = dynamic(lambda b, x: b.Add(x, TABLE[[0, 0]]), {"x": normal(2, 6)}, 5, batch={"x": 0})
    assert_allclose(model(normal(5, 6)), normal(5, 6) + TABLE[0])
    assert model.session.get_inputs()[0].shape == [5, 6]


def test_a_shape_from_another_input_is_refused():
    examples = {"x": normal(2, 6), "shape": np.int64([2, 6])}
    with pytest.raises(SourceError, match="known only at run time"):
        dynamic(lambda b, x, shape: b.Add(x, b.full(shape, 1, x.dtype)), examples, batch={"x": 0})


def test_an_input_that_keeps_its_rows_is_named():
    with pytest.raises(SourceError, match="give that axis of `y` the same name"):
        dynamic(lambda b, x, y: b.Add(x, y), {"x": normal(2, 6), "y": normal(2, 6)}, batch={"x": 0})
