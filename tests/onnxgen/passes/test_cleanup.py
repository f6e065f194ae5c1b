import random

import numpy as np
import pytest

from onnxgen.building.builder import Builder
from onnxgen.compiler import compile_graph
from onnxgen.ir.dtypes import F16, F32, I32
from onnxgen.options import CompileOptions
from onnxgen.passes import cleanup
from onnxgen.rewriting.driver import Rewriter
from onnxgen.rewriting.rules import rule
from tests.support.graphs import build, normal
from tests.support.near_misses import fires, fires_and_agrees, near_misses

TO_FIRST, TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def pointwise(x, weight):
    return np.einsum("nchw,oc->nohw", x, weight[:, :, 0, 0])


def test_no_transpose_stays_between_channels_last_convolutions():
    x, weight, bias = normal(1, 5, 6, 4), normal(4, 4, 3, 3) / 6, normal(4)

    def graph(b, x):
        def layer(y):
            y = b.transpose(b.Conv(b.transpose(y, TO_FIRST), weight, pads=[1] * 4), TO_LAST)
            return b.Add(y, bias)

        first = layer(x)
        first = b.Mul(first, b.Sigmoid(first))
        joined = b.concat([b.Add(first, layer(first)), first], 3)
        return layer(b.Pad(b.slice(joined, 3, 2, 6), [0, 1, 0, 0, 0, 0, 2, 0]))

    model = build(graph, x)
    assert (model.ops["Transpose"], model.ops["Add"]) == (2, 1)
    np.testing.assert_allclose(model(x), build(graph, x, optimize=False)(x), atol=1e-5)


def test_a_transpose_is_not_doubled_when_one_user_cannot_let_it_pass():
    x, scores = normal(5, 8), normal(8, 5)

    def graph(b, x, scores):
        x, weights = b.swap_last_axes(x), b.Softmax(scores, axis=1)
        return [b.Mul(weights, x), b.Mul(weights, b.Mul(x, x))]

    model = build(graph, x, scores)
    assert model.ops["Transpose"] == 1
    weights = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
    np.testing.assert_allclose(model(x, scores), [weights * x.T, weights * x.T**2], atol=1e-6)


def test_norms_and_scales_fold_into_convolutions():
    x, weight = normal(2, 3, 4, 4), normal(3, 3, 1, 1)
    gamma, beta, mean, variance = (np.abs(normal(3, seed=seed)) for seed in range(4))

    def graph(b, x):
        y = b.Conv(b.BatchNormalization(x, gamma, beta, mean, variance), weight)
        return b.Mul(b.BatchNormalization(y, gamma, beta, mean, variance), gamma[:, None, None])

    def norm(y):
        scaled = (y.transpose(TO_LAST) - mean) / np.sqrt(variance + 1e-5) * gamma + beta
        return scaled.transpose(TO_FIRST)

    model = build(graph, x)
    assert model.ops == {"Conv": 1}
    want = norm(pointwise(norm(x), weight)) * gamma[:, None, None]
    np.testing.assert_allclose(model(x), want, atol=1e-4)


def test_an_offset_does_not_move_into_a_padded_convolution():
    x, ones = np.zeros((1, 1, 3), np.float32), np.ones(1, np.float32)

    def graph(b, x):
        shifted = b.BatchNormalization(x, ones, ones, 0 * ones, ones)
        return b.Conv(shifted, np.ones((1, 1, 3), np.float32), pads=[1, 1])

    assert build(graph, x)(x).ravel().tolist() == [2, 3, 2]


def test_linear_layers_run_at_rank_two_with_bias_and_scale_inside():
    x, weight, vector = normal(2, 5, 8), normal(8, 8), normal(8)

    def graph(b, x):
        hidden = b.Relu(b.Add(b.MatMul(x, b.swap_last_axes(b.constant(weight))), vector))
        stack = np.broadcast_to(weight, (2, 8, 8))
        return b.Add(x, b.Mul(b.Add(b.MatMul(hidden, stack), vector), vector))

    model = build(graph, x, flexible=[5])
    assert model.ops == {"Gemm": 2, "Relu": 1, "Add": 1, "Reshape": 2}
    want = x + (np.maximum(x @ weight.T + vector, 0) @ weight + vector) * vector
    np.testing.assert_allclose(model(x), want, atol=1e-4)


def test_a_packed_projection_is_split_in_its_weights():
    x, weight = normal(2, 5, 8), normal(8, 24)

    def graph(b, x):
        packed = b.transpose(b.reshape(b.MatMul(x, weight), [2, 5, 3, 8]), [2, 0, 1, 3])
        return [b.Gather(packed, index, axis=0) for index in range(3)]

    model = build(graph, x)
    assert set(model.ops) == {"Gemm", "Reshape"}
    np.testing.assert_allclose(np.concatenate(model(x), -1), x @ weight, atol=1e-5)


def test_half_weights_stay_half_in_the_file():
    x, weight = normal(1, 200, dtype=np.float16), normal(300, 200, dtype=np.float16)
    model = build(lambda b, x: b.Mul(b.MatMul(x, b.swap_last_axes(b.constant(weight))), 0.3), x)
    assert model.file_bytes < 1.05 * weight.nbytes
    np.testing.assert_allclose(model(x), x.astype(F32) @ weight.T.astype(F32) * 0.3, atol=1e-2)


def test_a_tied_weight_is_stored_once():
    table, ids = normal(300, 100), np.array([3, 7])

    def graph(b, ids):
        shared = b.constant(table)
        return b.Mul(b.MatMul(b.Gather(shared, ids), b.swap_last_axes(shared)), 0.3)

    model = build(graph, ids)
    assert model.file_bytes < 1.05 * table.nbytes
    np.testing.assert_allclose(model(ids), table[ids] @ table.T * 0.3, atol=1e-4)


def test_casts_that_lose_something_are_kept():
    x = np.array([1.5, 1.0001, -2.7], np.float32)
    model = build(
        lambda b, x: [b.cast(b.cast(x, t), F32) for t in (I32, F16)], x, precision="source"
    )
    assert [y.tolist() for y in model(x)] == [[1, 1, -2], [1.5, 1, float(np.float16(-2.7))]]


def test_a_replacement_of_another_type_or_unproven_size_is_refused():
    def attempt(function):
        b = Builder()
        x, other = b.input("x", F32, [None]), b.input("other", F32, [None])
        b.main.set_outputs([b.Relu(x)])
        rewriter = Rewriter(b)
        rewriter.run([rule("Relu", fusion="test")(lambda b, node: function(b, x, other))])
        return [decision.reason for decision in rewriter.decisions]

    assert attempt(lambda b, x, other: other) == ["its dynamic dimensions cannot be proven equal"]
    with pytest.raises(AssertionError, match="would replace"):
        attempt(lambda b, x, other: b.cast(x, I32))


def test_the_rewrite_limit_stops_the_optimiser():
    def nodes(limit):
        b = Builder()
        y = b.Relu(b.Add(b.Mul(b.input("x", F32, [2]), 1.0), 0.0))
        return len(compile_graph(b, {"y": y}, CompileOptions(rewrite_limit=limit)).model.graph.node)

    assert [nodes(limit) for limit in (0, 1, 2, None)] == [3, 2, 1, 1]


def random_step(rng, b, pool):
    """One layout or arithmetic step on (value, array) pairs, done in the graph and in NumPy."""
    x, array = rng.choice(pool[-3:])
    axis = rng.randrange(x.rank)
    kind = rng.choice(
        ["transpose"] * 3
        + ["reshape"] * 3
        + ["constant", "pair", "slice", "concat", "sum", "pad", "relu"]
    )
    if kind == "transpose":
        perm = rng.sample(range(x.rank), x.rank)
        return b.transpose(x, perm), array.transpose(perm)
    if kind == "reshape":
        dims, shape = list(x.dims), list(array.shape)
        if axis and rng.random() < 0.5:
            for sizes in dims, shape:
                sizes[axis - 1 : axis + 1] = [sizes[axis - 1] * sizes[axis]]
        elif x.rank < 6:
            part = rng.choice([n for n in (1, 2, 3) if dims[axis] % n == 0])
            for sizes in dims, shape:
                sizes[axis : axis + 1] = [sizes[axis] // part, part]
        return b.reshape(x, dims), array.reshape(shape)
    if kind == "constant":
        other = normal(
            *(n if isinstance(n, int) and rng.random() < 0.5 else 1 for n in x.dims[axis:])
        )
        return b.Sub(other, x), other - array
    alike = [entry for entry in pool if entry[0].dims == x.dims]
    y, second = rng.choice(alike)
    if kind == "pair":
        return b.Add(x, y), array + second
    if kind == "concat" and array.size < 2000:
        return b.concat([x, y], axis), np.concatenate([array, second], axis)
    if kind == "slice" and isinstance(size := x.dims[axis], int):
        start = rng.randrange(size)
        stop = rng.randint(start + 1, size)
        return b.slice(x, axis, start, stop), array.take(range(start, stop), axis)
    if kind == "sum" and x.rank > 1:
        keep = rng.random() < 0.5
        return b.reduce("ReduceSum", x, [axis], keep), array.sum(axis, keepdims=keep)
    if kind == "pad":
        pads = [(int(i == axis), 0) for i in range(x.rank)]
        return b.Pad(x, np.transpose(pads).ravel()), np.pad(array, pads)
    return b.Relu(x), np.maximum(array, 0)


@pytest.mark.parametrize("seed", range(120))
def test_random_layout_programs_agree_with_numpy(seed):
    rng, x, wanted = random.Random(seed), normal(4, 5, 6), []

    def graph(b, value):
        pool = [(value, x)]
        for _ in range(14):
            pool.append(random_step(rng, b, pool))
        wanted.extend(array for _, array in pool[-2:])
        return [value for value, _ in pool[-2:]]

    model = build(graph, x, flexible=[5] * (seed % 2))
    for got, want in zip(model(x), wanted, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-3, strict=True)


@near_misses(
    {"inner": 3.0}, {"inner": 2.0**-9}, {"inner": 2.0**9}, {"outer": 3.0}, {"outer": 256.0}
)
def test_scales_merge_only_where_no_bit_changes(change):
    def graph(b, inner=4.0, outer=2.0):
        return b.Div(b.Mul(b.example(5), inner), outer)

    assert fires_and_agrees(cleanup.merge_scales, graph, **change) == (not change)


@near_misses({"is_input": False}, {"op": "Relu"}, {"index": 9})
def test_a_gather_of_one_index_from_a_view_becomes_a_slice(change):
    def graph(b, is_input=True, op="Transpose", index=-2):
        x = b.op(op, b.parameter(9, 9, is_input=is_input), perm=[1, 0] if op != "Relu" else None)
        return b.Gather(x, index, axis=0)

    # An index that is out of range must stay an error, and not wrap around.
    check = fires if "index" in change else fires_and_agrees
    assert check(cleanup.pick_by_slicing, graph, **change) == (not change)
