"""Stacks the tensors of successive steps, without a copy if they were cut from one tensor."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import groupby

from onnxgen.analysis.linear_forms import pick_of, unreshaped
from onnxgen.building.builder import Builder
from onnxgen.ir.graph import Node, Value
from onnxgen.rewriting.rules import rule

FEWEST_STEPS = 3


def _origin(value: Value) -> Hashable | None:
    """A key that is equal for picks from one axis of one tensor, and for Concats of those."""
    if pick := pick_of(value):
        return pick.base, pick.axis
    node = unreshaped(value).made_by("Concat")
    picks = [pick for part in node.operands if (pick := pick_of(part))] if node else []
    if node is None or len(picks) < len(node.inputs):
        return None
    shapes = tuple(part.dims for part in node.operands)
    return node.attrs["axis"], shapes, tuple((pick.base, pick.axis) for pick in picks)


def runs_backward(first: Value, second: Value) -> bool:
    """Whether two steps read one sequence in descending order."""
    joins = [unreshaped(value).made_by("Concat") for value in (first, second)]
    early, late = (pick_of(j[0] if j else x) for j, x in zip(joins, (first, second), strict=True))
    return bool(early and late and early.index > late.index)


def stacked(b: Builder, values: Sequence[Value]) -> Value:
    """Stack values with the same number of elements, as [len(values), *values[0].dims]."""
    runs = []
    for origin, group in groupby(values, _origin):
        steps = list(group)
        dims = values[0].dims
        if origin is None:
            runs += [b.reshape(step, [1, *dims]) for step in steps]
        else:
            runs.append(b.reshape(_gathered(b, steps), [len(steps), *dims]))
    return b.concat(runs, 0)


def _gathered(b: Builder, steps: Sequence[Value]) -> Value:
    if first := pick_of(steps[0]):
        indices = [pick.index for step in steps if (pick := pick_of(step))]
        if indices == list(range(first.index, first.index + len(steps))):
            picked = b.slice(first.base, first.axis, first.index, first.index + len(steps))
        else:
            picked = b.Gather(first.base, indices, axis=first.axis)
        return b.move_axis(picked, first.axis, 0)
    joins = [node for step in steps if (node := unreshaped(step).node)]
    parts = [stacked(b, column) for column in zip(*(j.operands for j in joins), strict=True)]
    return b.concat(parts, 1 + joins[0].output.axis(joins[0].attrs["axis"]))


@rule("Concat")
def restack_steps(b: Builder, node: Node) -> Value | None:
    """Rewrite stack(concat(forward[t], backward[t]) for each t) as concat(forward, backward)."""
    parts, axis = node.operands, node.output.axis(node.attrs["axis"])
    if any(part.dims != parts[0].dims for part in parts):
        return None
    if node.output.is_constant or not node.output.is_float:
        return None
    runs = [len(list(run)) for origin, run in groupby(parts, _origin) if origin is not None]
    if max(runs, default=0) < FEWEST_STEPS:
        return None
    return b.reshape(b.move_axis(stacked(b, parts), 0, axis), node.output.dims)
