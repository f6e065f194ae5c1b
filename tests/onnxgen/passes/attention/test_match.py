"""What only looks like attention is left alone."""

import numpy as np
import pytest

from onnxgen.ir.dtypes import F16, F32, F64
from onnxgen.passes.attention.fuse import fuse_attention
from tests.support.near_misses import fires_and_agrees

LOWEST = float(np.finfo(F32).min)
SCORES = 2, 2, 4, 4


def graph(
    b,
    edit=lambda b, scores: scores,
    after=lambda b, weights: weights,
    axis=-1,
    dtype=F32,
    are_weights=False,
    values=(2, 2, 4, 3),
):
    """Batch and heads have one size, and queries and keys another, so that they can be mixed up."""
    query = b.Mul(b.example(2, 2, 4, 3, dtype=dtype), 0.1)
    key = b.parameter(2, 2, 3, 4, dtype=dtype, is_input=not are_weights)
    weights = after(b, b.Softmax(edit(b, b.MatMul(query, key)), axis=axis))
    if values is None:
        return b.MatMul(weights, weights)
    return b.MatMul(weights, b.parameter(*values, dtype=weights.dtype, is_input=not are_weights))


def masked(b, scores):
    return b.Add(scores, b.example(4, 4))


def mask_on_joined_heads(b, scores):
    """The mask may have 1 row or 4, which cannot be told apart along batch and heads."""
    joined = b.reshape(scores, [4, 4, 4])
    return b.reshape(b.Add(joined, b.example(1, 4, 4, dynamic=[0])), SCORES)


NEAR_MISSES = {
    "fp64": {"dtype": F64},
    "keys and values are weights": {"are_weights": True},
    "more values than scores": {"values": (3, 2, 2, 4, 3)},
    "a vector of values": {"values": (4,)},
    "the probabilities are also the values": {"values": None},
    "a softmax over the heads": {"axis": 1, "after": lambda b, w: b.swap_last_axes(w)},
    "batch and heads change places": {"after": lambda b, w: b.transpose(w, [1, 0, 2, 3])},
    "a mask of unknown size on joined heads": {"edit": mask_on_joined_heads},
    "a mask adds an axis": {
        "edit": lambda b, s: b.Add(s, b.example(3, 1, 1, 4, 4)),
        "values": (3, 2, 2, 4, 3),
    },
    "a gain of a wider type": {
        "dtype": F16,
        "edit": lambda b, s: b.Mul(b.cast(s, F32), b.example(2, 1, 1)),
        "after": lambda b, w: b.cast(w, F16),
    },
    "a floor below a scaled mask": {"edit": lambda b, s: b.Max(b.Mul(masked(b, s), 2.0), LOWEST)},
    "a floor below two masks": {"edit": lambda b, s: b.Max(masked(b, masked(b, s)), LOWEST)},
    "an offset after a fill": {
        "edit": lambda b, s: b.Add(b.Where(np.tri(4, dtype=bool), s, -1e4), 1.0)
    },
}
MATCHES = {
    "plain": {},
    "a floor without a mask": {"edit": lambda b, s: b.Max(s, LOWEST)},
    "no floor": {"edit": lambda b, s: b.Max(masked(b, masked(b, s)), -np.inf)},
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(name):
    assert not fires_and_agrees(fuse_attention, graph, **NEAR_MISSES[name])


@pytest.mark.parametrize("name", MATCHES)
def test_matches(name):
    assert fires_and_agrees(fuse_attention, graph, **MATCHES[name])


def test_a_reshape_that_mixes_heads_and_queries():
    def mixed(b):
        scores = b.MatMul(b.example(2, 3, 5), b.example(2, 5, 4))
        return b.MatMul(b.Softmax(b.reshape(scores, [3, 2, 1, 4]), axis=-1), b.example(3, 2, 4, 5))

    assert not fires_and_agrees(fuse_attention, mixed)


def test_a_reshape_that_splits_an_axis_which_a_mask_enlarged():
    def enlarged(b):
        scores = b.Add(b.MatMul(b.example(1, 3, 5), b.example(1, 5, 4)), b.example(6, 1, 4))
        weights = b.Softmax(b.reshape(scores, [2, 3, 3, 4]), axis=-1)
        return b.MatMul(weights, b.example(2, 3, 4, 5))

    assert not fires_and_agrees(fuse_attention, enlarged)
