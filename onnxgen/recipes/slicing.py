"""Python's slices, on any number of axes, as one Slice node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TypeAlias

from irsource.errors import SourceError
from onnxgen.building.builder import END, Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dims import Dim
from onnxgen.ir.graph import Value
from onnxgen.semantics.shape_rules import OPEN_END, slice_count

# An element of an integer vector: a size, or an int64 tensor of shape [1] that holds it.
Entry: TypeAlias = Dim | Value


def vector(b: Builder, listed: Sequence[Entry]) -> Value:
    """The int64 tensor that holds these entries."""
    parts: list[Value] = []
    for _, group in groupby(listed, lambda entry: isinstance(entry, Value)):
        run = list(group)
        sizes = [entry for entry in run if not isinstance(entry, Value)]
        parts += [b.sizes(sizes)] if sizes else [e for e in run if isinstance(e, Value)]
    return b.concat(parts, 0) if parts else b.sizes([])


@dataclass(frozen=True)
class Bounds:
    """`start:stop:step` along one axis, as ONNX's Slice reads it. The default takes everything."""

    start: Entry = 0
    stop: Entry = END
    step: int = 1

    def is_whole(self, size: Dim) -> bool:
        if (self.start, self.step) != (0, 1) or isinstance(self.stop, Value):
            return False
        return self.stop == END or d.at_least(self.stop, size)

    def length(self, size: Dim) -> Dim | None:
        """How many elements it takes from an axis of `size`; None if that depends on data."""
        if isinstance(self.start, Value) or isinstance(self.stop, Value):
            return None
        return slice_count(size, self.start, self.stop, self.step)


def python_bounds(
    b: Builder, size: Dim, start: Entry | None, stop: Entry | None, step: int
) -> Bounds:
    """The bounds that take what Python's `start:stop:step` takes from an axis of `size`."""
    if step == 0:
        raise SourceError("a slice cannot have a stride of 0")
    if b.for_dynamic_shapes and step == 1 and start in (None, 0) and stop in (None, END):
        return Bounds()
    if isinstance(size, int) and isinstance(start, int | None) and isinstance(stop, int | None):
        taken = range(size)[start:stop:step]
        if len(taken) < 2:
            return Bounds(taken[0], taken[0] + 1) if taken else Bounds(0, 0)
        return Bounds(taken.start, -END if taken.stop < 0 else taken.stop, step)
    is_open = isinstance(stop, int) and stop >= OPEN_END
    if step > 0:
        return Bounds(start or 0, END if stop is None or is_open else stop, step)
    # With a negative step, ONNX Runtime reads a stop of INT_MAX as "through the first element".
    stop = -END if stop is None else -1 if is_open else stop
    if start is None or start == -1:
        return Bounds(-1, stop, step)
    if isinstance(start, Value) or not d.at_least(start, -size):
        # If the start lies before the first element, Python takes nothing; ONNX clamps it to 0.
        stop = b.Where(b.Less(vector(b, [start]), [-size]), 0, vector(b, [stop]))
    return Bounds(start, stop, step)


def slice_axes(b: Builder, x: Value, bounds: Mapping[int, Bounds]) -> Value:
    """Slice the axes that `bounds` has as keys. Adds no node if nothing is cut off."""
    partial = {axis: cut for axis, cut in bounds.items() if not cut.is_whole(x.dims[axis])}
    if not partial and b.for_dynamic_shapes and x.rank > 3 and not x.is_constant:
        # A crop to the image's own size does cut a larger one.
        partial = {a: cut for a, cut in bounds.items() if a > 1 and cut.stop == x.dims[a] != 1}
    if not partial:
        return x
    steps = [cut.step for cut in partial.values()]
    y = b.Slice(
        x,
        vector(b, [cut.start for cut in partial.values()]),
        vector(b, [cut.stop for cut in partial.values()]),
        list(partial),
        None if set(steps) == {1} else steps,
    )
    return b.refine(y, [partial[a].length(n) if a in partial else n for a, n in enumerate(x.dims)])
