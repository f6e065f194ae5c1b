"""Cross attention is regrouped where that is cheaper, in each layout and for each target."""

import numpy as np
import pytest

from onnxgen.passes.attention.cross import regroup_cross_attention, regroup_unfused_cross_attention
from onnxgen.passes.attention.fuse import attention
from tests.support.graphs import build, normal
from tests.support.layers import attended
from tests.support.near_misses import fires, fires_and_agrees, near_misses

HEADS, WIDTH, CHANNELS, POSITIONS = 4, 32, 96, 150
WK, WV = (normal(HEADS * WIDTH, CHANNELS, seed=seed) / 30 for seed in (1, 2))
BK, BV = (normal(HEADS * WIDTH, seed=seed) for seed in (3, 4))


def expected(q, encoded, bias=0):
    """For queries [B, S, H * D] and an encoder's output [B, T, C]."""
    q, encoded = q.astype(np.float64), encoded.astype(np.float64)
    q, k, v = (
        x.reshape(*x.shape[:2], HEADS, WIDTH).swapaxes(1, 2)
        for x in (q, encoded @ WK.T + BK, encoded @ WV.T + BV)
    )
    y = attended(q * WIDTH**-0.5, k, v, bias).swapaxes(1, 2)
    return y.reshape(*y.shape[:2], -1)


def by_head(b, x):
    return b.transpose(b.reshape(x, [*x.dims[:2], HEADS, WIDTH]), [0, 2, 1, 3])


def joined(b, y):
    return b.reshape(b.transpose(y, [0, 2, 1, 3]), [y.dims[0], y.dims[2], HEADS * WIDTH])


def linear_heads(b, q, encoded):
    layers = (b.Add(b.MatMul(encoded, w.T.copy()), bias) for w, bias in ((WK, BK), (WV, BV)))
    return [by_head(b, x) for x in (b.Mul(q, WIDTH**-0.5), *layers)]


def usual(b, q, encoded, mask):
    """T5, and Whisper in transformers."""
    q, k, v = linear_heads(b, q, encoded)
    scores = b.Add(b.MatMul(q, b.swap_last_axes(k)), mask)
    return joined(b, b.MatMul(b.Softmax(scores, axis=3), v))


def heads_in_the_batch(b, q, encoded, mask):
    """BART and TrOCR."""
    batch, count, _ = q.dims
    q, k, v = (b.reshape(x, [batch * HEADS, *x.dims[2:]]) for x in linear_heads(b, q, encoded))
    scores = b.MatMul(q, b.swap_last_axes(k))
    masked = b.Add(b.reshape(scores, [batch, HEADS, count, k.dims[1]]), mask)
    y = b.MatMul(b.Softmax(b.reshape(masked, scores.dims), axis=2), v)
    return joined(b, b.reshape(y, [batch, HEADS, count, WIDTH]))


def channels_first(b, q, encoded):
    q, encoded = (b.unsqueeze(b.swap_last_axes(x), [2]) for x in (q, encoded))
    layers = (b.Conv(encoded, w[..., None, None], bias) for w, bias in ((WK, BK), (WV, BV)))
    return [b.Mul(q, WIDTH**-0.5), *layers]


def neural_engine(b, q, encoded, mask):
    """WhisperKit."""
    q, k, v = (
        b.reshape(x, [x.dims[0], HEADS, WIDTH, x.dims[3]]) for x in channels_first(b, q, encoded)
    )
    weights = b.Softmax(b.Add(b.MatMul(b.swap_last_axes(q), k), mask), axis=3)
    return joined(b, b.swap_last_axes(b.MatMul(v, b.swap_last_axes(weights))))


def head_by_head(b, q, encoded, mask):
    """Apple's ane_transformers."""
    operands, parts = channels_first(b, q, encoded), []
    for start in range(0, HEADS * WIDTH, WIDTH):
        q, k, v = (b.transpose(b.slice(x, 1, start, start + WIDTH), [0, 2, 3, 1]) for x in operands)
        scores = b.Add(b.MatMul(q, b.swap_last_axes(k)), mask)
        parts.append(b.MatMul(b.Softmax(scores, axis=3), v))
    return b.squeeze(b.concat(parts, 3), [1])


def is_regrouped(model):
    return any(d.fusion == "cross_attention" and not d.reason for d in model.compiled.decisions)


def check(form, batch=1, queries=1, **options):
    q, encoded = normal(batch, queries, HEADS * WIDTH), normal(batch, POSITIONS, CHANNELS)
    mask = np.where(normal(batch, 1, 1, POSITIONS) > 1, -1e4, 0).astype(np.float32)
    model = build(form, q, encoded, mask, **options)
    np.testing.assert_allclose(model(q, encoded, mask), expected(q, encoded, mask), atol=1e-4)
    return model


@pytest.mark.parametrize("form", [usual, heads_in_the_batch, neural_engine, head_by_head])
@pytest.mark.parametrize(
    "sizes",
    [{}, {"batch": 3, "queries": 2}, {"batch": 3, "flexible": [3, POSITIONS]}],
    ids=["one", "several", "dynamic"],
)
def test_each_form_is_regrouped(form, sizes):
    assert is_regrouped(check(form, target="cpu", **sizes))


@pytest.mark.parametrize("form", [usual, heads_in_the_batch, neural_engine])
@pytest.mark.parametrize(
    "options",
    [{}, {"opset": 17}, *({"target": t} for t in ("cuda", "coreml", "web", "compat"))],
    ids=str,
)
def test_each_target_regroups(form, options):
    assert is_regrouped(check(form, **options))


@pytest.mark.parametrize("sizes", [{"queries": 40}, {"queries": 2, "flexible": [2]}], ids=str)
def test_many_queries_keep_their_keys_and_values(sizes):
    model = check(usual, **sizes)
    assert not is_regrouped(model) and model.ops["Attention"] == 1


def test_grouped_heads_and_keys_from_another_source():
    q, first, second = normal(1, 8, 1, WIDTH), normal(400, CHANNELS), normal(400, CHANNELS, seed=1)

    def graph(b, q, first, second):
        k, v = b.Gemm(first, WK, BK, transB=1), b.Gemm(second, WV.T.copy())
        return attention(b, [q, *(by_head(b, b.unsqueeze(x, [0])) for x in (k, v))], 1)

    k, v = (
        x.reshape(1, -1, HEADS, WIDTH).swapaxes(1, 2).repeat(2, 1)
        for x in (first @ WK.T + BK, second @ WV.T)
    )
    model = build(graph, q, first, second)
    assert is_regrouped(model)
    np.testing.assert_allclose(model(q, first, second), attended(q, k, v), atol=1e-4)


def projected(b, x, *, shared=False, kernel=1, stored=False, order=(0, 1, 3, 2), split=None):
    """Keys or values [1, H, T, D] from `x` [1, C, T]."""
    weight = b.Mul(b.parameter(HEADS * WIDTH, x.dims[1], kernel), 0.01)
    y = b.Conv(x, weight, pads=[kernel // 2] * 2)
    y = b.share(b.Relu(y) if stored else y, shared)
    return b.transpose(b.reshape(y, split or [1, HEADS, WIDTH, x.dims[2]]), order)


def operands(b, *, positions=256, channels=CHANNELS, queries=1, keys=(), values=()):
    x = b.example(1, channels, positions)
    query = b.Mul(b.example(1, HEADS, queries, WIDTH), 0.1)
    return query, projected(b, x, **dict(keys)), projected(b, x, **dict(values))


def unfused(b, softmax=True, **change):
    query, key, value = operands(b, **change)
    scores = b.MatMul(query, b.swap_last_axes(key))
    return b.MatMul(b.Softmax(scores, axis=3) if softmax else scores, value)


def fused(b, causal=False, **change):
    return attention(b, operands(b, **change), 1, causal)


MISSES = [
    {"keys": {"shared": True}},
    {"values": {"shared": True}},
    {"keys": {"stored": True}},
    {"values": {"stored": True}},
    {"keys": {"kernel": 3}},
    {"keys": {"split": [1, WIDTH, HEADS, 256], "order": (0, 2, 3, 1)}},
    {"keys": {"split": [1, HEADS, 256, WIDTH], "order": (0, 1, 2, 3)}},
    {"positions": 32},
    {"queries": 24},
]


@near_misses(*MISSES, {"softmax": False})
def test_unfused_near_misses(change):
    assert fires_and_agrees(regroup_unfused_cross_attention, unfused, **change) == (not change)


@near_misses(*MISSES, {"causal": True})
def test_fused_near_misses(change):
    assert fires(regroup_cross_attention, fused, **change) == (not change)


def of_image(b, rows=1):
    """With several rows, a head takes its channels from more than one of them."""
    x, heads = b.example(1, CHANNELS, rows, 512), 2 * rows
    layers = [b.Conv(x, b.parameter(2 * WIDTH, CHANNELS, 1, 1)) for _ in "kv"]
    memory = [b.swap_last_axes(b.reshape(y, [1, heads, WIDTH, 512])) for y in layers]
    return attention(b, [b.example(1, heads, 1, WIDTH), *memory], 1)


@near_misses({"rows": 3})
def test_heads_must_be_made_of_channels_alone(change):
    assert fires(regroup_cross_attention, of_image, **change) == (not change)
