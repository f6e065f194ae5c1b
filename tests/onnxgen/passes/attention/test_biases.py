import numpy as np
import pytest

from onnxgen.ir.dtypes import F16, F32
from onnxgen.passes.attention import biases
from onnxgen.passes.attention.fuse import attention
from tests.support.attention import (
    BATCH,
    HEADS,
    KEPT,
    KEYS,
    QUERIES,
    SCALE,
    WIDTH,
    K,
    Q,
    V,
    attend,
    attend_by_head,
    plain,
)
from tests.support.compressed import Quantized
from tests.support.graphs import build, normal
from tests.support.near_misses import near_misses
from tests.support.rewrites import check_rules

CHANNELS = HEADS * WIDTH
FIRST = normal(CHANNELS, CHANNELS) / 5, normal(CHANNELS)
LAST = normal(CHANNELS, 9) / 5, normal(9)


def linear(b, x, layer):
    return b.Add(b.MatMul(x, layer[0]), layer[1])


def through(x, layer):
    return x @ layer[0] + layer[1]


def first_layer_has_bias(model):
    nodes = model.compiled.model.graph.node
    return len(next(node for node in nodes if node.op_type == "Gemm").input) == 3


@pytest.mark.parametrize("is_shown", [False, True])
def test_a_key_bias_is_dropped_unless_the_keys_have_another_user(is_shown):
    def graph(b, q, k, v):
        k = linear(b, k, FIRST)
        return [plain(b, q, k, v), k if is_shown else v]

    model = build(graph, Q, K, V)
    assert first_layer_has_bias(model) == is_shown
    np.testing.assert_allclose(model(Q, K, V)[0], attend(Q, through(K, FIRST), V), atol=1e-5)


@pytest.mark.parametrize("flexible", [(), (BATCH, QUERIES, KEYS)])
@pytest.mark.parametrize("shown", ["query", "values", "attended"])
def test_a_value_bias_joins_the_next_layer_unless_it_is_seen_before(shown, flexible):
    def graph(b, q, k, v):
        values = linear(b, v, FIRST)
        attended = plain(b, q, k, values)
        return [
            linear(b, attended, LAST),
            {"query": q, "values": values, "attended": attended}[shown],
        ]

    model = build(graph, Q, K, V, target="cpu", flexible=flexible)
    assert first_layer_has_bias(model) == (shown != "query")
    want = through(attend(Q, K, through(V, FIRST)), LAST)
    np.testing.assert_allclose(model(Q, K, V)[0], want, atol=1e-5)


def test_a_value_bias_passes_sequence_first_attention():
    def graph(b, q, k, v):
        v = linear(b, v, FIRST)
        q, k, v = (b.transpose(b.reshape(x, [x.dims[0], -1, WIDTH]), [1, 0, 2]) for x in (q, k, v))
        weights = b.Softmax(b.MatMul(b.Mul(q, SCALE), b.swap_last_axes(k)), axis=-1)
        attended = b.transpose(b.MatMul(weights, v), [1, 0, 2])
        return linear(b, b.reshape(attended, [QUERIES, BATCH, -1]), LAST)

    inputs = [x.transpose(1, 0, 2).copy() for x in (Q, K, V)]
    model = build(graph, *inputs, target="cpu")
    assert not first_layer_has_bias(model)
    want = through(attend(Q, K, through(V, FIRST)), LAST)
    np.testing.assert_allclose(model(*inputs), want.transpose(1, 0, 2), atol=1e-5)


@pytest.mark.parametrize("is_zeroed", [False, True])
def test_a_query_with_every_key_masked_gets_the_bias_only_as_the_source_gives_it(is_zeroed):
    def graph(b, q, k, v, kept):
        edits = {"edit": lambda scores: b.Where(kept, scores, -1e9)}
        if is_zeroed:
            edits["after"] = lambda weights: b.Where(kept, weights, 0.0)
        return linear(b, plain(b, q, k, linear(b, v, FIRST), **edits), LAST)

    model = build(graph, Q, K, V, KEPT, target="cpu")
    attended = attend(
        Q,
        K,
        through(V, FIRST),
        edit=lambda scores: np.where(KEPT, scores, -1e9),
        after=lambda weights: weights * KEPT if is_zeroed else weights,
    )
    assert first_layer_has_bias(model) == is_zeroed
    np.testing.assert_allclose(model(Q, K, V, KEPT), through(attended, LAST), atol=1e-5)


@pytest.mark.parametrize("shuffled", ["values", "result"])
def test_a_value_bias_stays_where_columns_change_places(shuffled):
    def shuffle(x):
        return x.reshape(*x.shape[:2], WIDTH, HEADS).swapaxes(2, 3).reshape(x.shape)

    def in_graph(b, x):
        return b.reshape(b.swap_last_axes(b.reshape(x, [*x.dims[:2], WIDTH, HEADS])), x.dims)

    def graph(b, q, k, v):
        v = linear(b, v, FIRST)
        attended = plain(b, q, k, in_graph(b, v) if shuffled == "values" else v)
        return linear(b, in_graph(b, attended) if shuffled == "result" else attended, LAST)

    values = through(V, FIRST)
    attended = attend(Q, K, shuffle(values) if shuffled == "values" else values)
    want = through(shuffle(attended) if shuffled == "result" else attended, LAST)
    np.testing.assert_allclose(build(graph, Q, K, V, target="cpu")(Q, K, V), want, atol=1e-5)


@near_misses(
    {"is_shared": True},
    {"shape": (1, 1, 6, 4), "perm": (0, 1, 3, 2)},
    {"shape": (1, 1, 4, 6)},
    {"shape": (1, 2, 3, 4), "rows": 4},
)
def test_a_key_bias_is_dropped_only_if_it_is_the_same_for_every_key(change):
    shape, perm = change.get("shape", (1, 2, 3, 4)), change.get("perm", (0, 1, 2, 3))
    rows = change.get("rows", 6)
    x, layer = normal(rows, 5), (normal(5, 24 // rows), normal(24 // rows))
    keys = through(x, layer).reshape(shape).transpose(perm)
    q, v = normal(*keys.shape, seed=1), normal(*keys.shape, seed=2)

    def graph(b, x, q, v):
        projected = b.Gemm(x, *layer)
        keys = b.transpose(b.reshape(projected, shape), perm)
        return [attention(b, [q, keys, v], SCALE), projected if change.get("is_shared") else x]

    want = [attend_by_head(q, keys, v), through(x, layer) if change.get("is_shared") else x]
    check_rules([biases.drop_key_bias], graph, [x, q, v], want, fires=not change)


@near_misses(
    {"beta": 2.0}, {"is_shared": True}, {"dtype": F16}, {"is_packed": True}, {"is_input": True}
)
def test_a_value_bias_joins_only_a_plain_layer_of_float_weights(change):
    dtype, attrs = change.get("dtype", F32), {"beta": 2.0} if "beta" in change else {}
    packed = Quantized((4, 300), (1, 300), bits=8)
    x, q, first, bias, last_bias = (
        normal(*shape, dtype=dtype) for shape in [(5, 3), (1, 1, 5, 4), (3, 4), (4,), (300,)]
    )

    def graph(b, x, q, given_bias):
        values = b.Gemm(x, first, given_bias if change.get("is_input") else bias)
        rows = b.reshape(attention(b, [q, q, b.reshape(values, q.dims)], SCALE), [5, 4])
        weight = packed(b) if change.get("is_packed") else packed.dense.astype(dtype)
        return [b.Gemm(rows, weight, last_bias, **attrs), rows if change.get("is_shared") else x]

    rows = attend_by_head(q, q, (x @ first + bias).reshape(q.shape)).reshape(5, 4)
    result = rows @ packed.dense + last_bias * change.get("beta", 1)
    want = [result, rows if change.get("is_shared") else x]
    atol = 2e-2 if dtype == F16 else 1e-4
    check_rules([biases.defer_value_bias], graph, [x, q, bias], want, fires=not change, atol=atol)
