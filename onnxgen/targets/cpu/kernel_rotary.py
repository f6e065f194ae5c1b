"""Hands the rotary embedding of queries and keys to GroupQueryAttention."""

from __future__ import annotations

from onnxgen.analysis.view_tracing import trace
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import product
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.rotary import SWAP_HEADS_AND_SEQUENCE
from onnxgen.passes.states.slices import read_bounds
from onnxgen.passes.states.writes import window_of
from onnxgen.recipes.slicing import Bounds
from onnxgen.semantics.operators import RESHAPES
from onnxgen.targets.attention import join_heads

# The rotated width must be a multiple of this.
ROTARY_MULTIPLE = 16


def _before_rotation(b: Builder, x: Value) -> tuple[Value, Node] | None:
    """For `x` [B, H, S, D], the RotaryEmbedding that makes it, and its input as [B, S, H * D]."""
    found, (batch, heads, length, width) = trace(x), x.dims
    rotary = found.base.made_by("RotaryEmbedding")
    if rotary is None or len(rotary.inputs) != 3:
        return None
    if found.base.dims == x.dims and found.view.is_reshape:
        return join_heads(b, rotary[0]), rotary
    is_joined = found.base.dims == (batch, length, heads * width)
    if is_joined and found.view.transposed(SWAP_HEADS_AND_SEQUENCE).is_reshape:
        return (rotary[0], rotary) if rotary.attrs["num_heads"] == heads else None
    return None


def take_rotation(b: Builder, query: Value, key: Value) -> tuple[Value, Value, Node | None]:
    """The kernel's query and key, and the rotary embedding that it should apply to both."""
    first, second = _before_rotation(b, query), _before_rotation(b, key)
    if first and second and query.dims[0] == 1:
        forms = [(n.inputs[1:], n.attrs | {"num_heads": 0}) for n in (first[1], second[1])]
        if forms[0] == forms[1] and 2 * first[1][1].dims[2] % ROTARY_MULTIPLE == 0:
            return first[0], second[0], first[1]
    return join_heads(b, query), join_heads(b, key), None


def rotary_table(b: Builder, rows: Value, positions: Value, capacity: int) -> Value:
    """A table by position, as the kernel needs, that has `rows` [1, S, D / 2] at `positions`."""
    if table := _sliced_table(rows, window_of(positions), capacity):
        return b.slice(b.reshape(table, [capacity, table.dims[-1]]), 1, 0, rows.dims[2])
    pads = b.concat([b.Gather(positions, [0]), b.sizes([0, 0, 0])], 0)
    return b.Pad(b.squeeze(rows, [0]), pads)


def _sliced_table(rows: Value, window: Bounds | None, capacity: int) -> Value | None:
    """The constant with a row for each position, from which `window` cuts the start of `rows`."""
    while window and (node := rows.made_by("Expand", "Slice", *RESHAPES)) and node[0].rank:
        table, cuts = node[0], read_bounds(node) if node.op == "Slice" else []
        if cuts is None or (not cuts and table.dims[-1] != rows.dims[-1]):
            return None
        if cuts and (cuts[-1].start, cuts[-1].step) != (0, 1):
            return None
        pairs = zip(cuts[:-1], table.dims, strict=False)
        if partial := [(cut, size) for cut, size in pairs if not cut.is_whole(size)]:
            is_table = table.is_constant and product(table.dims[:-1]) == capacity
            return table if is_table and partial == [(window, capacity)] else None
        rows = table
    return None
