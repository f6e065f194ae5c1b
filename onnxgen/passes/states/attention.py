"""Finds attention over a cache that has just been written, and how much of it a mask shows."""

from __future__ import annotations

from dataclasses import dataclass

from irsource.split_states import Layout
from onnxgen.analysis.view_tracing import advance, trace
from onnxgen.analysis.views import View
from onnxgen.building.builder import END, Builder
from onnxgen.ir.dims import at_most
from onnxgen.ir.dtypes import F32, I64
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.attention.fuse import ATTENTION, attention
from onnxgen.passes.states.slices import read_bounds
from onnxgen.passes.states.writes import CACHE_WRITE
from onnxgen.recipes.slicing import Entry
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.operators import MASK_LEVEL

# For a shorter cache, finding the visible keys costs more than skipping the others saves.
LONGEST_UNTRIMMED = 128


@dataclass(frozen=True)
class CacheRead:
    """Keys or values [B, G, T, D] that are the positions `:stop` of what `write` gives.

    `view` arranges the cache as [B, G, positions, D]. `nodes` lead from the write to the reader.
    """

    write: Node
    view: View
    stop: Entry
    nodes: tuple[Node, ...]

    @property
    def capacity(self) -> int:
        return int(self.write[0].shape[self.write.attrs["axis"]])

    def layout(self, length: int) -> Layout:
        """How to arrange a tensor like the cache, but with `length` positions, as `view` does."""
        order, (positions,) = self.view.base_order, self.view.axes[2]
        sizes = [length if factor == positions else factor.size for factor in order]
        shape = tuple(size for size in sizes if isinstance(size, int))
        return Layout(shape, tuple(map(order.index, self.view.factors)))


def cache_read(x: Value) -> CacheRead | None:
    """`x` as the first positions of a cache that has just been written, if it is that."""
    after = trace(x)
    cut = after.base.made_by("Slice")
    before = trace(cut[0]) if cut else after
    write = before.base.made_by(CACHE_WRITE)
    if write is None:
        return None
    view: View | None = before.view
    stop: Entry = END
    nodes = before.nodes
    positions = before.view.from_axis(write.attrs["axis"])
    if [factor.size for factor in positions] != [write[0].dims[write.attrs["axis"]]]:
        return None
    if cut:
        bounds = read_bounds(cut) or []
        partial = [axis for axis, c in enumerate(bounds) if not c.is_whole(cut[0].dims[axis])]
        if len(partial) != 1 or before.view.axes[axis := partial[0]] != positions:
            return None
        if (bounds[axis].start, bounds[axis].step) != (0, 1):
            return None
        positions = (positions[0]._replace(size=cut.output.dims[axis]),)
        view = before.view.with_axis(axis, positions)
        for node in after.nodes:
            view = view and advance(view, node)
        stop, nodes = bounds[axis].stop, (*nodes, cut, *after.nodes)
    if view is None or view.axes[2] != positions:
        return None
    return CacheRead(write, view, stop, nodes)


def visible_lengths(b: Builder, bias: Value, capacity: int) -> Value:
    """For each row of a mask [B, H, S, T], one more than the last key that has any weight: [S].

    A row that hides all keys alike hides none, so it sees the whole cache, as in the source.
    The lengths are fp32, since a maximum of int64 takes many nodes.
    """
    bias = b.cast(bias, F32)
    is_hidden = b.LessOrEqual(b.Sub(bias, b.reduce("ReduceMax", bias, [3])), MASK_LEVEL)
    ends = b.slice(b.Add(b.arange(capacity, F32), 1), 0, 0, bias.dims[3])
    return b.reduce("ReduceMax", b.Where(is_hidden, 0, ends), [0, 1, 3], False)


def longest(b: Builder, lengths: Value) -> Value:
    """The largest of `visible_lengths`, as int64 [1]."""
    return b.cast(b.reduce("ReduceMax", lengths, [0]), I64)


def attend_to_first(b: Builder, inputs: list[Value], length: Value, scale: float) -> Value:
    """Attention over the first `length` keys, of a query, keys, values and a mask."""
    query, key, value, bias = inputs
    key = b.Slice(key, [0], length, [2])
    value = b.refine(b.Slice(value, [0], length, [2]), [None, None, key.dims[2], None])
    bias = b.refine(b.Slice(bias, [0], length, [3]), [None, None, None, key.dims[2]])
    return attention(b, [query, key, value, bias], scale)


@rule(ATTENTION)
def skip_hidden_keys(b: Builder, node: Node) -> Value | None:
    """Attend only up to the last key that the mask shows.

    A model of static shapes attends to its whole cache, most of which the mask hides.
    """
    read, bias = cache_read(node[1]), node.optional(3)
    if read is None or bias is None or node.attrs["causal"]:
        return None
    if not bias.dims[3] == node[1].dims[2] == read.capacity or at_most(
        read.capacity, LONGEST_UNTRIMMED
    ):
        return None
    length = longest(b, visible_lengths(b, bias, read.capacity))
    return attend_to_first(b, node.operands, length, node.attrs["scale"])
