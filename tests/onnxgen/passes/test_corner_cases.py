"""Graphs on which a rewrite once went wrong."""

import math

import numpy as np
import pytest

from irsource.weights import Weight
from onnxgen.ir.dtypes import F16, F32
from onnxgen.recipes import control_flow
from tests.support.graphs import build, normal

LOWEST = np.finfo(F32).min
Q, K, V = (normal(1, 2, 3, 4, seed=seed) for seed in range(3))


def rms_norm(b, x):
    return b.Div(x, b.Sqrt(b.Add(b.reduce("ReduceMean", b.Mul(x, x), [-1]), 0.01)))


def layer_norm(b, x):
    return rms_norm(b, b.Sub(x, b.reduce("ReduceMean", x, [-1])))


def gelu(b, x):
    return b.Mul(b.Mul(x, 0.5), b.Add(b.Erf(b.Mul(x, 0.5**0.5)), 1))


def attention(b, q, k, v, mask):
    scores = mask(b.MatMul(q, b.swap_last_axes(k)))
    return b.MatMul(b.cast(b.Softmax(scores, axis=-1), v.dtype), v)


def by_rms(x, epsilon=0.01):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon)


def standardised(x, epsilon=0.01):
    return by_rms(x - x.mean(-1, keepdims=True), epsilon)


def attended(q, k, v, mask):
    scores = mask(q.astype(F32) @ k.astype(F32).swapaxes(-1, -2))
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def repeat(b, count, initial, body):
    def step(values):
        return [b.Add(values[0], 1), *body(*values[1:])]

    counter = b.constant(0)
    return control_flow.loop(b, [counter, *initial], lambda v: b.Less(v[0], count), step)[-1]


def fused_type(model, op):
    graph = model.compiled.model.graph
    (node,) = (node for node in graph.node if node.op_type == op)
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.value_info, *graph.output)}
    return {1: F32, 10: F16}[types[node.output[0]]]


@pytest.mark.parametrize("result_type", [F16, F32])
@pytest.mark.parametrize(
    ("graph", "op", "meant"),
    [
        (rms_norm, "RMSNormalization", by_rms),
        (layer_norm, "LayerNormalization", standardised),
        (gelu, "Gelu", lambda x: x * (1 + np.vectorize(math.erf)(x * 0.5**0.5)) / 2),
    ],
)
def test_a_fusion_is_as_precise_as_the_result_it_replaces(graph, op, meant, result_type):
    x = normal(3, 8, dtype=F16)
    model = build(lambda b, x: b.cast(graph(b, b.cast(x, F32)), result_type), x, target="cuda")
    assert fused_type(model, op) == result_type
    np.testing.assert_allclose(model(x), meant(x.astype(F32)), atol=8 * np.finfo(result_type).eps)


@pytest.mark.parametrize("graph", [rms_norm, layer_norm])
def test_norm_of_nothing(graph):
    assert build(graph, normal(3, 0))(normal(3, 0)).shape == (3, 0)


def test_rotary_embedding_of_no_heads():
    def graph(b, x):
        turned = b.concat([b.Neg(b.slice(x, 3, 2, 4)), b.slice(x, 3, 0, 2)], 3)
        table = np.tile(normal(3, 1, 2), 2)
        return b.Add(b.Mul(x, np.cos(table)), b.Mul(turned, np.sin(table)))

    x = normal(2, 3, 0, 4)
    assert build(graph, x)(x).shape == x.shape


def test_norm_of_a_scalar():
    model = build(lambda b, x: b.Div(x, b.Sqrt(b.Add(b.ReduceMean(b.Mul(x, x)), 7))), F32.type(3))
    assert model(F32.type(3)) == 0.75


def test_a_vector_times_copies_of_a_matrix_keeps_the_copies():
    x, matrix = normal(4), normal(4, 3)
    model = build(lambda b, x: b.MatMul(x, b.expand(b.constant(matrix), [2, 4, 3])), x)
    np.testing.assert_allclose(model(x), [x @ matrix] * 2, atol=1e-6)


@pytest.mark.parametrize("step", ["Add", "Max"])
def test_a_long_chain_of_constants_is_not_computed_again_for_each_link(step):
    x, links, loads = normal(5000), 400, []
    stored = Weight(F32, x.shape, lambda: loads.append(None) or x)

    def graph(b, x):
        c = b.weight(stored)
        for _ in range(links):
            c = b.Add(c, np.ones(5000, F32)) if step == "Add" else b.Max(c, c)
        return b.Sub(c, x)

    np.testing.assert_allclose(build(graph, x)(x), links if step == "Add" else 0, atol=1e-3)
    assert len(loads) < links


def test_a_size_is_not_read_from_the_node_that_needs_it():
    def graph(b, x, ends):
        return b.refine(b.Slice(b.swap_last_axes(x), [0, 0, 0], ends), [None, None, 1])

    x, ends = normal(3, 5, 4), np.array([2, 3, 1])
    np.testing.assert_array_equal(build(graph, x, ends)(x, ends), x.swapaxes(1, 2)[:2, :3, :1])


@pytest.mark.parametrize("target", ["portable", "cpu"])
def test_attention_on_sizes_from_a_slice_that_has_moved(target):
    def graph(b, x, ends):
        cut = b.Slice(b.transpose(x, [1, 0, 2, 3]), [0] * 4, ends)
        y = b.Relu(b.refine(cut, [None, 2, None, 4]))
        return attention(b, y, y, y, lambda scores: b.Add(scores, normal(2, 1, 1)))

    x, ends = normal(3, 5, 4, 4), np.array([2, 2, 3, 4])
    y = np.maximum(x.swapaxes(0, 1)[:2, :2, :3], 0)
    got = build(graph, x, ends, target=target)(x, ends)
    np.testing.assert_allclose(got, attended(y, y, y, lambda scores: scores), atol=1e-5)


def test_attention_on_sizes_from_a_tensor_that_is_gone():
    def graph(b, x, shape):
        length = b.refine(b.ConstantOfShape(shape), [None]).dims[0]
        y = b.reshape(x, [1, 2, length, 4])
        return attention(b, y, y, y, lambda scores: b.Add(scores, normal(2, 1, 1)))

    x, shape = Q.reshape(6, 4), np.array([3])
    model = build(graph, x, shape, flexible=[6, 4], target="cpu")
    got = model(x, shape)
    np.testing.assert_allclose(got, attended(Q, Q, Q, lambda scores: scores), atol=1e-5)


@pytest.mark.parametrize("target", ["portable", "cpu"])
@pytest.mark.parametrize("padding_first", [False, True])
def test_a_padded_query_does_not_see_past_an_infinite_causal_mask(padding_first, target):
    causal, padding = np.tri(3, dtype=bool), np.array([LOWEST, 0, 0], F32)

    def graph(b, q, k, v, padding):
        def mask(scores):
            if padding_first:
                return b.Where(causal, b.Add(scores, padding), -np.inf)
            return b.Add(b.Where(causal, scores, -np.inf), padding)

        return attention(b, q, k, v, mask)

    model = build(graph, Q, K, V, padding, target=target)
    assert model.compiled.fusions == {"attention": 1}
    meant = attended(Q, K, V, lambda scores: np.where(causal, scores + padding, -np.inf))
    np.testing.assert_allclose(model(Q, K, V, padding), meant, atol=1e-5)


def test_an_fp32_mask_over_every_key_weighs_fp16_scores_alike():
    def graph(b, q, k, v, mask):
        return attention(b, q, k, v, lambda scores: b.Add(b.cast(scores, F32), mask))

    halves = [x.astype(F16) for x in (Q, K, V)]
    mask = np.where(np.tri(3, k=-1), 0, LOWEST).astype(F32)
    model = build(graph, *halves, mask, target="cuda")
    assert model.compiled.fusions == {"attention": 1}
    meant = attended(*halves, lambda scores: scores + mask)
    np.testing.assert_allclose(model(*halves, mask), meant, atol=1e-2)


def test_fp32_values_are_not_narrowed_to_the_type_of_the_scores():
    q, k, v = Q.astype(F16), K.astype(F16), V * 1e6
    model = build(lambda b, *x: attention(b, *x, lambda s: b.cast(s, F32)), q, k, v, target="cuda")
    np.testing.assert_allclose(model(q, k, v), attended(q, k, v, lambda s: s), atol=1e4)


def test_a_layer_before_a_loop_stays_there():
    x, weight, bias = normal(3, 4), normal(4, 4), normal(4)

    def graph(b, x, count):
        y = b.MatMul(x, weight)
        return repeat(b, count, [x], lambda v: [b.Mul(v, b.Add(y, bias))])

    model = build(graph, x, np.int64(2))
    assert "Gemm" in [node.op_type for node in model.compiled.model.graph.node]
    np.testing.assert_allclose(model(x, np.int64(2)), x * (x @ weight + bias) ** 2, atol=1e-4)


def test_skip_norm_does_not_take_its_scale_out_of_a_loop():
    def graph(b, x, y, gamma, count):
        total = b.Add(x, y)
        return repeat(b, count, [gamma, x], lambda g, _: [b.Neg(g), b.LayerNormalization(total, g)])

    x, y, gamma, _ = inputs = normal(3, 4), normal(3, 4, seed=1), normal(4), np.int64(2)
    got = build(graph, *inputs, target="cuda")(*inputs)
    np.testing.assert_allclose(got, standardised(x + y, 1e-5) * -gamma, atol=1e-5)


def test_skip_norm_has_no_fp64_kernel():
    x, y = (normal(3, 4, seed=seed, dtype=np.float64) for seed in range(2))
    model = build(
        lambda b, x, y: b.LayerNormalization(b.Add(x, y), np.ones(4)), x, y, target="cuda"
    )
    np.testing.assert_allclose(model(x, y), standardised(x + y, 1e-5), atol=1e-6)
