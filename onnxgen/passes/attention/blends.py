"""Moves the blend of a cache past the products of attention.

Decoders for the Neural Engine put the new key k into the cache K as `K (1 - u) + k u`, where u
marks a position. That writes the whole cache three times in each step. For any u,

    scores = (q K^T) (1 - u) + (q k^T) u
    result = (weights (1 - u)) V + sum(weights u) v

which read each cache once and write nothing of its size.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

from onnxgen.analysis.view_tracing import Traced, trace
from onnxgen.analysis.views import View
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.attention.fuse import ATTENTION
from onnxgen.passes.attention.products import Stored, attend_by_products, is_decoder_step
from onnxgen.passes.layout import apply_view
from onnxgen.rewriting.rules import rule


@dataclass(frozen=True)
class _Term:
    """A tensor [B, G, T, D] or a single position [B, G, 1, D], times factors [B, G, 1, T].

    Both may broadcast over their first two axes.
    """

    tensor: Value
    factors: Value | None = None

    def scores(self, b: Builder, queries: Value) -> Value:
        return self._scaled(b, Stored(self.tensor).scores(b, queries))

    def mix(self, b: Builder, weights: Value) -> Value:
        weights = self._scaled(b, weights)
        if self.tensor.dims[2] == 1:
            return b.Mul(b.reduce("ReduceSum", weights, [3]), self.tensor)
        return Stored(self.tensor).mix(b, weights)

    def _scaled(self, b: Builder, x: Value) -> Value:
        return b.Mul(x, self.factors) if self.factors else x


@dataclass(frozen=True)
class _Blend:
    """Keys or values that are a sum of terms."""

    terms: list[_Term]

    def scores(self, b: Builder, queries: Value) -> Value:
        return reduce(b.Add, (term.scores(b, queries) for term in self.terms))

    def mix(self, b: Builder, weights: Value) -> Value:
        return reduce(b.Add, (term.mix(b, weights) for term in self.terms))


def _arranged(b: Builder, x: Value, whole: Traced) -> Value | None:
    """A tensor that broadcasts against `whole.base`, arranged to broadcast against its view."""
    dims = (1,) * (whole.base.rank - x.rank) + x.dims
    if any(size not in (1, full) for size, full in zip(dims, whole.base.dims, strict=True)):
        return None
    spread = {axis for axis, size in enumerate(dims) if size != 1}
    view = View(tuple(tuple(f for f in axis if f.path[0] in spread) for axis in whole.view.axes))
    if any(size not in (1, full) for size, full in zip(view.dims, whole.view.dims, strict=True)):
        return None
    return apply_view(b, b.reshape(x, dims), view)


def _term(b: Builder, x: Value, whole: Traced) -> _Term | None:
    product = x.made_by("Mul") if x.has_one_user else None
    operands = product.operands if product else [x]
    arranged = [found for operand in operands if (found := _arranged(b, operand, whole))]
    tensors = [found for found in arranged if found.dims[3] != 1]
    if len(arranged) != len(operands) or len(tensors) != 1:
        return None
    factors = (b.swap_last_axes(found) for found in arranged if found is not tensors[0])
    return _Term(tensors[0], *factors)


def _blend(b: Builder, x: Value) -> _Blend | None:
    """`x` as a cache plus a single position, each perhaps times a factor for every position."""
    whole = trace(x)
    total = whole.base.made_by("Add")
    if total is None or not whole.is_exclusive or not whole.view.keeps_axes_of(whole.base.dims):
        return None
    terms = [term for operand in total.operands if (term := _term(b, operand, whole))]
    return _Blend(terms) if {term.tensor.dims[2] for term in terms} == {1, x.dims[2]} else None


@rule(ATTENTION, fusion="cache_blend")
def attend_before_blending(b: Builder, node: Node) -> Value | None:
    """Attend to a cache and to the new position apart, rather than to their blend."""
    # In fp16, a score with the stale contents of the position could overflow.
    if not is_decoder_step(node) or node.output.dtype != F32:
        return None
    keys, values = _blend(b, node[1]), _blend(b, node[2])
    if keys is None or values is None:
        return None
    return attend_by_products(b, node.inputs, node.attrs["scale"], keys, values)
