"""Regroups cross attention, so that its keys and values are never computed.

A decoder step projects the encoder's whole output E to keys `E Wk + bk` and values `E Wv + bv`.
For a few queries q, it is far cheaper to compute, for each head,

    scores = (q Wk^T) E^T
    result = (weights E) Wv + bv

The key bias adds one number to all the scores of a query, which the softmax ignores. The value
bias passes through, as the weights sum to 1. All the heads share each product with E.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnxgen.analysis.view_tracing import trace
from onnxgen.analysis.views import View, size_of
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import exact_quotient
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.attention.fuse import ATTENTION, replace_attention
from onnxgen.passes.attention.match import Match, find_attention
from onnxgen.passes.attention.products import attend_by_products, multiply
from onnxgen.passes.convolution import is_pointwise
from onnxgen.passes.layout import apply_view
from onnxgen.passes.linear import plain_gemm
from onnxgen.rewriting.rules import Outcome, rule

FUSION = "cross_attention"
# The regrouped products are thin, and run at about half the rate of the projections.
LEAST_GAIN = 2
# Below this many multiplications saved, the added nodes cost as much.
LEAST_SAVING = 1 << 20
# The number of keys that the cost assumes where it is dynamic.
TYPICAL_LENGTH = 256


@dataclass(frozen=True)
class _Projected:
    """Keys or values that `layer` computes, with `heads` heads for each sequence.

    `source` arranges the layer's input as [sequences, positions, channels].
    """

    layer: Node
    source: View
    heads: int
    width: int
    channels: int

    def scores(self, b: Builder, queries: Value) -> Value:
        spread = b.MatMul(self._by_head(b, queries), self._weight(b))
        source = apply_view(b, self.layer[0], self.source.transposed((0, 2, 1)))
        scores = multiply(b, self._by_sequence(b, spread), source)
        return b.reshape(scores, [*queries.dims[:3], source.dims[2]])

    def mix(self, b: Builder, weights: Value) -> Value:
        source = apply_view(b, self.layer[0], self.source)
        mixed = multiply(b, self._by_sequence(b, weights), source)
        mixed = b.reshape(mixed, [*weights.dims[:3], self.channels])
        result = b.MatMul(self._by_head(b, mixed), b.swap_last_axes(self._weight(b)))
        if bias := self.layer.optional(2):
            result = b.Add(result, b.reshape(bias, [self.heads, 1, self.width]))
        return b.reshape(result, [*weights.dims[:3], self.width])

    def _weight(self, b: Builder) -> Value:
        """The layer's weight as [heads, width of a head, channels]."""
        weight = self.layer[1]
        if self.layer.op == "Gemm" and not self.layer.attrs.get("transB"):
            weight = b.swap_last_axes(weight)
        return b.reshape(weight, [self.heads, self.width, self.channels])

    def _by_head(self, b: Builder, x: Value) -> Value:
        return b.reshape(x, [self.source.dims[0], self.heads, *x.dims[2:]])

    def _by_sequence(self, b: Builder, x: Value) -> Value:
        return b.reshape(x, [self.source.dims[0], self.heads * x.dims[2], x.dims[3]])


def _linear_layer(value: Value) -> Node | None:
    """The Gemm or 1x1 convolution that makes `value`. Both have their channels on axis 1."""
    convolution = value.made_by("Conv")
    return convolution if convolution and is_pointwise(convolution) else plain_gemm(value)


def _projected(x: Value) -> _Projected | None:
    """Keys or values [B, G, T, D] as the output of a layer whose channels are split into heads."""
    found = trace(x)
    layer, view = _linear_layer(found.base), found.view
    if layer is None or not view.keeps_axes_of(found.base.dims):
        return None
    # A model may fold its heads into the batch, or its batch into the heads.
    leading, outputs = view.axes[0] + view.axes[1], view.from_axis(1)
    sequences = tuple(factor for factor in leading if factor not in outputs)
    if leading + view.axes[3] != sequences + outputs:
        return None
    width, channels = x.dims[3], layer[0].dims[1]
    heads = exact_quotient(size_of(outputs), width)
    if not (isinstance(heads, int) and isinstance(width, int) and isinstance(channels, int)):
        return None
    source = View((sequences, view.axes[2], View.of([1, channels]).axes[1]))
    return _Projected(layer, source, heads, width, channels)


def _costs(query: Value, x: Value, found: _Projected) -> tuple[int, int] | None:
    """The multiplications for one head of keys or values: as they are, and regrouped."""
    rows = exact_quotient(query.dims[1] * query.dims[2], x.dims[1])
    if not isinstance(rows, int):
        return None
    length = x.dims[2] if isinstance(x.dims[2], int) else TYPICAL_LENGTH
    width, channels = found.width, found.channels
    return length * width * (channels + rows), rows * channels * (length + width)


def _regrouped(b: Builder, inputs: Sequence[Value | None], scale: float) -> Value | None:
    query, key, value = (x for x in inputs[:3] if x is not None)
    keys, values = _projected(key), _projected(value)
    if keys is None or values is None:
        return None
    of_keys, of_values = _costs(query, key, keys), _costs(query, value, values)
    if of_keys is None or of_values is None:
        return None
    before, after = (keys.heads * (k + v) for k, v in zip(of_keys, of_values, strict=True))
    if before < LEAST_GAIN * after or before - after < LEAST_SAVING:
        return None
    return attend_by_products(b, inputs, scale, keys, values)


def _have_no_other_reader(*operands: Value) -> bool:
    return all(trace(x).is_exclusive for x in operands)


@rule(ATTENTION, fusion=FUSION)
def regroup_cross_attention(b: Builder, node: Node) -> Value | None:
    """Move the projections of keys and values to the queries' side, where that is cheaper."""
    if node.attrs["causal"] or not _have_no_other_reader(node[1], node[2]):
        return None
    return _regrouped(b, node.inputs, node.attrs["scale"])


@rule("MatMul", fusion=FUSION)
def regroup_unfused_cross_attention(b: Builder, node: Node) -> Outcome:
    """The same for a target that has no attention kernel, and so has fused none."""
    match = find_attention(node)
    if not isinstance(match, Match):
        return None
    if not _have_no_other_reader(match.first[int(match.keys_last)], node[1 - match.side]):
        return None
    result = replace_attention(b, node, match, _regrouped)
    return result if isinstance(result, Value) else None
