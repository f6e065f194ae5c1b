"""Finds the layers that tracing has left open to two readings at another height or width.

A resize from 16 to 8 was written either with the factor 1/2 or with the size 8, and the traced
source is the same. The rebuilt graph takes such a layer to slide or scale with the image. That
reading is confirmed when the result is added or joined to a tensor that is free of doubt, as in a
skip connection, because only then did the original fit together at other sizes. Any other such
layer gets a warning, and a pool that looks adaptive is refused.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from irsource.frontend import Site
from onnxgen.dynamic_shapes.axis_factors import (
    CONVOLUTIONS,
    POOLS,
    AxisFactor,
    NotDynamic,
    margins,
    pads,
    reach,
    stride,
)
from onnxgen.dynamic_shapes.copying import Copier
from onnxgen.ir.graph import Graph, Node, Value
from onnxgen.recipes.adaptive_pooling import ADAPTIVE_POOL
from onnxgen.semantics.accessors import slices_of
from onnxgen.semantics.operators import BROADCASTING, RESHAPES

# Adaptive pools rarely have more windows than this on an axis.
_MOST_BINS = 8
_ADAPTIVE = "looks like an adaptive pool to {} windows, whose kernel changes with the size"


@dataclass(frozen=True)
class _Doubt:
    """A layer with two readings. `reason` follows the operator's name.

    A sliding window that comes next and spans more than `cleared_beyond` elements shows that the
    layer is an ordinary part of a convolutional network. `bins` counts a small pool's windows.
    """

    node: Node
    reason: str
    cleared_beyond: int | None = None
    bins: int | None = None


def review(graph: Graph, rebuilt: Copier) -> Iterator[tuple[str, Site | None]]:
    """The warnings for `graph`, whose values have been given their axis factors in `rebuilt`."""
    unresolved: dict[_Doubt, None] = {}
    # For each value, the latest doubtful layers that decided its size.
    latest: dict[Value, set[_Doubt]] = {}
    slid_over: set[_Doubt] = set()
    for node in graph.nodes:
        sized = [x for x in node.operands if rebuilt[x].factors]
        if not sized:
            continue
        before = [latest.get(x, set()) & unresolved.keys() for x in sized]
        pending = set().union(*before)
        factor = rebuilt[sized[0]].factors[0]
        if node.op in (*BROADCASTING, "Concat") and not all(before):
            cleared = pending
        else:
            cleared = {doubt for doubt in pending if _is_cleared_by(node, factor, doubt)}
        unresolved = {doubt: None for doubt in unresolved if doubt not in cleared}
        if _span(node, factor) > 1:
            slid_over |= pending
            pending = {doubt for doubt in pending if doubt.node.op not in POOLS}
        for doubt in pending if node.op == "Resize" else ():
            if doubt.bins and not doubt.cleared_beyond:  # It is enlarged again, as in a pyramid.
                raise _refusal(doubt)
        if own := _doubt(node, factor, rebuilt[node.output].factors):
            if own.bins and _is_idle(node):  # No one writes a pool that does nothing.
                raise _refusal(own)
            pending = {own}
            unresolved[own] = None
        latest.update(dict.fromkeys(node.outputs, pending))
    for doubt in unresolved:
        # A 2x2 pool is ordinary if it takes maxima, or if more windows follow as in DenseNet.
        is_ordinary = doubt.cleared_beyond or doubt in slid_over
        if doubt.bins and (max(doubt.node.attrs["kernel_shape"]) > 2 or not is_ordinary):
            raise _refusal(doubt)
        yield doubt.reason, doubt.node.site
    yield from _fixed_enlargements(graph, rebuilt)


def _fixed_enlargements(graph: Graph, rebuilt: Copier) -> Iterator[tuple[str, Site | None]]:
    """Warn where a pooled tensor is enlarged to the image's size, and never meets the image."""
    values = (*graph.inputs, *(node.output for node in graph.nodes))
    extents = {factor.extent for x in values for factor in rebuilt[x].factors}
    followed = {old for old, _ in rebuilt.variants}
    for node in graph.nodes:
        result = node.output
        if node.op in ("Expand", "Resize", "Tile") and not result.is_constant:
            pairs = zip(reversed(node[0].dims), reversed(result.dims[2:]), strict=False)
            is_like_image = any(old != new and new in extents for old, new in pairs)
            if is_like_image and not rebuilt[result].factors and result not in followed:
                yield "is taken to give a fixed size, but may have followed the input's", node.site


def _refusal(doubt: _Doubt) -> NotDynamic:
    refusal = NotDynamic(_ADAPTIVE.format(doubt.bins))
    refusal.site = doubt.node.site
    return refusal


def _span(node: Node, factor: AxisFactor) -> int:
    """How many elements a convolution or a pool reads at once along the factor's axis."""
    is_window = node.op in (*CONVOLUTIONS, *POOLS) and factor.axis >= 2
    return reach(node, factor.axis) if is_window else 0


def _is_cleared_by(node: Node, factor: AxisFactor, doubt: _Doubt) -> bool:
    if doubt.cleared_beyond is None or _span(node, factor) <= doubt.cleared_beyond:
        return False
    if doubt.node.op == "Pad":  # The padding is this window's own.
        return pads(node, factor.axis) == (0, 0)
    return node.op in CONVOLUTIONS


def _doubt(node: Node, factor: AxisFactor, results: tuple[AxisFactor, ...]) -> _Doubt | None:
    op, axis = node.op, factor.axis
    if op == ADAPTIVE_POOL and node[0].dims[axis] == node.output.dims[axis]:
        is_strip = 1 in node.output.dims[2:]
        reason = "is taken to pool to a fixed size, but may have kept the size of that axis"
        return _Doubt(node, reason) if is_strip else None
    if not results:
        return None
    if op in RESHAPES and results[0].rate < factor.rate:
        reason = "is taken to make blocks of a fixed size, but may have made a fixed number of them"
        return _Doubt(node, reason, cleared_beyond=0)
    if op == "Resize" and (node[0].dims[axis] != node.output.dims[axis] or _is_idle(node)):
        return _Doubt(node, "is taken to resize by a factor, but may have resized to a fixed size")
    if op == "Slice" and _is_idle(node) and axis in (slices_of(node) or ()):
        return _Doubt(node, "is taken to keep the whole axis, but may have cropped to a fixed size")
    if op == "Slice" and node[0].dims[axis] != node.output.dims[axis]:
        is_part_of_layer = max(margins(node, axis)) < max(stride(node, axis), _overlap(node, axis))
        reason = "is taken to cut fixed margins, but may have cropped to a fixed size"
        return None if is_part_of_layer else _Doubt(node, reason)
    if op == "Pad" and node[0].dims[axis] != node.output.dims[axis]:
        amounts = pads(node, axis)
        return _padding_doubt(node, sum(amounts) if min(amounts) >= 0 else None)
    return _window_doubt(node, factor) if _span(node, factor) else None


def _overlap(crop: Node, axis: int) -> int:
    """The reach of the transposed convolution whose padding a Slice removes, or else 0."""
    x = crop[0]
    while earlier := x.made_by("Slice"):
        x = earlier[0]
    return reach(x.node, axis) if x.node and x.made_by("ConvTranspose") and axis >= 2 else 0


def _is_idle(node: Node) -> bool:
    return node[0].dims == node.output.dims


def _padding_doubt(node: Node, cleared_beyond: int | None) -> _Doubt:
    reason = "is taken to add fixed margins, but may have padded to a fixed size or to a multiple"
    return _Doubt(node, reason, cleared_beyond)


def _window_doubt(node: Node, factor: AxisFactor) -> _Doubt | None:
    axis, span = factor.axis, reach(node, factor.axis)
    before, after = (0, 0) if "auto_pad" in node.attrs else pads(node, axis)
    if before + after + (before != after) > span:  # A pad has been folded into the window.
        return _padding_doubt(node, None)
    if node.op not in POOLS or before or after or (span == 1 and not _is_idle(node)):
        return None
    hop = stride(node, axis)
    count = (factor.extent - span) // hop + 1
    reason = "is taken to have a fixed kernel, but may have been an adaptive pool"
    # Exporters give an adaptive pool this stride, and the kernel that reaches the end with it.
    fits = hop == factor.extent // count and span == factor.extent - (count - 1) * hop
    is_small = count <= _MOST_BINS
    if not fits or (span != hop and not (is_small and node.op == "AveragePool")):
        return _Doubt(node, reason) if 2 * span > factor.extent > _MOST_BINS else None
    is_usual = span == 2 and (node.op == "MaxPool" or not is_small)
    return _Doubt(node, reason, 1 if is_usual else None, count if is_small else None)
