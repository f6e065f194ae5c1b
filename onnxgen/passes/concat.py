"""Simplifies Slice(Concat(...)) and nested Concats.

A decoder keeps the keys of all its layers in one state, and each layer writes and reads its own
slice. Without this, each of them would copy the whole state.
"""

from __future__ import annotations

from itertools import accumulate, islice, pairwise

from onnxgen.analysis.view_tracing import plain_slice_of, slices_by_users
from onnxgen.building.builder import Builder
from onnxgen.ir.graph import Node, Value
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.accessors import slices_of

MOST_USERS = 16


def _overlaps(concat: Node, start: int, stop: int) -> list[tuple[Value, int, int]]:
    """The inputs of a Concat that `start:stop` overlaps, each with the range within it."""
    sizes = [part.dims[concat.attrs["axis"]] for part in concat.operands]
    ends = pairwise(accumulate((size for size in sizes if isinstance(size, int)), initial=0))
    return [
        (part, max(start, first) - first, min(stop, last) - first)
        for part, (first, last) in zip(concat.operands, ends, strict=True)
        if max(start, first) < min(stop, last)
    ]


def _concat_before(node: Node) -> tuple[Node, int] | None:
    """The Concat that feeds a Slice, and its axis, if that axis has a static size."""
    concat = node[0].made_by("Concat")
    if concat is None or node[0].is_constant or node[0].items is not None:
        return None
    axis = node[0].axis(concat.attrs["axis"])
    return (concat, axis) if all(isinstance(x.dims[axis], int) for x in concat.operands) else None


@rule("Slice")
def slice_parts_instead(b: Builder, node: Node) -> Value | None:
    """Read a Slice of a Concat from the inputs that it overlaps."""
    if not (found := _concat_before(node)) or not (wanted := plain_slice_of(node.output)):
        return None
    concat, axis = found
    pieces = _overlaps(concat, wanted.start, wanted.stop) if wanted.axis == axis else []
    # A new Concat pays only if the old one becomes dead.
    if not pieces or (len(pieces) > 1 and not slices_by_users(node[0], axis, MOST_USERS)):
        return None
    return b.concat([b.slice(part, axis, start, stop) for part, start, stop in pieces], axis)


@rule("Slice")
def pick_part_before_cutting(b: Builder, node: Node) -> Value | None:
    """A multi-axis Slice that selects exactly one input of a Concat reads that input."""
    if not (found := _concat_before(node)) or not node.optional(3):
        return None
    (concat, axis), slices = found, slices_of(node) or {}
    if len(slices) < 2 or axis not in slices:
        return None
    start, count = slices[axis].start, node.output.dims[axis]
    if not isinstance(start, int) or not isinstance(count, int) or slices[axis].step != 1:
        return None
    pieces = _overlaps(concat, start, start + count)
    if len(pieces) != 1 or pieces[0][0].dims[axis] != count:
        return None
    others = [index for index, listed in enumerate(slices) if listed != axis]
    bounds = (value and b.Gather(value, others) for value in node.inputs[1:])
    return b.refine(b.Slice(pieces[0][0], *bounds), node.output.dims)


def _is_part_of(inner: Node, outer: Node) -> bool:
    """Whether the Concat `inner` only feeds `outer`, a Concat along the same axis."""
    part = inner.output
    if outer.op != "Concat" or outer.exact_types or len(part.uses) != 1 or part.is_constant:
        return False
    return part.axis(inner.attrs["axis"]) == part.axis(outer.attrs["axis"])


@rule("Concat")
def flatten_concats(b: Builder, node: Node) -> Value | None:
    """Merge nested Concats of one axis, from the outermost only: each in turn is quadratic."""
    if any(_is_part_of(node, user) for user, _ in islice(node.output.uses, 1)):
        return None
    parts, pending = [], node.operands[::-1]
    while pending:
        part = pending.pop()
        if (inner := part.made_by("Concat")) and _is_part_of(inner, node):
            pending += inner.operands[::-1]
        else:
            parts.append(part)
    return b.concat(parts, node.attrs["axis"]) if len(parts) > len(node.inputs) else None


RULES = [pick_part_before_cutting, slice_parts_instead, flatten_concats]
