import numpy as np
import pytest

from onnxgen.ir.dtypes import F16, F32
from tests.support.attention import (
    BATCH,
    HEADS,
    KEPT,
    KEYS,
    QUERIES,
    SCALE,
    TARGETS,
    WIDTH,
    K,
    Q,
    V,
    attend,
    decomposed_softmax,
    folded_heads,
    head_by_head,
    join,
    kernels,
    on_heads,
    plain,
    split,
    split_scales,
    transposed_products,
)
from tests.support.graphs import build, normal


@TARGETS
@pytest.mark.parametrize("flexible", [(), (BATCH, QUERIES, KEYS)])
@pytest.mark.parametrize(
    "form",
    [plain, split_scales, folded_heads, transposed_products, decomposed_softmax, head_by_head],
)
def test_any_form_becomes_one_kernel_and_no_copy(form, flexible, target):
    model = build(form, Q, K, V, flexible=flexible, target=target)
    assert kernels(model) == sum(model.ops.values()) == 1, model.ops
    np.testing.assert_allclose(model(Q, K, V), attend(Q, K, V), atol=1e-5)


@pytest.mark.parametrize(
    ("queries", "keys", "is_masked", "options", "kernel"),
    [
        (700, 650, False, {}, "MultiHeadAttention"),
        (5, 7, False, {"flexible": [5, 7]}, "MultiHeadAttention"),
        (5, 7, True, {"opset": 21}, "MultiHeadAttention"),
        (700, 650, True, {}, "Attention"),
        (700, 7, False, {}, "Attention"),
        (1, 700, False, {"flexible": [700]}, "Attention"),
    ],
)
def test_cpu_tiles_only_what_may_be_long_and_has_no_mask(queries, keys, is_masked, options, kernel):
    q, k, v = (normal(1, n, 2 * WIDTH, seed=i) for i, n in enumerate([queries, keys, keys]))
    mask = normal(queries, keys) * is_masked

    def graph(b, q, k, v):
        return plain(b, q, k, v, edit=lambda scores: b.Add(scores, mask) if is_masked else scores)

    model = build(graph, q, k, v, target="cpu", **options)
    assert model.ops == {kernel: 1}
    np.testing.assert_allclose(model(q, k, v), attend(q, k, v, lambda s: s + mask), atol=1e-5)


@pytest.mark.parametrize(
    ("target", "queries", "keys", "fused"),
    [("cpu", 1, 200, 0), ("cpu", 40, 200, 1), ("cpu", 1, 20, 1), ("portable", 1, 200, 1)],
)
def test_a_long_cache_with_the_sequence_last_is_not_transposed(target, queries, keys, fused):
    q, k, v = (normal(1, n, 2 * WIDTH, seed=i) for i, n in enumerate([queries, keys, keys]))

    def graph(b, q, *cache):
        k, v = (b.swap_last_axes(b.reshape(x, [1, 2, WIDTH, keys])) for x in cache)
        return on_heads(b, split(b, q), k, v)

    inputs = q, k.mT.copy(), v.mT.copy()
    model = build(graph, *inputs, target=target)
    assert kernels(model) == fused
    np.testing.assert_allclose(model(*inputs), attend(q, k, v), atol=1e-5)


def test_long_keys_are_joined_for_the_tiled_kernel():
    q, k, v = (normal(1, 700, 2 * WIDTH, seed=seed) for seed in range(3))
    heads = [x.reshape(1, -1, 2, WIDTH).transpose(0, 2, 1, 3).copy() for x in (q, k, v)]
    model = build(on_heads, *heads, target="cpu")
    assert (model.ops["MultiHeadAttention"], model.ops["Transpose"]) == (1, 3)
    np.testing.assert_allclose(model(*heads), attend(q, k, v), atol=1e-5)


@TARGETS
def test_sequence_first_needs_no_transpose(target):
    def graph(b, q, k, v):
        q, k, v = (b.transpose(b.reshape(x, [x.dims[0], -1, WIDTH]), [1, 0, 2]) for x in (q, k, v))
        weights = b.Softmax(b.MatMul(b.Mul(q, SCALE), b.swap_last_axes(k)), axis=-1)
        return b.reshape(b.transpose(b.MatMul(weights, v), [1, 0, 2]), [QUERIES, BATCH, -1])

    inputs = [x.transpose(1, 0, 2).copy() for x in (Q, K, V)]
    model = build(graph, *inputs, target=target)
    assert kernels(model) == 1 and "Transpose" not in model.ops
    np.testing.assert_allclose(model(*inputs), attend(Q, K, V).transpose(1, 0, 2), atol=1e-5)


@TARGETS
def test_softmax_in_fp32_between_casts(target):
    def graph(b, q, k, v):
        return plain(b, q, k, v, edit=lambda s: b.cast(s, F32), after=lambda w: b.cast(w, F16))

    inputs = [x.astype(np.float16) for x in (Q, K, V)]
    model = build(graph, *inputs, precision="source", target=target)
    assert kernels(model) == sum(model.ops.values()) == 1
    np.testing.assert_allclose(model(*inputs), attend(*inputs), atol=5e-3)


@pytest.mark.parametrize("options", [{}, {"target": "cpu"}, {"target": "cpu", "opset": 21}])
@pytest.mark.parametrize("groups", [1, 2])
def test_grouped_queries(groups, options):
    def repeat(b, x):
        copies = b.Tile(b.unsqueeze(split(b, x), [2]), [1, 1, HEADS // groups, 1, 1])
        return b.reshape(copies, [BATCH, HEADS, -1, WIDTH])

    k, v = K[..., : groups * WIDTH], V[..., : groups * WIDTH]
    model = build(
        lambda b, q, k, v: on_heads(b, split(b, q), repeat(b, k), repeat(b, v)),
        Q,
        k,
        v,
        flexible=[KEYS],
        **options,
    )
    assert kernels(model) == 1
    assert "opset" in options or sum(model.ops.values()) == 1
    np.testing.assert_allclose(model(Q, k, v), attend(Q, k, v), atol=1e-5)


@pytest.mark.parametrize("target", ["portable", "cpu", "cuda"])
def test_grouped_queries_in_fp16_keep_their_heads_apart(target):
    """ONNX Runtime 1.23 and 1.24 get the form with joined heads wrong."""

    def graph(b, q, k, v):
        k, v = (b.expand(split(b, x), [BATCH, HEADS, KEYS, WIDTH]) for x in (k, v))
        return on_heads(b, split(b, q), k, v)

    k, v = K[..., :WIDTH], V[..., :WIDTH]
    model = build(graph, Q, k, v, target=target, precision="fp16")
    (kernel,) = (node for node in model.compiled.model.graph.node if node.op_type == "Attention")
    assert "q_num_heads" not in [attribute.name for attribute in kernel.attribute]
    np.testing.assert_allclose(model(Q, k, v), attend(Q, k, v), atol=1e-2)


def test_heads_that_are_tiled_whole_are_not_groups():
    k, v = K[..., : 2 * WIDTH], V[..., : 2 * WIDTH]

    def graph(b, q, k, v):
        return on_heads(b, split(b, q), *(b.Tile(split(b, x), [1, 2, 1, 1]) for x in (k, v)))

    want = attend(Q, np.tile(k, 2), np.tile(v, 2))
    np.testing.assert_allclose(build(graph, Q, k, v)(Q, k, v), want, atol=1e-5)


@TARGETS
def test_keys_from_a_cache(target):
    past = normal(BATCH, HEADS, 3, WIDTH)

    def graph(b, q, k, v, past):
        return on_heads(b, split(b, q), *(b.concat([past, split(b, x)], 2) for x in (k, v)))

    model = build(graph, Q, K, V, past, flexible=[3], target=target)
    flat = past.transpose(0, 2, 1, 3).reshape(BATCH, 3, -1)
    assert kernels(model) == 1
    want = attend(Q, np.concatenate([flat, K], 1), np.concatenate([flat, V], 1))
    np.testing.assert_allclose(model(Q, K, V, past), want, atol=1e-5)


def test_queries_in_chunks():
    def graph(b, q, k, v):
        k, v = split(b, k), split(b, v)
        return b.concat([on_heads(b, b.slice(split(b, q), 2, i, i + 1), k, v) for i in range(4)], 1)

    q = Q[:, :4].copy()
    model = build(graph, q, K, V)
    assert kernels(model) == 1
    np.testing.assert_allclose(model(q, K, V), attend(q, K, V), atol=1e-5)


def test_cuda_packs_projections_and_fuses_the_skip():
    size = HEADS * WIDTH
    weights = [normal(size, size, seed=seed) / 5 for seed in range(4)]
    bias = normal(size)

    def graph(b, x):
        q, k, v = (b.Add(b.MatMul(x, weight), bias) for weight in weights[:3])
        total = b.Add(x, b.Add(b.MatMul(plain(b, q, k, v), weights[3]), bias))
        return [b.LayerNormalization(total, bias, axis=-1), total]

    model = build(graph, K, target="cuda")
    assert model.ops - model.ops.__class__(Reshape=99) == {
        "Attention": 1,
        "Gemm": 1,
        "SkipLayerNormalization": 1,
    }
    total = K + attend(*(K @ weight + bias for weight in weights[:3])) @ weights[3] + bias
    norm = (total - total.mean(-1, keepdims=True)) / np.sqrt(total.var(-1, keepdims=True) + 1e-5)
    for got, want in zip(model(K), (norm * bias, total), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-4)


def test_probabilities_with_a_second_user_are_kept():
    def graph(b, q, k, v):
        seen = []
        return [plain(b, q, k, v, after=lambda w: seen.append(w) or w), *seen]

    model = build(graph, Q, K, V)
    result, weights = model(Q, K, V)
    assert model.declined == ["the scores or their softmax have another user"]
    np.testing.assert_allclose(result, attend(Q, K, V), atol=1e-5)
    np.testing.assert_allclose(weights.sum(-1), 1, atol=1e-5)


@pytest.mark.parametrize(
    ("edits", "reference", "reason"),
    [
        (lambda b: {"edit": b.Tanh}, {"edit": np.tanh}, "does not follow a product"),
        (lambda b: {"edit": b.Neg}, {"edit": np.negative}, "scale is not positive"),
        (
            lambda b: {"edit": lambda s: b.Where(KEPT, s, -2.0)},
            {"edit": lambda s: np.where(KEPT, s, -2)},
            "still has weight",
        ),
        (
            lambda b: {"after": lambda w: b.Mul(w, 0.5)},
            {"after": lambda w: w / 2},
            "changes the probabilities",
        ),
    ],
)
def test_near_misses_are_declined(edits, reference, reason):
    model = build(lambda b, q, k, v: plain(b, q, k, v, **edits(b)), Q, K, V)
    assert kernels(model) == 0 and reason in model.declined[0]
    np.testing.assert_allclose(model(Q, K, V), attend(Q, K, V, **reference), atol=1e-5)


def test_a_softmax_over_the_queries_is_no_attention():
    def graph(b, x):
        return b.MatMul(b.Softmax(b.MatMul(x, b.swap_last_axes(x)), axis=1), x)

    model, weights = build(graph, K / 4), np.exp(K @ K.transpose(0, 2, 1) / 16)
    assert model.declined == ["the second product does not sum over the axis of the softmax"]
    np.testing.assert_allclose(
        model(K / 4), weights / weights.sum(1, keepdims=True) @ K / 4, atol=1e-5
    )


@pytest.mark.parametrize("equal_halves", [True, False])
@pytest.mark.parametrize("flexible", [(), (BATCH,)])
def test_rotary_embedding(equal_halves, flexible):
    angles = np.tile(normal(QUERIES, WIDTH // 2), 2) if equal_halves else normal(QUERIES, WIDTH)

    def graph(b, q):
        x = split(b, q)
        turned = b.concat([b.Neg(b.slice(x, 3, WIDTH // 2)), b.slice(x, 3, 0, WIDTH // 2)], 3)
        return join(b, b.Add(b.Mul(x, np.cos(angles)), b.Mul(np.sin(angles), turned)))

    model, x = build(graph, Q, flexible=flexible), Q.reshape(BATCH, QUERIES, HEADS, WIDTH)
    assert model.ops["RotaryEmbedding"] == equal_halves
    turned = np.concatenate([-x[..., WIDTH // 2 :], x[..., : WIDTH // 2]], -1)
    want = x * np.cos(angles)[:, None] + turned * np.sin(angles)[:, None]
    np.testing.assert_allclose(model(Q), want.reshape(Q.shape), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"opset": 21}, "it needs --opset 23"),
        ({"target": "coreml"}, "the Core ML provider has no such operator"),
    ],
)
def test_a_target_without_the_kernel_says_so(options, reason):
    model = build(plain, Q, K, V, **options)
    assert (kernels(model), model.declined) == (0, [reason])
    np.testing.assert_allclose(model(Q, K, V), attend(Q, K, V), atol=1e-5)


@TARGETS
@pytest.mark.parametrize("form", [plain, folded_heads])
@pytest.mark.parametrize("op", ["Mul", "Div"])
@pytest.mark.parametrize(
    ("shape", "fuses"), [((HEADS, 1, 1), True), ((BATCH, 1, QUERIES, 1), True), ((KEYS,), False)]
)
def test_a_tensor_that_scales_whole_rows_of_scores(shape, fuses, op, form, target):
    def graph(b, q, k, v, gain):
        return form(b, q, k, v, edit=lambda s: b.Where(KEPT, b.op(op, s, gain), -1e4))

    gain = np.exp(normal(*shape)) * np.sign(normal(*shape, seed=1))
    factor = gain if op == "Mul" else 1 / gain
    model = build(graph, Q, K, V, gain, target=target)
    assert kernels(model) == fuses
    want = attend(Q, K, V, lambda s: np.where(KEPT, s * factor, -1e4))
    np.testing.assert_allclose(model(Q, K, V, gain), want, atol=2e-5)


@TARGETS
def test_one_query_with_folded_heads_needs_no_transpose(target):
    q = Q[:, :1].copy()
    model = build(folded_heads, q, K, V, target=target)
    assert kernels(model) == 1 and "Transpose" not in model.ops
    np.testing.assert_allclose(model(q, K, V), attend(q, K, V), atol=1e-5)
