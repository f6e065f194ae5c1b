"""Masked attention avoids the lengths at which CUDA's MultiHeadAttention fails."""

import numpy as np
import pytest

from tests.support.attention import attend, plain
from tests.support.graphs import build, normal


@pytest.mark.parametrize("opset", [None, 21])
@pytest.mark.parametrize(
    ("queries", "keys", "dynamic", "is_safe"),
    [
        (8, 13, [], False),
        (8, 16, [16], False),
        (7, 13, [7], False),
        (8, 16, [], True),
        (7, 13, [13], True),
        (13, 13, [13], True),
    ],
)
def test_masked_lengths(queries, keys, dynamic, is_safe, opset):
    def graph(b, q, k, v, mask):
        return plain(b, q, k, v, edit=lambda scores: b.Add(scores, mask))

    q, k, v = normal(2, queries, 24), normal(2, keys, 24, seed=1), normal(2, keys, 24, seed=2)
    mask = normal(1, 1, queries, keys)
    model = build(graph, q, k, v, mask, flexible=dynamic, target="cuda", opset=opset)
    assert model.ops["MultiHeadAttention"] == (is_safe or opset == 21)
    assert model.ops["Pad"] == (0 if is_safe or not opset else 3)
    expected = attend(q, k, v, lambda scores: scores + mask)
    np.testing.assert_allclose(model(q, k, v, mask), expected, atol=1e-5)
