import numpy as np
import pytest

from onnxgen.ir.dtypes import F16, F32, I32
from onnxgen.passes import linear
from tests.support.graphs import build, normal
from tests.support.near_misses import fires, fires_and_agrees, near_misses

X, WEIGHT = normal(2, 5, 6), normal(6, 4)


@pytest.mark.parametrize("is_shown", [False, True])
def test_a_batch_norm_folds_into_a_gemm(is_shown):
    gamma, beta, mean = (normal(4, seed=seed) for seed in range(3))
    variance = np.abs(normal(4, seed=3))

    def graph(b, x):
        y = b.reshape(b.MatMul(x, WEIGHT), [10, 4])
        return [b.BatchNormalization(y, gamma, beta, mean, variance), y if is_shown else x]

    model = build(graph, X)
    expected = ((X @ WEIGHT).reshape(10, 4) - mean) / np.sqrt(variance + 1e-5) * gamma + beta
    np.testing.assert_allclose(model(X)[0], expected, rtol=1e-4, atol=1e-5)
    assert model.ops["BatchNormalization"] == is_shown


@pytest.mark.parametrize("is_shown", [False, True])
def test_only_the_rows_that_are_used_are_multiplied(is_shown):
    def graph(b, x):
        y = b.MatMul(x, WEIGHT)
        return [b.slice(y, 0, 1, 2), y if is_shown else x]

    model = build(graph, X)
    np.testing.assert_allclose(model(X)[0], X[1:] @ WEIGHT, atol=1e-5)
    order = [node.op_type for node in model.compiled.model.graph.node]
    assert order.count("Gemm") == 1
    assert (order.index("Gemm") < order.index("Slice")) == is_shown


@near_misses({"entries": [1, 2]}, {"entries": [1]}, {"batch": 1}, {"columns": 0})
def test_a_stack_of_equal_matrices_becomes_one(change):
    def graph(b, entries=(1, 1), batch=2, columns=4):
        stack = np.stack([entry * WEIGHT[:, :columns] for entry in entries])
        return b.MatMul(b.example(batch, 5, 6), stack)

    assert fires_and_agrees(linear.broadcast_batch_implicitly, graph, **change) == (not change)


@near_misses(
    {"dtype": I32},
    {"x": (6,)},
    {"x": (0, 5, 6)},
    {"weight": (6,)},
    {"weight": (2, 6, 4)},
    {"dynamic": [1]},
    {"is_input": False},
)
def test_a_float_product_with_one_matrix_becomes_a_gemm(change):
    def graph(b, x=(2, 7, 6), weight=(6, 4), dtype=F32, dynamic=(), is_input=True):
        rows = b.parameter(*x, dtype=dtype, is_input=is_input)
        return b.MatMul(rows, b.example(*weight, dtype=dtype, dynamic=dynamic))

    assert fires_and_agrees(linear.multiply_at_rank_two, graph, **change) == (not change)


@near_misses({"channels": 1}, {"dynamic": [0]}, {"size": 1})
def test_a_pointwise_convolution_of_transposed_tokens_becomes_a_gemm(change):
    def graph(b, channels=4, dynamic=(), size=5):
        x = b.swap_last_axes(b.example(2, size, channels))
        return b.Conv(x, b.example(3, channels, 1, dynamic=dynamic))

    rule = linear.pointwise_convolution_on_tokens
    assert fires_and_agrees(rule, graph, **change) == (not change)


@near_misses({"alpha": 2.0}, {"transA": 1}, {"shape": (4, 1)}, {"shape": (1, 1, 4)})
def test_a_row_vector_is_absorbed_by_a_plain_gemm(change):
    def graph(b, shape=(4,), **attrs):
        return b.Add(b.Gemm(b.example(4, 4), b.parameter(4, 4), **attrs), b.parameter(*shape))

    assert fires_and_agrees(linear.absorb_into_gemm, graph, **change) == (not change)


@near_misses({"dtype": F16}, {"is_input": True}, {"training_mode": 1})
def test_only_a_batch_norm_that_can_fold_into_a_gemm_is_split(change):
    def graph(b, dtype=F32, is_input=False, training_mode=None):
        y = b.Gemm(b.example(5, 6, dtype=dtype), b.parameter(6, 4, dtype=dtype, is_input=is_input))
        statistics = np.linspace(0.5, 2, 16, dtype=dtype).reshape(4, 4)
        attrs = {"outputs": 3 if training_mode else 1, "training_mode": training_mode}
        return b.multi("BatchNormalization", y, *statistics, **attrs)[0]

    check = fires if "training_mode" in change else fires_and_agrees
    assert check(linear.split_norm_after_gemm, graph, **change) == (not change)


@near_misses({"axis": 0}, {"is_input": True}, {"rows": 1}, {"second_start": 1})
def test_disjoint_columns_of_a_gemm_get_their_own_weights(change):
    def graph(b, axis=1, is_input=False, rows=4, second_start=2):
        y = b.Gemm(b.example(rows, 6), b.parameter(6, 4, is_input=is_input), b.parameter(4))
        b.share(b.slice(y, axis, second_start, 4))
        return b.slice(y, axis, 0, 2)

    assert fires_and_agrees(linear.split_packed_projection, graph, **change) == (not change)


@near_misses({"axis": 1})
def test_only_a_slice_of_rows_moves_above_a_gemm(change):
    def graph(b, axis=0):
        return b.slice(b.Gemm(b.example(4, 6), WEIGHT), axis, 1, 3)

    assert fires_and_agrees(linear.slice_rows_before_gemm, graph, **change) == (not change)
