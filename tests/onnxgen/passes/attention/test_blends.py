"""Attention reads a cache and the new position apart, rather than their blend."""

import numpy as np
import pytest

from onnxgen.ir.dtypes import F16, F32
from onnxgen.passes.attention.blends import attend_before_blending
from onnxgen.passes.attention.fuse import attention
from tests.support.graphs import build, normal
from tests.support.layers import attended
from tests.support.near_misses import fires, near_misses

HEADS, WIDTH, POSITIONS = 2, 8, 130


@pytest.mark.parametrize("target", ["portable", "cpu"])
@pytest.mark.parametrize("clears", [True, False], ids=["cleared", "added"])
@pytest.mark.parametrize("batch", [1, 3])
def test_any_update_mask_gives_the_blend(target, clears, batch):
    q, mask = normal(batch, HEADS, 1, WIDTH), normal(batch, 1, 1, POSITIONS)
    update = normal(batch, 1, 1, POSITIONS, seed=1)
    caches = [normal(batch, HEADS * WIDTH, 1, POSITIONS, seed=seed) for seed in (1, 2)]
    columns = [normal(batch, HEADS * WIDTH, 1, 1, seed=seed) for seed in (1, 2)]

    def graph(b, q, mask, update, *parts):
        k, v = (
            b.reshape(
                b.Add(b.Mul(old, b.Sub(1, update)) if clears else old, b.Mul(new, update)),
                [batch, HEADS, WIDTH, POSITIONS],
            )
            for old, new in zip(parts[:2], parts[2:], strict=True)
        )
        return b.MatMul(b.Softmax(b.Add(b.MatMul(q, k), mask), axis=3), b.swap_last_axes(v))

    k, v = (
        (old * (1 - clears * update) + new * update).reshape(batch, HEADS, WIDTH, -1).mT
        for old, new in zip(caches, columns, strict=True)
    )
    inputs = [q, mask, update, *caches, *columns]
    model = build(graph, *inputs, target=target)
    np.testing.assert_allclose(model(*inputs), attended(q, k, v, mask), atol=1e-4)
    assert not model.ops["Attention"] and not model.ops["Transpose"]
    assert model.ops["ReduceSum"] == 1


def blended(b, dtype, *, op="Add", shared=(), new=1, factors=(1, 1), split=None, dynamic=()):
    """Keys or values [1, H, T, D], blended as [H * D, T]."""
    old, column = (b.example(HEADS * WIDTH, size, dtype=dtype) for size in (POSITIONS, new))
    keep = b.example(factors[0], POSITIONS, dtype=dtype, dynamic=dynamic)
    kept = b.share(b.Mul(old, keep), "term" in shared)
    written = b.Mul(column, b.example(factors[1], POSITIONS, dtype=dtype))
    total = b.share(b.op(op, kept, written), "sum" in shared)
    if split:
        return b.reshape(total, split)
    return b.swap_last_axes(b.reshape(total, [1, HEADS, WIDTH, POSITIONS]))


def step(b, dtype=F32, queries=1, causal=False, keys=(), values=()):
    query = b.example(1, HEADS, queries, WIDTH, dtype=dtype)
    memory = [blended(b, dtype, **dict(change)) for change in (keys, values)]
    return attention(b, [query, *memory], 1, causal)


@near_misses(
    {"dtype": F16},
    {"queries": 33},
    {"causal": True},
    {"keys": {"op": "Sub"}},
    {"values": {"op": "Sub"}},
    {"keys": {"shared": ["sum"]}},
    {"keys": {"new": POSITIONS}},
    {"keys": {"factors": (HEADS * WIDTH, 1)}},
    {"keys": {"factors": (1, HEADS * WIDTH)}},
    {"keys": {"split": [1, HEADS, POSITIONS, WIDTH]}},
    {"keys": {"dynamic": [1]}},
)
def test_near_misses(change):
    assert fires(attend_before_blending, step, **change) == (not change)


def heads_in_the_batch(b, masks=1):
    """Two sequences, whose heads are folded into one axis. Each may have its own update mask."""

    def blend():
        old, new = (b.example(2, HEADS, size, WIDTH) for size in (POSITIONS, 1))
        total = b.Add(old, b.Mul(new, b.example(masks, 1, POSITIONS, 1)))
        return b.reshape(total, [1, 2 * HEADS, POSITIONS, WIDTH])

    return attention(b, [b.example(1, 2 * HEADS, 1, WIDTH), blend(), blend()], 1)


@near_misses({"masks": 2})
def test_a_mask_must_broadcast_over_whole_axes(change):
    assert fires(attend_before_blending, heads_in_the_batch, **change) == (not change)
