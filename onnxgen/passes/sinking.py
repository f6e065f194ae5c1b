"""Moves transposes and reshapes down the graph, until they meet their inverses and cancel."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnxgen.analysis.view_tracing import is_free_after, plain_slice_of, traces
from onnxgen.analysis.views import View, unreshaped
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import Dim, Dims, exact_quotient, product
from onnxgen.ir.graph import Node, Value
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.accessors import reduced_axes
from onnxgen.semantics.axes import named_axes
from onnxgen.semantics.evaluation import items_of
from onnxgen.semantics.operators import (
    ELEMENTWISE,
    REDUCTIONS,
    RESHAPES,
    TRAILING_AXES_NORMS,
    VIEWS,
)

_PASSABLE = ELEMENTWISE | REDUCTIONS | {*VIEWS, "Concat", "Slice", "Pad"}
MOST_USERS = 64


def _sinkable_transpose(value: Value) -> Node | None:
    """The Transpose that makes `value`, if it can sink through every user and so dies."""
    node = value.made_by("Transpose")
    if node is None or value.is_constant or len(value.uses) > MOST_USERS:
        return None
    return node if all(_may_let_pass(user, node) for user in value.users) else None


def _may_let_pass(user: Node, transpose: Node) -> bool:
    """Whether `transpose` may sink through `user` without a new one on another operand."""
    if user.op not in ELEMENTWISE:
        return user.op in _PASSABLE
    return all(
        other.made_by(*_PASSABLE) or _is_cheap_to_transpose(other, transpose)
        for other in user.operands
        if other.dims == transpose.output.dims
    )


def _inverse(perm: Sequence[int]) -> list[int]:
    return [int(axis) for axis in np.argsort(perm)]


def _padded(dims: Dims, rank: int) -> Dims:
    return (1,) * (rank - len(dims)) + dims


def _transposes_of(value: Value, perm: Sequence[int]) -> list[Node]:
    """The users of `value` that put its elements in the order that `perm` does."""
    view = View.of(value.dims)
    return [
        user
        for user in value.users
        if user.op == "Transpose"
        and view.transposed(user.attrs["perm"]).factors == view.transposed(perm).factors
    ]


def _is_cheap_to_transpose(value: Value, sinking: Node) -> bool:
    """Whether the inverse of `sinking` on `value` would fold, cancel, or merge with a duplicate.

    A merge gains only if `sinking` goes away in exchange. In `x + transpose(x)`, and wherever both
    operands stay in both layouts, the result would match again with its operands swapped.
    """
    perm = sinking.attrs["perm"]
    undo = _inverse(perm)
    if value.is_constant or is_free_after(value, undo):
        return True
    if max(len(value.uses), len(sinking[0].uses)) > MOST_USERS:
        return False
    has_duplicate = any(user is not sinking for user in _transposes_of(value, undo))
    return has_duplicate and _transposes_of(sinking[0], perm) == [sinking]


def _transposed(b: Builder, value: Value, perm: Sequence[int]) -> Value:
    """Transpose `value`. A pair that cancels does so at once, or the new half would sink next."""
    for found in traces(value):
        if (view := found.view.transposed(perm)).is_reshape:
            return b.reshape(found.base, view.dims)
    return b.transpose(value, perm)


def _transposed_operand(b: Builder, value: Value, perm: Sequence[int]) -> Value:
    """Transpose an operand that broadcasts, and so may have fewer axes than `perm`."""
    if value.size == 1 and value.rank <= 1:
        return value
    return _transposed(b, b.reshape(value, _padded(value.dims, len(perm))), perm)


@rule(*ELEMENTWISE)
def sink_transpose_through_elementwise(b: Builder, node: Node) -> Value | None:
    """Move a Transpose below an elementwise operator, if no other operand needs a new one."""
    dims = node.output.dims
    full = [operand for operand in node.operands if operand.size == node.output.size]
    for operand in full:
        transpose = _sinkable_transpose(operand) if operand.dims == dims else None
        if transpose is None:
            continue
        perm = transpose.attrs["perm"]
        undo = _inverse(perm)
        others = [other for other in full if other is not operand and not other.is_constant]
        if all(other.dims == dims and _is_cheap_to_transpose(other, transpose) for other in others):
            operands = [value and _transposed_operand(b, value, undo) for value in node.inputs]
            return b.transpose(b.op(node.op, *operands, **node.attrs), perm)
    return None


@rule("Concat")
def sink_transpose_through_concat(b: Builder, node: Node) -> Value | None:
    """Join parts before they are transposed, if all are transposed alike or constant."""
    transpose = next(filter(None, map(_sinkable_transpose, node.operands)), None)
    if transpose is None:
        return None
    perm = transpose.attrs["perm"]
    undo = _inverse(perm)
    if not all(part.is_constant or is_free_after(part, undo) for part in node.operands):
        return None
    parts = [_transposed(b, part, undo) for part in node.operands]
    return b.transpose(b.concat(parts, perm[node.attrs["axis"]]), perm)


@rule("Slice", "Pad")
def sink_transpose_through_slice_or_pad(b: Builder, node: Node) -> Value | None:
    """Slice or pad the corresponding axes before the Transpose."""
    transpose = _sinkable_transpose(node[0])
    if transpose is None or (axes := named_axes(node)) is None:
        return None
    perm = transpose.attrs["perm"]
    if node.op == "Pad" and not node.optional(3):
        pads = items_of(node[1])
        if pads is None:
            return None
        pads = [pads[side + axis] for side in (0, len(perm)) for axis in _inverse(perm)]
        return b.transpose(b.Pad(transpose[0], pads, node.optional(2), **node.attrs), perm)
    moved = [perm[axis] for axis in axes]
    result = b.op(
        node.op, transpose[0], node[1], node.optional(2), moved, node.optional(4), **node.attrs
    )
    return b.transpose(b.refine(result, [node.output.dims[i] for i in _inverse(perm)]), perm)


@rule(*REDUCTIONS)
def sink_transpose_through_reduction(b: Builder, node: Node) -> Value | None:
    """Reduce the corresponding axes before the Transpose."""
    transpose, axes = _sinkable_transpose(node[0]), reduced_axes(node)
    if transpose is None or axes is None:
        return None
    perm = transpose.attrs["perm"]
    reduced = b.reduce(node.op, transpose[0], [perm[axis] for axis in axes])
    return b.reshape(b.transpose(reduced, perm), node.output.dims)


@rule(*ELEMENTWISE)
def sink_reshape_through_elementwise(b: Builder, node: Node) -> Value | None:
    """Move a reshape below an elementwise operator.

    If the operands come from different shapes, the lowest rank wins, so that rewriting ends.
    """
    dims = node.output.dims
    full = [
        operand for operand in node.operands if operand.dims == dims and not operand.is_constant
    ]
    sources = [reshape[0].dims for operand in full if (reshape := operand.made_by(*RESHAPES))]
    if not sources or node.output.size == 1:
        return None
    source = min(sources, key=len)
    if sources.count(source) < len(full) and len(source) >= len(dims):
        return None
    operands: list[Value | None] = []
    for value in node.inputs:
        if value is not None and not (value.size == 1 and value.rank <= len(source)):
            shape = unreshaped(value.dims, source, dims)
            if shape is None:
                return None
            while value.dims != dims and shape[:1] == [1]:
                del shape[0]
            # A pair that cancels does so at once, or the new half would sink next.
            inner = value.made_by(*RESHAPES)
            value = inner[0] if inner and list(inner[0].dims) == shape else b.reshape(value, shape)
        operands.append(value)
    return b.reshape(b.op(node.op, *operands, **node.attrs), dims)


@rule(*TRAILING_AXES_NORMS)
def sink_view_through_norm(b: Builder, node: Node) -> Value | None:
    """Normalize before a reshape or transpose that leaves the normalized axes alone."""
    x = node[0]
    count = x.rank - x.axis(node.attrs.get("axis", -1))
    view = x.made_by(*RESHAPES) or (x.made_by("Transpose") if x.has_one_user else None)
    if view is None or len(node.outputs) > 1 or view[0].dims[-count:] != x.dims[-count:]:
        return None
    perm = view.attrs.get("perm")
    if perm and perm[-count:] != list(range(x.rank - count, x.rank)):
        return None
    if any(parameter.rank > count for parameter in node.operands[1:]):
        return None
    attrs = {**node.attrs, "axis": -count}
    (result,) = b.append(node.op, [view[0], *node.inputs[1:]], [(x.dtype, view[0].dims)], attrs)
    return b.transpose(result, perm) if perm else b.reshape(result, x.dims)


def _outer_axis(source: Dims, target: Dims, axis: int) -> tuple[int, Dim] | None:
    """The axis of `source` whose outermost factor is `target[axis]`, and its remaining size.

    For [T, 1536] -> [T, 3, 512] and axis 1, that is (1, 512).
    """
    before = product(target[:axis])
    for candidate, size in enumerate(source):
        if size != 1 and product(source[:candidate]) == before:
            inner = exact_quotient(size, target[axis])
            return None if inner is None else (candidate, inner)
    return None


@rule("Slice")
def sink_reshape_through_slice(b: Builder, node: Node) -> Value | None:
    """Slice before a reshape, if the part is contiguous along one axis of its source."""
    piece, reshape = plain_slice_of(node.output), node[0].made_by(*RESHAPES)
    if piece is None or reshape is None or node[0].is_constant:
        return None
    found = _outer_axis(reshape[0].dims, node[0].dims, piece.axis)
    if found is None or not isinstance(inner := found[1], int):
        return None
    part = b.slice(reshape[0], found[0], piece.start * inner, piece.stop * inner)
    return b.reshape(part, node.output.dims)


@rule("Concat")
def sink_reshape_through_concat(b: Builder, node: Node) -> Value | None:
    """Join parts before they are reshaped, if their sources differ along one axis only."""
    axis = node.output.axis(node.attrs["axis"])
    sources = [reshape[0] for part in node.operands if (reshape := part.made_by(*RESHAPES))]
    if len(sources) < len(node.inputs) or node.output.is_constant or not node.output.is_float:
        return None
    places = set()
    for source, part in zip(sources, node.operands, strict=True):
        found = _outer_axis(source.dims, part.dims, axis)
        if found is None:
            return None
        places.add((found[0], source.dims[: found[0]], source.dims[found[0] + 1 :]))
    if len(places) > 1:
        return None
    return b.reshape(b.concat(sources, places.pop()[0]), node.output.dims)


RULES = [
    sink_transpose_through_elementwise,
    sink_transpose_through_concat,
    sink_transpose_through_slice_or_pad,
    sink_transpose_through_reduction,
    sink_reshape_through_elementwise,
    sink_view_through_norm,
    sink_reshape_through_slice,
    sink_reshape_through_concat,
]
