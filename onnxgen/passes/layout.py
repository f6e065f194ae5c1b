"""Shortens chains of reshapes and transposes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise

from onnxgen.analysis.view_tracing import REMEMBERED, plain_slice_of, trace, traces
from onnxgen.analysis.views import Factor, Step, View
from onnxgen.building.builder import Builder
from onnxgen.ir.graph import Node, Value
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.operators import RESHAPES, VIEWS

_steps_of = lru_cache(REMEMBERED)(View.shortest_steps)


def _apply_steps(b: Builder, x: Value, steps: Sequence[Step]) -> Value:
    for step in steps:
        x = b.reshape(x, step[1]) if step[0] == "Reshape" else b.transpose(x, step[1])
    return x


def apply_view(b: Builder, base: Value, view: View) -> Value:
    """Emit the shortest chain of reshapes and transposes that makes `view` from `base`."""
    return _apply_steps(b, base, _steps_of(view, base.dims))


def _cost(ops: Iterable[str]) -> int:
    """The cost of a chain of views. A transpose copies, while a reshape only costs a node."""
    return sum(100 if op == "Transpose" else 1 for op in ops)


def _removable(nodes: Sequence[Node]) -> list[str]:
    """The operators that become dead when the last of `nodes` is replaced."""
    ops = [nodes[-1].op]
    for node in reversed(nodes[:-1]):
        if not node.output.has_one_user:
            break
        ops.append(node.op)
    return ops


@rule(*VIEWS)
def shorten_view_chain(b: Builder, node: Node) -> Value | None:
    """Replace a chain of reshapes and transposes by a cheaper one with the same effect."""
    if node.op == "Reshape" and not node[0].made_by(*VIEWS) and node[0].dims != node.output.dims:
        return None  # Nothing is shorter than one Reshape.
    for found in traces(node.output)[:-1]:
        steps = _steps_of(found.view, found.base.dims)
        saved = _cost(_removable(found.nodes)) - _cost(op for op, _ in steps)
        if saved > 0 or (saved == 0 and len(steps) < len(found.nodes)):
            return _apply_steps(b, found.base, steps)
    return None


@rule(*RESHAPES)
def merge_reshapes(b: Builder, node: Node) -> Value | None:
    """Merge two reshapes that `View` cannot express, such as [2, 3] -> [3, 2]."""
    if node[0].dims == node.output.dims:
        return node[0]
    inner = node[0].made_by(*RESHAPES)
    if inner is None or inner[0].size != node.output.size:
        return None
    return b.reshape(inner[0], node.output.dims)


@rule("Concat")
def rejoin_slices(b: Builder, node: Node) -> Value | None:
    """Replace a Concat of consecutive slices, each reshaped and transposed alike, by one view."""
    parts = [trace(part) for part in node.operands]
    pieces = [piece for part in parts if (piece := plain_slice_of(part.base))]
    if len(pieces) < len(parts) or any(
        (a.base, a.axis, a.stop) != (z.base, z.axis, z.start) for a, z in pairwise(pieces)
    ):
        return None
    first, axis = pieces[0], node.output.axis(node.attrs["axis"])
    whole = b.slice(first.base, first.axis, first.start, pieces[-1].stop)
    if axis == first.axis and not any(part.nodes for part in parts):
        return whole
    view, dims = parts[0].view, parts[0].base.dims
    if any((p.view, p.base.dims) != (view, dims) for p in parts) or not view.keeps_axes_of(dims):
        return None
    which_part = Factor(len(parts), (first.axis - 0.5,))
    return apply_view(b, whole, view.with_axis(axis, (which_part, *view.axes[axis])))


@rule(*RESHAPES)
def cast_into_output(b: Builder, node: Node) -> Value | None:
    """Move a Cast below the Reshape that makes an output, since that Reshape would copy.

    This undoes `sink_reshape_through_elementwise`, so the two must not run together.
    """
    cast = node[0].made_by("Cast")
    if cast is None or not node[0].has_one_user or b.main.sink not in node.output.users:
        return None
    return b.Cast(b.reshape(cast[0], node.output.dims), **cast.attrs)


RULES = [shorten_view_chain, merge_reshapes, rejoin_slices]
