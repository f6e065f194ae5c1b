"""A faster form for a convolution whose weights prove to be a windowed Fourier transform."""

from __future__ import annotations

import math

import numpy as np

from irsource.arrays import Array
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dims import Dim
from onnxgen.ir.dtypes import F32
from onnxgen.ir.graph import CONTRIB, Node, Value, remove_if_dead
from onnxgen.rewriting.driver import replace
from onnxgen.rewriting.rules import Declined, Outcome, Rule, rule
from onnxgen.semantics.accessors import conv_attributes, slices_of
from onnxgen.targets.cpu.dft_factors import Factors, factor

LEAST_TAPS = 128
LEAST_FILTERS = 64
MOST_WEIGHTS = 1 << 25
MOST_HOPS_PER_FRAME = 32
# The extra copies cost about as much as this many products for each number that they move.
COPY_COST = 16
# As measured: the share of the products, and their number in one run, that must be saved to gain.
LEAST_SHARE_SAVED = 0.43
LEAST_SAVED = 1_500_000


@rule("Conv", fusion="dft")
def factor_filter_bank(b: Builder, node: Node) -> Outcome:
    axis = _time_axis(node)
    if axis is None:
        return None
    convs = _same_framing(b, node)
    count, taps = sum(conv[1].shape[0] for conv in convs), node[1].shape[axis]
    if count < LEAST_FILTERS or count * taps > MOST_WEIGHTS:
        return None
    attrs = conv_attributes(node)
    hop, before = attrs.strides[axis - 2], attrs.pads[axis - 2]
    frames = node.output.dims[axis]
    if taps > hop * MOST_HOPS_PER_FRAME:
        return Declined("its frames overlap too much")
    filters = np.concatenate([_stored(b, conv[1]).reshape(-1, taps) for conv in convs])
    (used,) = np.nonzero(filters.any(0))
    if not np.isfinite(filters).all() or len(used) < LEAST_TAPS // 2:
        return None
    factors = factor(filters[:, used[0] : used[-1] + 1].astype(np.float64))
    if factors is None:
        return Declined("its weights are neither a windowed DFT to fp32 accuracy nor symmetric")
    saved = filters.size - _cost(factors)
    is_brief = d.at_most(saved * frames * node[0].dims[0], LEAST_SAVED)
    if is_brief or saved < LEAST_SHARE_SAVED * filters.size:
        return Declined("it is too small for another form to pay")
    signal = b.reshape(node[0], [node[0].dims[0], node[0].dims[axis]])
    framed = _frames(b, signal, int(used[0]) - before, int(factors.taps.max()) + 1, hop, frames)
    own, *others = _results(b, convs, _transform(b, framed, factors), factors.rows)
    for conv, result in zip(convs[1:], others, strict=True):
        replace(b, conv.output, result)
        remove_if_dead(conv)
    return own


def _time_axis(node: Node) -> int | None:
    """The one axis along which long constant filters slide over a single channel."""
    x, weight = node[0], node[1]
    if x.dtype != F32 or x.is_constant or x.dims[1] != 1 or node.exact_types:
        return None
    attrs = conv_attributes(node)
    is_plain = max(attrs.dilations) == 1 and not attrs.auto_pad
    if not (is_plain and weight.is_constant and weight.is_static):
        return None
    axis = max(range(2, x.rank), key=weight.shape.__getitem__)
    others = [other for other in range(2, x.rank) if other != axis]
    is_flat = all(x.dims[i] == node.output.dims[i] == 1 and not attrs.pads[i - 2] for i in others)
    is_long = math.prod(weight.shape[2:]) == weight.shape[axis] >= LEAST_TAPS
    return axis if is_flat and is_long else None


def _same_framing(b: Builder, node: Node) -> list[Node]:
    """`node`, then the later convolutions of the same frames: cosines and sines may be apart."""
    others = [
        user
        for user in node[0].users
        if user is not node
        and (user.op, user.attrs) == (node.op, node.attrs)
        and user[0] is node[0]
        and user[1].dims[1:] == node[1].dims[1:]
        and _time_axis(user)
        # A later bias may not have been computed yet.
        and (user.optional(2) is None or user[2].is_constant)
    ]
    if b.graph is not b.main or not others:
        return [node]
    earlier = set(b.main.walk())
    return [node, *(other for other in others if other not in earlier)]


def _stored(b: Builder, constant: Value) -> Array:
    array = b.known(constant)
    assert array is not None
    return array


def _cost(factors: Factors) -> int:
    lanes, middle, _ = factors.first.shape
    moved = factors.taps.size + lanes * middle + len(factors.rows)
    return int(factors.first.size + factors.second.size + COPY_COST * moved)


def _frames(b: Builder, signal: Value, start: int, taps: int, hop: int, count: Dim) -> Value:
    """`[batch, samples]` as `[taps, batch, count]`. Samples outside the signal are zero.

    With one column for each hop, a frame is a few neighbouring columns, so no gather is needed.
    """
    batch, samples = signal.dims
    hops = -(-taps // hop)
    columns = count + hops - 1
    padded = b.Pad(signal, [0, -start, 0, columns * hop + start - samples])
    table = b.swap_last_axes(b.reshape(padded, [batch * columns, hop]))
    table = b.reshape(table, [hop, batch, columns])
    parts = [
        b.Slice(table, [0, shift], [taps - shift * hop, shift + count], [0, 2])
        for shift in range(hops)
    ]
    return b.concat([b.refine(part, [None, batch, count]) for part in parts], 0)


def _transform(b: Builder, framed: Value, factors: Factors) -> Value:
    """`[taps, batch, count]` as `[batch, results, count]`."""
    _, batch, count = framed.dims
    if not np.array_equal(factors.taps.ravel(), np.arange(factors.taps.size)):
        framed = b.Gather(framed, factors.taps.ravel())
    for matrices in factors.first, factors.second:
        groups, height, width = matrices.shape
        # transBatchB reads `[width, groups, frames]` in place as one matrix for each group.
        (framed,) = b.append(
            CONTRIB + "FusedMatMul",
            [b.constant(matrices, F32), b.reshape(framed, [width, groups, batch * count])],
            [(F32, [groups, height, batch * count])],
            {"transBatchB": 1},
        )
    if batch == 1:
        return b.reshape(framed, [1, groups * height, count])
    return b.transpose(b.reshape(framed, [groups * height, batch, count]), [1, 0, 2])


def _results(b: Builder, convs: list[Node], spectrum: Value, rows: Array) -> list[Value]:
    results = []
    for conv in convs:
        own, rows = np.split(rows, [conv[1].shape[0]])
        y = b.Gather(spectrum, own, axis=1)
        if (bias := conv.optional(2)) is not None:
            column = _stored(b, bias)[:, None] if bias.is_constant else b.unsqueeze(bias, [1])
            y = b.Add(y, column)
        results.append(b.refine(b.reshape(y, conv.output.dims), conv.output.dims))
    return results


@rule("Slice")
def gather_only_the_slice(b: Builder, node: Node) -> Outcome:
    """Slice the indices of a Gather, so that real and imaginary parts are copied only once."""
    gather = node[0].made_by("Gather")
    if gather is None or gather[1].rank != 1:
        return None
    axis = node[0].axis(gather.attrs.get("axis", 0))
    if list(slices_of(node) or ()) != [axis] or node.output.is_constant:
        return None
    if not all(user.op == "Slice" for user in node[0].users):
        return None
    rows = b.Slice(gather[1], node[1], node[2], [0], node.optional(4))
    return b.Gather(gather[0], rows, axis=axis) if rows.is_constant else None


RULES: list[Rule] = [factor_filter_bank, gather_only_the_slice]
