"""Where a dynamic dimension lies in a tensor, and how reshapes and sliding windows change that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from irsource.frontend import Site
from onnxgen.dynamic_shapes.padding import ORDINARY, Fill
from onnxgen.ir.dims import Dim, Dims, exact_quotient, product
from onnxgen.ir.graph import Node, Value
from onnxgen.semantics.accessors import conv_attributes, pad_amounts, slices_of

CONVOLUTIONS = ("Conv", "ConvInteger")
POOLS = ("MaxPool", "AveragePool", "LpPool")


class NotDynamic(Exception):
    """Raised where a node keeps the dimension static. `reason` follows the operator's name."""

    def __init__(self, reason: str, hint: str | None = None) -> None:
        super().__init__(reason)
        self.reason, self.hint = reason, hint
        self.site: Site | None = None
        # A value without the size, and the factors where it would need it.
        self.lacking: tuple[Value, tuple[AxisFactor, ...]] | None = None


@dataclass(frozen=True)
class AxisFactor:
    """One factor of an axis, in the source's sizes: the axis is `[outer, extent, inner]` merged.

    With a batch of 2 and 12 heads, axis 0 of `[24, 128, 64]` has the batch at
    `AxisFactor(axis=0, extent=2, outer=1)`. The factor grows by `rate` for each unit that the
    dimension does: by 1/2 after a convolution of stride 2. `slack` is the part of one more element
    that the source's size already holds, where a stride has rounded down. `padding` is used for a
    length only.
    """

    axis: int
    extent: int
    outer: Dim = 1
    rate: Fraction = Fraction(1)
    slack: Fraction = field(default=Fraction(0), compare=False)
    padding: Fill = field(default=ORDINARY, compare=False)

    def on(self, axis: int) -> AxisFactor:
        return replace(self, axis=axis)

    def inner(self, dims: Dims) -> Dim:
        return (dims or (1,))[self.axis] // (self.outer * self.extent)

    def leading(self, dims: Dims) -> Dim:
        """The product of all the sizes before this factor, which no reshape changes."""
        return product(dims[: self.axis]) * self.outer


@dataclass(frozen=True)
class Tracked:
    """A value of the new graph, and the dimension's axis factors in the value that it replaces.

    A source scalar that has a factor counts as having the shape `[1]`.
    """

    value: Value
    factors: tuple[AxisFactor, ...] = ()
    real: Fill = ORDINARY


def after_reshape(factor: AxisFactor, source: Dims, target: Dims) -> list[AxisFactor]:
    """Every factor in `target` that keeps the elements in order, the most natural first.

    Only a factor of size 1 can have several: the batch of `[5, 1, 8]`, reshaped to `[5, 8]`, can
    be the inner factor of axis 0 or the outer factor of axis 1.
    """
    leading, target = factor.leading(source), target or (1,)
    found = []
    for axis, size in enumerate(target):
        outer = exact_quotient(leading, product(target[:axis]))
        if outer is not None and exact_quotient(size, outer * factor.extent) is not None:
            found.append(replace(factor, axis=axis, outer=outer))
    return sorted(found, key=lambda new: (target[new.axis] != new.extent, new.outer != 1))


def factorized(dims: Sequence[int], factors: Sequence[AxisFactor]) -> tuple[list[int], list[int]]:
    """A shape that gives each factor an axis of its own, and those axes in the same order."""
    shape: list[int] = []
    axes = {}
    for axis, size in enumerate(dims):
        used = 1
        for outer, factor in sorted((_whole(p.outer), p) for p in factors if p.axis == axis):
            shape += [outer // used] * (outer != used)
            axes[factor] = len(shape)
            shape.append(factor.extent)
            used = outer * factor.extent
        shape += [size // used] * (size != used or axis not in {p.axis for p in factors})
    return shape, [axes[factor] for factor in factors]


def _whole(size: Dim) -> int:
    assert isinstance(size, int)
    return size


def whole_axis(old: Value, operand: Tracked, axis: int) -> AxisFactor:
    """The factor that fills `axis`. After a pixel shuffle, that is all of `[height, 2]`."""
    factor, *others = (factor for factor in operand.factors if factor.axis == axis)
    inner = factor.inner(old.dims)
    if others or factor.outer != 1 or not isinstance(inner, int):
        raise NotDynamic("works across that axis")
    return replace(factor, extent=factor.extent * inner, rate=factor.rate * inner)


def grown(node: Node, factor: AxisFactor, gain: Fraction | int = 1) -> AxisFactor:
    """The result's factor, where each element more of the operand gives `gain` more."""
    extent = node.output.dims[factor.axis]
    if not isinstance(extent, int) or extent < 1:
        raise NotDynamic("works across that axis")
    return replace(factor, extent=extent, rate=factor.rate * gain)


def stride(node: Node, axis: int) -> int:
    if node.op == "Slice":
        return (slices_of(node) or {})[axis].step
    return conv_attributes(node).strides[axis - 2]


def reach(node: Node, axis: int) -> int:
    """How many elements one window spans."""
    kernel = node.attrs.get("kernel_shape") or node[1].shape[2:]
    return int((kernel[axis - 2] - 1) * conv_attributes(node).dilations[axis - 2] + 1)


def pads(node: Node, axis: int) -> tuple[int, int]:
    """The padding before and after."""
    if node.op == "Pad" and (amounts := pad_amounts(node)):
        before, after = amounts[axis]
        if isinstance(before, int) and isinstance(after, int):
            return before, after
    elif node.op != "Pad" and not (attrs := conv_attributes(node)).auto_pad:
        before, after = attrs.pads[axis - 2 :: node[0].rank - 2]
        return before, after
    raise NotDynamic("pads that axis by amounts that depend on its size")


def margins(node: Node, axis: int) -> tuple[int, int]:
    """How many elements a Slice drops before its start and from its stop, along `axis`."""
    size, (start, stop, step) = node[0].dims[axis], (slices_of(node) or {})[axis]
    if size == node.output.dims[axis] and step == 1:
        return 0, 0
    if not (isinstance(start, int) and isinstance(stop, int) and isinstance(size, int)) or step < 0:
        raise NotDynamic("slices that axis")
    start, stop, _ = slice(start, stop).indices(size)
    return start, size - stop
