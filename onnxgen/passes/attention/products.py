"""Computes attention by plain products, which can read keys and values in any form.

The kernels need keys and values as tensors [B, G, T, D]. For the few queries of a decoder step,
making those tensors can cost far more than the attention itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from onnxgen.analysis.view_tracing import trace
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import at_most
from onnxgen.ir.graph import Node, Value

# With up to this many queries and more keys than this, a pass over all the keys costs more than a
# fused kernel saves.
FEW_QUERIES = 32
FEW_KEYS = 128


class Memory(Protocol):
    """Keys or values [B, G, T, D]. Each of the G heads is read by R rows of queries."""

    def scores(self, b: Builder, queries: Value) -> Value:
        """The products of queries [B, G, R, D] with the keys: [B, G, R, T]."""

    def mix(self, b: Builder, weights: Value) -> Value:
        """The sums of the values under weights [B, G, R, T]: [B, G, R, D]."""


@dataclass(frozen=True)
class Stored:
    """Keys or values that exist as a tensor."""

    tensor: Value

    def scores(self, b: Builder, queries: Value) -> Value:
        return multiply(b, queries, b.swap_last_axes(self.tensor))

    def mix(self, b: Builder, weights: Value) -> Value:
        return multiply(b, weights, self.tensor)


def is_transposed(x: Value) -> bool:
    """Whether `x` is made from a tensor that has its last two axes the other way round."""
    swapped = (*range(x.rank - 2), x.rank - 1, x.rank - 2)
    return 1 not in x.dims[-2:] and trace(x).view.transposed(swapped).is_reshape


def multiply(b: Builder, small: Value, large: Value) -> Value:
    """`small @ large`, arranged so that `large` need not be transposed."""
    if is_transposed(large):
        return b.swap_last_axes(b.MatMul(b.swap_last_axes(large), b.swap_last_axes(small)))
    return b.MatMul(small, large)


def is_decoder_step(node: Node) -> bool:
    """Whether an attention has few queries and many keys. A dynamic number of keys is many."""
    has_few_queries = at_most(node[0].dims[2], FEW_QUERIES)
    return has_few_queries and not at_most(node[1].dims[2], FEW_KEYS) and not node.attrs["causal"]


def attend_by_products(
    b: Builder, inputs: Sequence[Value | None], scale: float, keys: Memory, values: Memory
) -> Value:
    """What the attention pseudo-op computes from `inputs`, without its causal flag."""
    query, key, value, *bias = (x for x in inputs if x is not None)
    (batch, heads, count, width), (_, groups, length, _) = query.dims, key.dims
    rows = heads // groups * count
    query = query if scale == 1 else b.Mul(query, scale)
    scores = keys.scores(b, b.reshape(query, [batch, groups, rows, width]))
    if bias:
        dims = [batch, heads, count, length]
        scores = b.refine(b.Add(b.reshape(scores, dims), bias[0]), dims)
    weights = b.reshape(b.Softmax(scores, axis=3), [batch, groups, rows, length])
    return b.reshape(values.mix(b, weights), [batch, heads, count, value.dims[3]])
