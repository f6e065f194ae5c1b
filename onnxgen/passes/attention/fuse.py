"""Replaces a matched attention by a pseudo-op, for which each target picks a kernel.

ATTENTION(query [B, H, S, D], key [B, G, T, D], value [B, G, T, E], bias) gives [B, H, S, E].
G divides H. The optional bias broadcasts to [B, H, S, T]. Attributes: `scale`, `causal`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from onnxgen.analysis.views import View, size_of
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import Dim, Dims, differ, product
from onnxgen.ir.dtypes import BOOL, F16, F32, U8
from onnxgen.ir.graph import FUSED, Node, Value
from onnxgen.passes.attention.bias_size import bias_size
from onnxgen.passes.attention.match import ABSORBING, Bias, Fill, Match, find_attention
from onnxgen.rewriting.rules import Declined, rule
from onnxgen.semantics.evaluation import small_contents
from onnxgen.semantics.operators import MASK_LEVEL

ATTENTION = f"{FUSED}Attention"
# Adding this in fp32 rounds away scores of up to 32.
BLURRING = -1e9
LARGEST_MASK_READ = 1 << 24

# Emits attention from the inputs and the scale of the pseudo-op, or gives None.
Compute = Callable[[Builder, Sequence[Value | None], float], Value | None]


def attention(
    b: Builder, inputs: Sequence[Value | None], scale: float, causal: bool = False
) -> Value:
    """Add the attention pseudo-op. `inputs` are the query, key, value and an optional bias."""
    query, _, value, *_ = inputs
    assert query is not None and value is not None
    result = (query.dtype, (*query.dims[:3], value.dims[3]))
    return b.append(ATTENTION, inputs, [result], {"scale": float(scale), "causal": causal})[0]


@rule("MatMul", fusion="attention")
def fuse_attention(b: Builder, node: Node) -> Value | Declined | None:
    """Fuse the attention that ends in this product of probabilities and values."""
    match = find_attention(node)
    return replace_attention(b, node, match, attention) if isinstance(match, Match) else match


def replace_attention(
    b: Builder, node: Node, match: Match, compute: Compute
) -> Value | Declined | None:
    """Bring a matched attention into the form of the pseudo-op, and let `compute` emit it."""
    left, right = match.first[0], b.swap_last_axes(match.first[1])
    query, key = (left, right) if match.keys_last else (right, left)
    value = b.swap_last_axes(node[0]) if match.side else node[1]
    if declined := _reason_to_decline(match, node, query, key, value):
        return declined
    rank = match.first.output.rank
    *batch, rows, columns = (size_of(match.view.from_axis(axis)) for axis in range(rank))
    heads = _Heads(b, match, batch)
    dtype = max(query.dtype, value.dtype)
    query, key = (heads.like_scores(b.cast(x, dtype)) for x in (query, key))
    query = b.expand(query, [*query.dims[:2], rows if match.keys_last else columns, query.dims[3]])
    value = heads.whole(value, node.output.dims[:-2])
    for gain in match.gains:
        factor = heads.mask(gain.value, gain.view)
        if factor is None or factor.dims[-1] != 1 or factor.dtype != dtype:
            return Declined("a tensor multiplies the scores that cannot scale the queries instead")
        query = b.op(gain.op, query, factor)
    combine = _combine_wide_masks if _has_wide_masks(match, query) else _combine_masks
    masks = combine(b, match, heads, query)
    if isinstance(masks, Declined):
        return masks
    bias, has_keys = masks
    if has_keys and not match.zeroed:
        # A fully masked row gets uniform weights in the source. A zero query gives the same.
        query = b.Mul(query, has_keys)
    result = compute(b, [query, key, b.cast(value, dtype), bias], match.scale)
    if result is None:
        return None
    if has_keys and match.zeroed:
        result = b.Mul(result, has_keys)
    result = b.swap_last_axes(result) if match.side else result
    return b.cast(b.reshape(result, node.output.dims), node.output.dtype)


def _reason_to_decline(
    match: Match, second: Node, query: Value, key: Value, value: Value
) -> Declined | None:
    """Why a kernel would be wrong or slower for this match, if it would."""
    if not {query.dtype, value.dtype} <= {F16, F32}:
        return Declined("ONNX Runtime has attention kernels for fp16 and fp32 only")
    if not 0 < match.scale < math.inf:
        return Declined("its scale is not positive")
    if key.is_constant and value.is_constant:
        return Declined("its keys and values are weights, for which plain products are faster")
    is_empty = 0 in (query.size, key.size, value.size)
    if not isinstance(query.dims[-1] * value.dims[-1], int) or is_empty:
        return Declined("its head size is dynamic, or it is empty")
    if any(map(differ, second.output.dims[-3::-1], (*match.view.dims[-3::-1], *[1] * value.rank))):
        return Declined("the values have more heads than the scores")
    fills = [mask.number for mask in match.masks if isinstance(mask, Fill)]
    if not all(number <= MASK_LEVEL for number in fills):
        return Declined(f"masked scores become {max(fills):g}, which still has weight")
    if not all(_stays_apart_from_biases(match, number) for number in fills):
        return Declined("a second mask could give weight back to the masked scores")
    return None


def _stays_apart_from_biases(match: Match, fill: float) -> bool:
    """Whether adding `fill` to scores does what replacing them does, whatever the biases hold.

    Where an added mask lowers all the other keys of a query as far, the filled keys get weight
    again. The source weighs them alike, but a kernel would still see their scores.
    """
    if fill <= ABSORBING and not match.zeroed:
        return True
    biases = [mask for mask in match.masks if isinstance(mask, Bias)]
    reach = sum(abs(bias.scale) * bias_size(bias.value, LARGEST_MASK_READ) for bias in biases)
    return reach < -max(fill, ABSORBING) / 2


class _Heads:
    """Reshapes the leading axes of each operand, however many, to [batch, heads]."""

    def __init__(self, b: Builder, match: Match, batch: Sequence[Dim]) -> None:
        self.b, self.match = b, match
        # The products may use [B * H, S, T] while a mask is added on [B, H, S, T].
        apart = [batch, *(mask.view.dims[:-2] for mask in match.masks)]
        finest = max((dims for dims in apart if product(dims) == product(batch)), key=len)
        self.batch, self.heads = product(finest[:1]), product(finest[1:])
        if not isinstance(self.heads, int):
            self.batch, self.heads = product(batch), 1

    def whole(self, x: Value, leading: Sequence[Dim]) -> Value:
        """Broadcast `x` to the axes `leading`, and regroup those as [batch, heads]."""
        x = self.b.expand(x, [*leading, *x.dims[-2:]])
        return self.b.reshape(x, [self.batch, self.heads, *x.dims[-2:]])

    def like_scores(self, x: Value) -> Value:
        """A query or key, broadcast as the scores were by the first product and by masks."""
        b, match, matrix = self.b, self.match, x.dims[-2:]
        leading = match.first.output.dims[:-2]
        factors = [factor for factor in match.view.base_order if factor.path[0] < len(leading)]
        if not any(factor.path in match.unmasked_sizes for factor in factors):
            return self.whole(x, leading)
        before = [match.unmasked_sizes.get(factor.path, factor.size) for factor in factors]
        x = b.reshape(b.expand(x, [*leading, *matrix]), [*before, *matrix])
        return self.whole(x, [factor.size for factor in factors])

    def mask(self, x: Value, view: View) -> Value | None:
        """Rearrange a tensor that broadcasts against `view` to broadcast against [B, H, S, T]."""
        b, rank = self.b, self.match.first.output.rank
        sizes: list[Dim] = []
        for factors, size in zip(view.axes, (1,) * (len(view.axes) - x.rank) + x.dims, strict=True):
            if len(factors) > 1 and size not in (1, size_of(factors)):
                return None
            sizes += [size if size == 1 or len(factors) == 1 else f.size for f in factors]
        order = [view.factors.index(factor) for factor in view.base_order]
        x = b.transpose(b.reshape(x, sizes), order)
        leading = [factor.size for factor in view.base_order if factor.path[0] < rank - 2]
        cut = next((i for i in range(len(leading) + 1) if product(leading[:i]) == self.batch), None)
        counts = [len(leading)] if cut is None else [cut, len(leading) - cut]
        counts += [len(view.from_axis(rank - 2)), len(view.from_axis(rank - 1))]
        x = self._grouped(x, tuple(factor.size for factor in view.base_order), counts)
        if cut is None:
            x = b.reshape(
                x, [*([1, 1] if x.dims[0] == 1 else [self.batch, self.heads]), *x.dims[1:]]
            )
        return x if self.match.keys_last else b.swap_last_axes(x)

    def _grouped(self, x: Value, full: Dims, counts: Sequence[int]) -> Value:
        """Merge groups of `counts` axes. A partly broadcast group, as [1, H], is expanded."""
        expanded: list[Dim] = []
        joined = []
        for count in counts:
            run = slice(len(expanded), len(expanded) + count)
            expanded += x.dims[run] if count == 1 or set(x.dims[run]) == {1} else full[run]
            joined.append(product(expanded[run]))
        return self.b.reshape(self.b.expand(x, expanded), joined)


def _combine_masks(
    b: Builder, match: Match, heads: _Heads, query: Value
) -> tuple[Value | None, Value | None] | Declined:
    """The masks as one additive bias, and per query 1 if any key is unmasked, else 0."""
    bias = kept = None
    # -inf can give NaN, so it is kept only where it must stay below a second mask's fill.
    is_layered = len(match.masks) > 1 and not match.zeroed
    for mask in match.masks:
        x = heads.mask(mask.value if isinstance(mask, Bias) else mask.condition, mask.view)
        if x is None:
            return Declined("a mask's sizes cannot be proven to fit the scores")
        if isinstance(mask, Bias):
            x = x if mask.floor == -math.inf else b.Max(x, mask.floor)
            x, visible = _in_type_of(b, x if mask.scale == 1 else b.Mul(x, mask.scale), query)
            bias = b.Add(bias, x) if bias else x
        else:
            visible = x if mask.keep_when else b.Not(x)
            fill = b.scalar(max(mask.number, float(np.finfo(query.dtype).min)), query)
            if is_layered and mask.number == -math.inf:
                fill = b.scalar(-math.inf, query)
                # Avoid the source's NaN on a fully masked row: its -inf is often an overflow.
                if mask is match.masks[-1]:
                    fill = b.Where(b.cast(_any_in_row(b, visible), BOOL), fill, b.scalar(0, query))
            choices = [bias or b.scalar(0, query), fill]
            bias = b.Where(x, *(choices if mask.keep_when else choices[::-1]))
        kept = b.And(kept, visible) if kept and visible else kept or visible
    if kept is None:
        return bias, None
    known = small_contents(kept, LARGEST_MASK_READ)
    if known is not None and known.astype(BOOL).any(axis=-1).all():
        return bias, None
    return bias, b.cast(_any_in_row(b, kept), query.dtype)


def _has_wide_masks(match: Match, query: Value) -> bool:
    """Whether there are several masks, and fp16 queries cannot tell their levels apart."""
    lowest = float(np.finfo(F16).min)
    is_wide = any(
        mask.value.dtype != F16 if isinstance(mask, Bias) else -math.inf < mask.number < lowest
        for mask in match.masks
    )
    return query.dtype == F16 and is_wide and len(match.masks) > 1 and not match.zeroed


def _combine_wide_masks(
    b: Builder, match: Match, heads: _Heads, query: Value
) -> tuple[Value | None, Value | None] | Declined:
    """Combine the masks in fp32, and raise the highest of each row to 0 before narrowing them."""
    masks = _combine_masks(b, match, heads, b.cast(query, F32))
    if isinstance(masks, Declined) or masks[0] is None:
        return masks
    bias, has_keys = masks[0], masks[1]
    peak = b.Max(b.reduce("ReduceMax", bias, [-1]), float(np.finfo(F32).min))
    keeps_scores = b.cast(b.Greater(peak, BLURRING), F32)
    has_keys = b.Mul(has_keys, keeps_scores) if has_keys else keeps_scores
    return _in_type_of(b, b.Sub(bias, peak), query)[0], b.cast(has_keys, F16)


def _any_in_row(b: Builder, flags: Value) -> Value:
    return b.reduce("ReduceMax", b.cast(flags, U8), [-1])


def _in_type_of(b: Builder, bias: Value, query: Value) -> tuple[Value, Value | None]:
    """Cast a mask to the query's type. Narrowing clamps it, so also return the unmasked places."""
    if bias.dtype.itemsize <= query.dtype.itemsize:
        return b.cast(bias, query.dtype), None
    finite = b.Max(bias, float(np.finfo(query.dtype).min))
    return b.cast(finite, query.dtype), b.Greater(bias, BLURRING)
