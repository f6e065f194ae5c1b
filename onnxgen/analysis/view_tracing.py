"""Traces chains of reshapes, transposes and slices in a graph."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from onnxgen.analysis.views import View
from onnxgen.ir.dims import Dims, exact_quotient
from onnxgen.ir.graph import Node, Value
from onnxgen.semantics.accessors import has_unit_steps, slices_of
from onnxgen.semantics.operators import RESHAPES, VIEWS

LONGEST_CHAIN = 12
# Layers repeat, so the same few views are asked for again and again.
REMEMBERED = 4096


class Traced(NamedTuple):
    """A value as a view of `base`, made by `nodes`."""

    base: Value
    view: View
    nodes: tuple[Node, ...]

    @property
    def is_exclusive(self) -> bool:
        """Whether the base and every node have one user, so that a rewrite removes them all."""
        return self.base.has_one_user and all(node.output.has_one_user for node in self.nodes)


# A hashable summary of a node: its operator, and its permutation or its output shape.
Move = tuple[str, tuple[Any, ...]]


def _move(node: Node) -> Move:
    return node.op, tuple(node.attrs["perm"]) if node.op == "Transpose" else node.output.dims


def _moved(view: View, move: Move) -> View | None:
    op, dims = move
    if op == "Transpose":
        return view.transposed(dims)
    if op in RESHAPES:
        return view.reshaped(dims)
    view = View(((),) * (len(dims) - len(view.axes)) + view.axes)
    for axis, (old, new) in enumerate(zip(view.dims, dims, strict=True)):
        if (count := exact_quotient(new, old)) is None:
            return None
        view = view.repeated(axis, count)
    return view


def advance(view: View, node: Node) -> View | None:
    """The view after one more node."""
    return _moved(view, _move(node))


@lru_cache(REMEMBERED)
def _view_after(base: Dims, moves: tuple[Move, ...]) -> View | None:
    if not moves:
        return View.of(base)
    view = _view_after(base, moves[:-1])
    return view and _moved(view, moves[-1])


def traces(value: Value, ops: Collection[str] = VIEWS) -> list[Traced]:
    """`value` as a view of each tensor along its chain of `ops`, the earliest first."""
    nodes: tuple[Node, ...] = ()
    moves: tuple[Move, ...] = ()
    found = []
    while len(nodes) <= LONGEST_CHAIN:
        if view := _view_after(value.dims, moves):
            found.append(Traced(value, view, nodes))
        node = value.node
        if node is None or node.op not in ops or node.exact_types:
            break
        value, nodes, moves = node[0], (node, *nodes), (_move(node), *moves)
    return found[::-1]


def trace(value: Value, ops: Collection[str] = VIEWS) -> Traced:
    return traces(value, ops)[0]


def is_free_after(value: Value, perm: Sequence[int]) -> bool:
    """Whether transposing `value` by `perm` cancels a Transpose that produced it."""
    return any(found.view.transposed(perm).is_reshape for found in traces(value))


@dataclass(frozen=True)
class PlainSlice:
    """The slice `base[start:stop]` along one axis of static size."""

    base: Value
    axis: int
    start: int
    stop: int


def plain_slice_of(value: Value) -> PlainSlice | None:
    """`value` as a plain slice of one axis, if it is one."""
    node = value.made_by("Slice")
    if node is None:
        return None
    base, slices = node[0], slices_of(node)
    cut = [axis for axis in range(base.rank) if base.dims[axis] != value.dims[axis]]
    if slices is None or len(cut) != 1 or not has_unit_steps(node):
        return None
    start = slices[cut[0]].start if cut[0] in slices else None
    size, count = base.dims[cut[0]], value.dims[cut[0]]
    if not (isinstance(start, int) and isinstance(size, int) and isinstance(count, int)):
        return None
    start = slice(start, None).indices(size)[0]
    return PlainSlice(base, cut[0], start, start + count)


def slices_by_users(value: Value, axis: int, most: int) -> list[PlainSlice]:
    """The users of `value`, sorted by start, if all are slices of `axis`; else empty."""
    users = value.users if len(value.uses) <= most else []
    found = (plain_slice_of(user.output) for user in users if user.outputs)
    parts = sorted((part for part in found if part and part.axis == axis), key=lambda p: p.start)
    return parts if len(parts) == len(users) else []


def disjoint_slices(value: Value, axis: int, most: int) -> list[PlainSlice]:
    """Like `slices_by_users`, if none of them overlaps another."""
    parts = slices_by_users(value, axis, most)
    return [] if any(a.stop > z.start for a, z in pairwise(parts)) else parts
