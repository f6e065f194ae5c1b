"""Typed views of the parameters of Slice, Pad, reductions and Conv, with ONNX's defaults."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from irsource.arrays import Array
from onnxgen.ir.dims import Dim
from onnxgen.ir.graph import Node, Value
from onnxgen.semantics.evaluation import items_of, small_contents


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
    """One axis of a Slice. A bound is None if it is known only at run time."""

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
    unknown: Sequence[Dim | None] = [None] * count
    starts, stops = items_of(node[1]) or unknown, items_of(node[2]) or unknown
    return dict(zip(axes, map(AxisSlice, starts, stops, steps), strict=True))


def has_unit_steps(node: Node) -> bool:
    """Whether a Slice provably neither skips nor reverses elements."""
    return not node.optional(4) or integers(node[4]) == [1] * node[1].shape[0]


def pad_amounts(node: Node) -> list[tuple[Dim, Dim]] | None:
    """What a Pad adds before and after each axis of its input, if that is known."""
    axes, amounts = listed_axes(node, 3), items_of(node[1])
    if axes is None or amounts is None:
        return None
    listed = {axis: (amounts[i], amounts[len(axes) + i]) for i, axis in enumerate(axes)}
    return [listed.get(axis, (0, 0)) for axis in range(node[0].rank)]


def pad_mode(node: Node) -> str:
    return str(node.attrs.get("mode", "constant"))


def pad_fill(node: Node) -> Array | None:
    """The scalar that a Pad fills with; None if it is unknown, or if the mode copies elements."""
    fill = small_contents(node[2], 1) if node.optional(2) else np.zeros((), node[0].dtype)
    return fill if pad_mode(node) == "constant" else None


class ConvAttributes(NamedTuple):
    """The attributes of a convolution or a pool. `pads` has all the starts, then all the ends."""

    strides: list[int]
    dilations: list[int]
    pads: list[int]
    auto_pad: str | None
    group: int

    @classmethod
    def of(cls, attrs: Mapping[str, Any], rank: int) -> ConvAttributes:
        ones = [1] * (rank - 2)
        strides, dilations = list(attrs.get("strides", ones)), list(attrs.get("dilations", ones))
        pads = list(attrs.get("pads", [0, 0] * (rank - 2)))
        return cls(strides, dilations, pads, attrs.get("auto_pad"), attrs.get("group", 1))

    @property
    def pads_to_same_size(self) -> bool:
        return self.auto_pad in ("SAME_UPPER", "SAME_LOWER")

    @property
    def is_padded(self) -> bool:
        return any(self.pads) or self.pads_to_same_size


def conv_attributes(node: Node) -> ConvAttributes:
    return ConvAttributes.of(node.attrs, node[0].rank)
