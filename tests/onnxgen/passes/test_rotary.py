import numpy as np
import pytest

from onnxgen.ir.dtypes import F32, F64
from onnxgen.passes import rotary
from tests.support.graphs import build, normal
from tests.support.near_misses import fires_and_agrees, near_misses

X, COS, SIN = normal(1, 3, 5, 8), normal(5, 4), normal(5, 4, seed=1)
LOW, HIGH = X[..., :4], X[..., 4:]


@pytest.mark.parametrize("is_rotation", [True, False])
def test_halves_that_are_rotated_apart(is_rotation):
    def rotate(b, x, cos, sin):
        low, high = b.slice(x, 3, 0, 4), b.slice(x, 3, 4, 8)
        other = b.Mul(low, sin if is_rotation else cos)
        parts = [b.Sub(b.Mul(low, cos), b.Mul(sin, high)), b.Add(other, b.Mul(high, cos))]
        return b.concat(parts, 3)

    model = build(rotate, X, COS, SIN)
    second = HIGH * COS + LOW * (SIN if is_rotation else COS)
    expected = np.concatenate([LOW * COS - HIGH * SIN, second], 3)
    np.testing.assert_allclose(model(X, COS, SIN), expected, atol=1e-6)
    assert model.ops["RotaryEmbedding"] == is_rotation


@near_misses(
    {"sign": 1.0},
    {"sign": -2.0},
    {"offset": 1.0},
    {"half": 2},
    {"axis": 1, "shape": (1, 1, 5, 2), "half": 1},
    {"shape": (3, 5, 8), "halves": (1, 1, 5, 4)},
    {"halves": (1, 1, 1, 5, 4)},
    {"dtype": F64},
    {"repeats_table": False},
)
def test_only_a_rotation_by_tables_with_equal_halves_is_fused(change):
    def graph(
        b,
        sign=-1.0,
        offset=0.0,
        half=4,
        axis=-1,
        shape=(1, 3, 5, 8),
        halves=None,
        dtype=F32,
        repeats_table=True,
    ):
        x, width = b.example(*shape, dtype=dtype), shape[-1]
        negated = b.Add(b.Mul(b.slice(x, -1, half, 2 * half), sign), offset)
        rest = [b.slice(x, -1, 2 * half)] if 2 * half < width else []
        turned = b.concat([negated, b.slice(x, -1, 0, half), *rest], axis)
        half_table = b.example(*halves or (5, width // 2), dtype=dtype)
        table = b.concat([half_table, half_table if repeats_table else b.Neg(half_table)], -1)
        return b.Add(b.Mul(x, table), b.Mul(turned, b.Neg(table)))

    assert fires_and_agrees(rotary.fuse_rotary_embedding, graph, **change) == (not change)


@near_misses({"axis": 2}, {"count": 1})
def test_rotated_halves_must_be_joined_along_the_last_axis(change):
    def graph(b, axis=3, count=2):
        x, cos, sin = b.example(1, 3, 5, 8), b.example(5, 4), b.example(5, 4)
        low, high = b.slice(x, 3, 0, 4), b.slice(x, 3, 4, 8)
        first = b.Sub(b.Mul(low, cos), b.Mul(high, sin))
        second = b.Add(b.Mul(high, cos), b.Mul(low, sin))
        return b.Concat(*[first, second][:count], axis=axis)

    assert fires_and_agrees(rotary.fuse_rotated_halves, graph, **change) == (not change)
