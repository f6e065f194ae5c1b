"""Where a freed size lives in a tensor, and where a reshape moves it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from irsource.frontend import Site
from onnxgen.dynamic_shapes.padding import ORDINARY, Fill
from onnxgen.ir.dims import Dim, Dims, exact_quotient, product
from onnxgen.ir.graph import Value


class NotDynamic(Exception):
    """A node holds the size to the source's value. `reason` follows the operator's name."""

    def __init__(self, reason: str, hint: str | None = None) -> None:
        super().__init__(reason)
        self.reason, self.hint = reason, hint
        self.site: Site | None = None
        # A value without the size, and the places where it would need it.
        self.lacking: tuple[Value, tuple[AxisFactor, ...]] | None = None


@dataclass(frozen=True)
class AxisFactor:
    """One factor of an axis, in the source's sizes: the axis is `[outer, extent, inner]` merged.

    With a batch of 2 and 12 heads, axis 0 of `[24, 128, 64]` has the batch at
    `AxisFactor(axis=0, extent=2, outer=1)`. The factor grows by `rate` for each unit that the freed
    size does: by 1/2 after a convolution of stride 2. `slack` is the part of one more element that
    the source's size already holds, where a stride has rounded down. `padding` is for a length.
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
    """A value of the new graph, and the places of the freed size in the value that it replaces.

    A source scalar that has a place counts as having the shape `[1]`.
    """

    value: Value
    places: tuple[AxisFactor, ...] = ()
    real: Fill = ORDINARY


def after_reshape(place: AxisFactor, source: Dims, target: Dims) -> list[AxisFactor]:
    """Every place in `target` that keeps the elements in order, the most natural first.

    Only a factor of size 1 can have several: the batch of `[5, 1, 8]`, reshaped to `[5, 8]`, can
    be the inner factor of axis 0 or the outer factor of axis 1.
    """
    leading, target = place.leading(source), target or (1,)
    found = []
    for axis, size in enumerate(target):
        outer = exact_quotient(leading, product(target[:axis]))
        if outer is not None and exact_quotient(size, outer * place.extent) is not None:
            found.append(replace(place, axis=axis, outer=outer))
    return sorted(found, key=lambda new: (target[new.axis] != new.extent, new.outer != 1))


def factorized(dims: Sequence[int], places: Sequence[AxisFactor]) -> tuple[list[int], list[int]]:
    """A shape that gives each place an axis of its own, and those axes in the order of `places`."""
    shape: list[int] = []
    axes = {}
    for axis, size in enumerate(dims):
        used = 1
        for outer, place in sorted((_whole(p.outer), p) for p in places if p.axis == axis):
            shape += [outer // used] * (outer != used)
            axes[place] = len(shape)
            shape.append(place.extent)
            used = outer * place.extent
        shape += [size // used] * (size != used or axis not in {p.axis for p in places})
    return shape, [axes[place] for place in places]


def _whole(size: Dim) -> int:
    assert isinstance(size, int)
    return size
