import numpy as np
import pytest

from onnxgen.dtypes import F16, F32
from tests.support.graphs import build, normal

BATCH, HEADS, QUERIES, KEYS, WIDTH = 2, 4, 5, 7, 6
Q = normal(BATCH, QUERIES, HEADS * WIDTH)
K, V = (normal(BATCH, KEYS, HEADS * WIDTH, seed=seed) for seed in (1, 2))
SCALE = 0.3
TARGETS = pytest.mark.parametrize("target", ["portable", "cpu", "cuda"])


def attend(q, k, v, edit=lambda scores: scores, after=lambda weights: weights):
    """Attention on [batch, length, heads * WIDTH] in fp64."""
    q, k, v = (x.astype(np.float64).reshape(*x.shape[:2], -1, WIDTH) for x in (q, k, v))
    k, v = (np.repeat(x, q.shape[2] // x.shape[2], axis=2) for x in (k, v))
    scores = edit(np.einsum("bshd,bthd->bhst", q, k) * SCALE)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights = after(weights / weights.sum(-1, keepdims=True))
    return np.einsum("bhst,bthd->bshd", weights, v).reshape(*q.shape[:2], -1)


def split(b, x):
    return b.transpose(b.reshape(x, [*x.dims[:2], x.dims[2] // WIDTH, WIDTH]), [0, 2, 1, 3])


def join(b, x):
    return b.reshape(b.transpose(x, [0, 2, 1, 3]), [x.dims[0], x.dims[2], x.dims[1] * WIDTH])


def on_heads(b, q, k, v, edit=lambda scores: scores, after=lambda weights: weights):
    scores = edit(b.Mul(b.MatMul(q, b.swap_last_axes(k)), SCALE))
    return join(b, b.MatMul(after(b.Softmax(scores, axis=-1)), v))


def plain(b, q, k, v, **edits):
    return on_heads(b, split(b, q), split(b, k), split(b, v), **edits)


def split_scales(b, q, k, v):
    q, k = b.Mul(split(b, q), np.full((1, 1, 1, 1), 0.5, F32)), split(b, b.Div(k, 0.5 / SCALE))
    return join(b, b.MatMul(b.Softmax(b.MatMul(q, b.swap_last_axes(k)), axis=3), split(b, v)))


def folded_heads(b, q, k, v, edit=lambda scores: scores):
    batch, queries, _ = q.dims
    q, k, v = (b.reshape(split(b, x), [x.dims[0] * HEADS, x.dims[1], WIDTH]) for x in (q, k, v))
    scores = b.Mul(b.MatMul(q, b.swap_last_axes(k)), SCALE)
    weights = b.Softmax(edit(b.reshape(scores, [batch, HEADS, queries, k.dims[1]])), axis=-1)
    result = b.MatMul(b.reshape(weights, scores.dims), v)
    return join(b, b.reshape(result, [batch, HEADS, queries, WIDTH]))


def transposed_products(b, q, k, v):
    scores = b.MatMul(split(b, k), b.swap_last_axes(split(b, q)))
    weights = b.Softmax(b.Mul(SCALE, scores), axis=2)
    return join(b, b.swap_last_axes(b.MatMul(b.swap_last_axes(split(b, v)), weights)))


def softmax_spelt_out(b, q, k, v):
    scores = b.Mul(b.MatMul(split(b, q), b.swap_last_axes(split(b, k))), SCALE)
    raised = b.Exp(b.Sub(scores, b.reduce("ReduceMax", scores, [3])))
    return join(b, b.MatMul(b.Div(raised, b.reduce("ReduceSum", raised, [3])), split(b, v)))


def head_by_head(b, q, k, v):
    def head(x, index):
        return b.slice(x, 2, index * WIDTH, (index + 1) * WIDTH)

    def one(index):
        scores = b.Mul(b.MatMul(head(q, index), b.swap_last_axes(head(k, index))), SCALE)
        return b.MatMul(b.Softmax(scores, axis=-1), head(v, index))

    return b.concat([one(index) for index in range(HEADS)], 2)


def kernels(model):
    return model.ops["Attention"] + model.ops["MultiHeadAttention"]


@TARGETS
@pytest.mark.parametrize("flexible", [(), (BATCH, QUERIES, KEYS)])
@pytest.mark.parametrize(
    "spelling",
    [plain, split_scales, folded_heads, transposed_products, softmax_spelt_out, head_by_head],
)
def test_any_spelling_becomes_one_kernel_and_no_copy(spelling, flexible, target):
    model = build(spelling, Q, K, V, flexible=flexible, target=target)
    assert kernels(model) == sum(model.ops.values()) == 1, model.ops
    np.testing.assert_allclose(model(Q, K, V), attend(Q, K, V), atol=1e-5)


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


@TARGETS
@pytest.mark.parametrize("spelling", [plain, folded_heads])
@pytest.mark.parametrize(
    "shape", [(BATCH, 1, 1, KEYS), (HEADS, QUERIES, KEYS), (QUERIES, 1), (KEYS,)]
)
def test_added_masks(shape, spelling, target):
    def graph(b, q, k, v, mask):
        return spelling(b, q, k, v, edit=lambda scores: b.Mul(b.Sub(scores, mask), 2.0))

    mask = normal(*shape)
    model = build(graph, Q, K, V, mask, target=target, flexible=[KEYS])
    assert kernels(model) == 1
    want = attend(Q, K, V, lambda scores: (scores - mask) * 2)
    np.testing.assert_allclose(model(Q, K, V, mask), want, atol=1e-5)


@TARGETS
@pytest.mark.parametrize("spelling", [plain, folded_heads])
def test_a_mask_with_sizes_of_its_own_may_broadcast_either_way(spelling, target):
    def graph(b, q, k, v):
        mask = b.input("mask", F32, [None, 1, 1, None])
        if spelling is plain:
            return plain(b, q, k, v, edit=lambda scores: b.Add(scores, mask))
        return folded_heads(b, q, k, v, edit=lambda s: b.refine(b.Add(s, mask), s.dims))

    model = build(graph, Q, K, V, target=target, flexible=[BATCH, KEYS])
    assert kernels(model) == 1
    for batch, mask in (BATCH, normal(1, 1, 1, KEYS)), (BATCH, normal(BATCH, 1, 1, 1)):
        q, k, v = Q[:batch], K[:batch], V[:batch]
        np.testing.assert_allclose(model(q, k, v, mask), attend(q, k, v, mask.__add__), atol=1e-5)


KEPT = np.random.default_rng(0).random((BATCH, 1, QUERIES, KEYS)) < 0.6
KEPT[0, 0, 1] = False


@TARGETS
@pytest.mark.parametrize("number", [-1e4, -1e9, float(np.finfo(np.float32).min)])
def test_filled_masks_even_where_a_query_has_no_key(number, target):
    def graph(b, q, k, v, kept):
        return plain(b, q, k, v, edit=lambda scores: b.Where(b.Not(kept), number, scores))

    model = build(graph, Q, K, V, KEPT, target=target)
    assert kernels(model) == 1
    want = attend(Q, K, V, lambda scores: np.where(KEPT, scores, number))
    np.testing.assert_allclose(model(Q, K, V, KEPT), want, atol=1e-5)


@TARGETS
def test_an_added_mask_of_the_lowest_float_even_where_a_query_has_no_key(target):
    mask = np.where(KEPT, 0, np.finfo(np.float32).min).astype(np.float32)
    model = build(
        lambda b, q, k, v, m: plain(b, q, k, v, edit=lambda s: b.Add(s, m)),
        Q,
        K,
        V,
        mask,
        target=target,
    )
    np.testing.assert_allclose(model(Q, K, V, mask), attend(Q, K, V, lambda s: s + mask), atol=1e-5)


@TARGETS
def test_a_mask_that_is_applied_again_after_the_softmax(target):
    def graph(b, q, k, v, kept):
        return plain(
            b, q, k, v, edit=lambda s: b.Where(kept, s, -1e4), after=lambda w: b.Where(kept, w, 0.0)
        )

    model = build(graph, Q, K, V, KEPT, target=target)
    assert kernels(model) == 1
    want = attend(Q, K, V, lambda s: np.where(KEPT, s, -1e4), lambda w: w * KEPT)
    np.testing.assert_allclose(model(Q, K, V, KEPT), want, atol=1e-5)


@TARGETS
@pytest.mark.parametrize(("diagonal", "is_causal"), [(0, True), (1, False)])
def test_only_a_lower_triangle_becomes_the_causal_flag(diagonal, is_causal, target):
    mask = np.where(np.tri(KEYS, k=diagonal), 0, -np.inf).astype(np.float32)
    model = build(
        lambda b, k, v: plain(b, k, k, v, edit=lambda s: b.Add(s, mask)), K, V, target=target
    )
    (kernel,) = (node for node in model.compiled.model.graph.node if "Attention" in node.op_type)
    assert (len(kernel.input) == 3) == is_causal
    np.testing.assert_allclose(model(K, V), attend(K, K, V, lambda s: s + mask), atol=1e-5)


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


@pytest.mark.parametrize("is_shown", [False, True])
def test_a_key_bias_is_dropped_unless_the_keys_have_another_user(is_shown):
    weight, bias = normal(HEADS * WIDTH, HEADS * WIDTH) / 5, normal(HEADS * WIDTH)

    def graph(b, q, k, v):
        k = b.Add(b.MatMul(k, weight), bias)
        return [plain(b, q, k, v), k if is_shown else v]

    model = build(graph, Q, K, V)
    (layer,) = (node for node in model.compiled.model.graph.node if node.op_type == "Gemm")
    assert len(layer.input) == 2 + is_shown
    np.testing.assert_allclose(model(Q, K, V)[0], attend(Q, K @ weight + bias, V), atol=1e-5)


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
@pytest.mark.parametrize("spelling", [plain, folded_heads])
@pytest.mark.parametrize("op", ["Mul", "Div"])
@pytest.mark.parametrize(
    ("shape", "fuses"), [((HEADS, 1, 1), True), ((BATCH, 1, QUERIES, 1), True), ((KEYS,), False)]
)
def test_a_tensor_that_scales_whole_rows_of_scores(shape, fuses, op, spelling, target):
    def graph(b, q, k, v, gain):
        return spelling(b, q, k, v, edit=lambda s: b.Where(KEPT, b.op(op, s, gain), -1e4))

    gain = np.exp(normal(*shape)) * np.sign(normal(*shape, seed=1))
    factor = gain if op == "Mul" else 1 / gain
    model = build(graph, Q, K, V, gain, target=target)
    assert kernels(model) == fuses
    want = attend(Q, K, V, lambda s: np.where(KEPT, s * factor, -1e4))
    np.testing.assert_allclose(model(Q, K, V, gain), want, atol=2e-5)


def test_a_tensor_that_scales_the_mask_too_is_declined():
    gain, mask = normal(HEADS, 1, 1), normal(KEYS)
    model = build(lambda b, *x: plain(b, *x, edit=lambda s: b.Mul(b.Add(s, mask), gain)), Q, K, V)
    assert model.declined == ["a tensor multiplies the scores after a mask"]
    want = attend(Q, K, V, lambda s: (s + mask) * gain)
    np.testing.assert_allclose(model(Q, K, V), want, atol=1e-5)


@pytest.mark.parametrize(("last", "fuses"), [(-1e9, True), (0, False)])
def test_a_fill_that_is_stored_at_full_size(last, fuses):
    fill = np.full((BATCH, HEADS, QUERIES, KEYS), -1e9, F32)
    fill[0, -1, 1, -1] = last
    kept = np.broadcast_to(KEPT, fill.shape)
    model = build(lambda b, *x: plain(b, *x, edit=lambda s: b.Where(kept, s, fill)), Q, K, V)
    assert kernels(model) == fuses
    want = attend(Q, K, V, lambda s: np.where(KEPT, s, fill))
    np.testing.assert_allclose(model(Q, K, V), want, atol=1e-5)


@pytest.mark.parametrize("flexible", [(), (KEYS,)])
@pytest.mark.parametrize(("level", "fuses"), [(1, True), (0.9999, False)])
def test_masking_by_multiplication(level, fuses, flexible):
    table = np.tri(QUERIES, KEYS + 2, dtype=F32) * level

    def graph(b, q, k, v):
        flags = b.slice(b.constant(table), 1, 0, k.dims[1])
        hidden = b.Mul(b.Sub(1.0, flags), 1e4)
        return plain(b, q, k, v, edit=lambda s: b.Sub(b.Mul(s, flags), hidden))

    model, flags = build(graph, Q, K, V, flexible=flexible), table[:, :KEYS]
    assert kernels(model) == fuses
    want = attend(Q, K, V, lambda s: s * flags - (1 - flags) * 1e4)
    np.testing.assert_allclose(model(Q, K, V), want, atol=1e-5)


@TARGETS
def test_a_mask_of_unknown_sizes_on_a_batch_of_one(target):
    def graph(b, q, k, v):
        mask = b.input("mask", F32, [None] * 4)
        return plain(b, q, k, v, edit=lambda scores: b.Add(scores, mask))

    single = Q[:1], K[:1], V[:1]
    model = build(graph, *single, target=target)
    assert kernels(model) == 1
    for mask in normal(1, 1, 1, KEYS), normal(3, HEADS, QUERIES, KEYS):
        want = attend(*(np.repeat(x, len(mask), 0) for x in single), mask.__add__)
        np.testing.assert_allclose(model(*single, mask), want, atol=1e-5)


@TARGETS
@pytest.mark.parametrize("is_added", [True, False])
def test_a_mask_with_sizes_of_its_own_between_two_reshapes(is_added, target):
    def graph(b, q, k, v):
        mask = b.input("mask", F32, [None, 1, None, None])
        edit = b.Add if is_added else lambda s, m: b.Where(b.Greater(m, 0.0), s, -1e9)
        return folded_heads(b, q, k, v, edit=lambda scores: edit(scores, mask))

    model = build(graph, Q, K, V, target=target, flexible=[BATCH, QUERIES, KEYS])
    assert kernels(model) == 1
    for mask in normal(1, 1, 1, KEYS), normal(BATCH, 1, QUERIES, KEYS), normal(1, 1, QUERIES, 1):
        edit = mask.__add__ if is_added else lambda s, m=mask: np.where(m > 0, s, -1e9)
        np.testing.assert_allclose(model(Q, K, V, mask), attend(Q, K, V, edit), atol=1e-5)


@TARGETS
@pytest.mark.parametrize(("floor", "fuses"), [(float(np.finfo(F32).min), True), (-1.0, False)])
def test_masked_scores_that_are_clamped(floor, fuses, target):
    def graph(b, q, k, v, mask):
        return plain(b, q, k, v, edit=lambda scores: b.Max(b.Add(scores, mask), floor))

    mask = np.where(KEPT, 0, -np.inf).astype(F32)
    model = build(graph, Q, K, V, mask, target=target)
    assert kernels(model) == fuses
    want = attend(Q, K, V, lambda scores: np.maximum(scores + mask, floor))
    np.testing.assert_allclose(model(Q, K, V, mask), want, atol=1e-5)


@TARGETS
def test_an_infinite_fill_after_a_bias_weighs_all_alike_where_no_key_is_left(target):
    def graph(b, q, k, v, kept):
        return plain(b, q, k, v, edit=lambda s: b.Where(kept, b.Add(s, bias), -np.inf))

    bias = normal(HEADS, QUERIES, KEYS)
    want = attend(Q, K, V, lambda s: np.where(KEPT, s + bias, -1e30))
    model = build(graph, Q, K, V, KEPT, target=target)
    np.testing.assert_allclose(model(Q, K, V, KEPT), want, atol=1e-5)


@TARGETS
def test_one_query_with_folded_heads_needs_no_transpose(target):
    q = Q[:, :1].copy()
    model = build(folded_heads, q, K, V, target=target)
    assert kernels(model) == 1 and "Transpose" not in model.ops
    np.testing.assert_allclose(model(q, K, V), attend(q, K, V), atol=1e-5)
