"""Attention in NumPy, and forms of it for the builder."""

import numpy as np
import pytest

from onnxgen.ir.dtypes import F32
from tests.support.graphs import normal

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


def attend_by_head(q, k, v, bias=0):
    """Attention on [batch, heads, length, width] in fp64."""
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    scores = q.astype(np.float64) @ k.swapaxes(2, 3) * SCALE + bias
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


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


def decomposed_softmax(b, q, k, v):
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


KEPT = np.random.default_rng(0).random((BATCH, 1, QUERIES, KEYS)) < 0.6
KEPT[0, 0, 1] = False
