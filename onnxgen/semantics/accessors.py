"""Typed views of the parameters of Slice, Pad, reductions and Conv, with ONNX's defaults."""

from __future__ import annotations

from typing import NamedTuple

from onnxgen.ir.dims import Dim
from onnxgen.ir.graph import Node, Value
from onnxgen.semantics.evaluation import items_of


def integers(value: Value | None) -> list[int] | None:
    """The elements of a shape-like tensor, if all of them are static."""
    items = items_of(value)
    whole = [item for item in items or () if isinstance(item, int)]
    return whole if items is not None and len(whole) == len(items) else None


def listed_axes(node: Node, index: int, count: int | None = None) -> list[int] | None:
    """The axes in an optional input, which default to the first `count`, or to all."""
    if node.optional(index) is None:
        return list(range(node[0].rank if count is None else count))
    axes = integers(node[index])
    return None if axes is None else [node[0].axis(axis) for axis in axes]


def reduced_axes(node: Node) -> tuple[int, ...] | None:
    """The sorted axes of a reduction; None if they are unknown, or if it is a no-op."""
    axes = listed_axes(node, 1, count=0)
    if axes is None or (not axes and node.attrs.get("noop_with_empty_axes")):
        return None
    return tuple(sorted(set(axes or range(node[0].rank))))


class AxisSlice(NamedTuple):
    """`start:stop:step`. A bound is None if only the run can tell it."""

    start: Dim | None
    stop: Dim | None
    step: int


def slices_of(node: Node) -> dict[int, AxisSlice] | None:
    """What a Slice takes of each axis that it lists; None unless its axes and steps are static."""
    count = node[1].shape[0]
    axes = listed_axes(node, 3, count)
    steps = integers(node[4]) if node.optional(4) else [1] * count
    if axes is None or steps is None:
        return None
    starts, stops = (items_of(node[index]) or [None] * count for index in (1, 2))
    return dict(zip(axes, map(AxisSlice, starts, stops, steps), strict=True))


def has_unit_steps(node: Node) -> bool:
    """Whether a Slice provably neither skips nor reverses elements."""
    return not node.optional(4) or integers(node[4]) == [1] * node[1].shape[0]
