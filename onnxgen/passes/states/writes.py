"""Turns a write of consecutive positions of a part into a pseudo-op, and that into ONNX.

CACHE_WRITE(cache, update, positions) has the attribute `axis`. The positions are consecutive, lie
inside the cache, and are as many as `update` is long on that axis.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from onnxgen.building.builder import Builder
from onnxgen.ir.dims import Dim
from onnxgen.ir.graph import FUSED, Node, Value, redirect, remove_if_dead
from onnxgen.passes.states.lengths import Lengths, members, slice_length
from onnxgen.passes.states.parts import Ports
from onnxgen.recipes.slice_update import SLICE_UPDATE, scatter_slice, written_bounds
from onnxgen.recipes.slicing import Bounds, slice_axes
from onnxgen.rewriting.driver import Rewriter
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.operators import RESHAPES

CACHE_WRITE = f"{FUSED}CacheWrite"


@dataclass(frozen=True)
class _Window:
    """The positions `cut` of an axis of `capacity`. All layers usually write the same window."""

    capacity: int
    cut: Bounds

    def is_broadcast_of(self, other: _Window) -> bool:
        """Whether this is `other`, with its tokens counted after a broadcast against a mask."""
        mine, theirs = slice_length(self.cut), slice_length(other.cut)
        if mine is None or theirs is None or isinstance(theirs, int):
            return False
        shares_end = self.cut.start == other.cut.start or self.cut.stop == other.cut.stop
        return shares_end and self.capacity == other.capacity and members(theirs) < members(mine)


@rule(SLICE_UPDATE)
def lower_slice_update(b: Builder, node: Node) -> Value:
    return b.refine(scatter_slice(b, node[0], node[1], written_bounds(node)), node.output.dims)


def mark_cache_writes(rewriter: Rewriter, ports: Ports) -> None:
    """Turn writes of a window into CACHE_WRITE. CSE must have made equal bounds one value."""
    b = rewriter.b
    writes: dict[Node, tuple[int, _Window]] = {}
    updates: dict[_Window, list[Dim]] = {}
    for node in b.main.walk():
        if found := _window(node, ports):
            axis, own = found
            window = next((w for w in updates if own.is_broadcast_of(w)), own)
            writes[node] = axis, window
            updates.setdefault(window, []).append(node[1].dims[axis])
            if window != own:
                updates[window] += filter(None, [slice_length(own.cut)])
    lengths = {w: Lengths.of(b, w.capacity, w.cut, sizes) for w, sizes in updates.items()}
    positions: dict[_Window, Value] = {}

    @rule(SLICE_UPDATE)
    def mark_cache_write(b: Builder, node: Node) -> Value | None:
        if node not in writes:
            return None
        axis, window = writes[node]
        if window not in positions:
            positions[window] = _checked_positions(b, window, lengths[window], node[1], axis)
        inputs = [node[0], node[1], positions[window]]
        return b.append(CACHE_WRITE, inputs, [(node[0].dtype, node[0].dims)], {"axis": axis})[0]

    rewriter.run([mark_cache_write], required=True)
    for proven in lengths.values():
        proven.simplify(b.main)
    _drop_reshapes_around_writes(b, ports)


def _window(node: Node, ports: Ports) -> tuple[int, _Window] | None:
    if node.op != SLICE_UPDATE or not node[0].is_static:
        return None
    cache, cuts = node[0], written_bounds(node)
    partial = [axis for axis, cut in enumerate(cuts) if not cut.is_whole(cache.dims[axis])]
    while earlier := cache.made_by(*RESHAPES, "Cast", SLICE_UPDATE):
        cache = earlier[0]
    if len(partial) != 1 or cuts[partial[0]].step != 1 or not ports.part_of(cache):
        return None
    return partial[0], _Window(node[0].shape[partial[0]], cuts[partial[0]])


def _checked_positions(
    b: Builder, window: _Window, lengths: Lengths, update: Value, axis: int
) -> Value:
    """The positions of the window, computed so that a write that does not fit fails.

    A Slice clamps its bounds, so reshaping its result to the update's length is the check.
    """
    positions = slice_axes(b, b.arange(window.capacity), {0: window.cut})
    site = b.site and replace(b.site, name="the write must lie inside the cache")
    with b.at(site), b.exact_types():
        count = (
            b.sizes([lengths.count])
            if lengths.is_readable
            else b.Shape(update, start=axis, end=axis + 1)
        )
        positions = b.Reshape(positions, count, allowzero=1)
        for size in lengths.broadcast_inputs:
            positions = b.Reshape(b.Expand(positions, b.sizes([size])), count, allowzero=1)
    return b.refine(positions, [lengths.count])


def window_of(positions: Value) -> Bounds | None:
    """The bounds with which `positions` were cut from all those of the cache."""
    while positions.node and positions.node.exact_types:
        positions = positions.node[0]
    cut = positions.made_by("Slice")
    return Bounds(cut[1], cut[2]) if cut else None


def _drop_reshapes_around_writes(b: Builder, ports: Ports) -> None:
    """Give a part the shape in which it is written: only then can the write be in place."""
    for part in ports.parts:
        result = ports.output(part.output_name)
        reshape = result.made_by(*RESHAPES)
        write = reshape[0].made_by(CACHE_WRITE) if reshape else None
        before = write[0].made_by(*RESHAPES) if write else None
        if reshape and write and before and part.input.users == [before]:
            part.input.dims = write[0].dims
            redirect(before.output, part.input)
            ports.set_output(part.output_name, write.output)
            remove_if_dead(before)
            remove_if_dead(reshape)


@rule(CACHE_WRITE)
def scatter_into_cache(b: Builder, node: Node) -> Value:
    """Lower to ScatterND, which copies only the update if its input and output alias."""
    cache, update, positions = node.operands
    axis = node.attrs["axis"]
    grid = [*cache.dims[:axis], positions.dims[0], 1]
    columns = [
        b.expand(b.reshape(numbers, [numbers.size, *[1] * (axis + 1 - index)]), grid)
        for index, numbers in enumerate([*map(b.arange, cache.dims[:axis]), positions])
    ]
    return b.ScatterND(cache, b.concat(columns, -1), update)
