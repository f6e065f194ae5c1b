"""The geometry of a sliding window over the axes that follow batch and channels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dims import Dim
from onnxgen.ir.graph import Value

# Up to this many overlapping windows are cut with slices, which copy faster than Gather.
_MOST_SLICES = 8


def pad_spatial(
    b: Builder,
    x: Value,
    before: Sequence[Dim],
    after: Sequence[Dim],
    fill: Value | float | None = None,
) -> Value:
    """Pad the axes that follow batch and channels. Negative amounts crop."""
    amounts = [*before, *after]
    if all(amount == 0 for amount in amounts):
        return x
    # Naming the axes keeps ONNX Runtime from folding this into a pool, which it does wrongly.
    return b.Pad(x, amounts, fill, list(range(2, 2 + len(before))))


@dataclass(frozen=True)
class Window:
    """The geometry of a convolution or a pool.

    The padding may be symbolic. `auto_pad` is the ONNX mode that gives the same, if one does.
    """

    kernel: Sequence[Dim]
    strides: Sequence[int]
    dilations: Sequence[int]
    before: Sequence[Dim]
    after: Sequence[Dim]
    auto_pad: str | None = None

    @property
    def pads(self) -> list[Dim]:
        """The padding in ONNX's order."""
        return [*self.before, *self.after]

    @property
    def has_fixed_pads(self) -> bool:
        return all(isinstance(amount, int) for amount in self.pads)

    @property
    def crops(self) -> bool:
        return any(d.at_most(amount, -1) for amount in self.pads)

    @property
    def extents(self) -> list[Dim]:
        """How many positions the dilated kernel spans on each axis."""
        return [(size - 1) * gap + 1 for size, gap in zip(self.kernel, self.dilations, strict=True)]

    @property
    def attributes(self) -> dict[str, Any]:
        """The attributes for Conv and the pools. Symbolic padding needs `auto_pad`."""
        return {
            "kernel_shape": list(self.kernel),
            "strides": list(self.strides),
            **({"pads": self.pads} if self.has_fixed_pads else {"auto_pad": self.auto_pad}),
            "dilations": list(self.dilations) if max(self.dilations) > 1 else None,
        }

    def padded(self, pads: Sequence[Dim]) -> Window:
        """This window with other padding, given in ONNX's order."""
        count = len(self.kernel)
        return replace(self, before=list(pads[:count]), after=list(pads[count:]), auto_pad=None)

    def unpadded(self) -> Window:
        return self.padded([0] * len(self.pads))

    def counts(self, x: Value) -> list[Dim]:
        """How many windows fit along each axis."""
        counts = [
            (x.dims[2 + i] + self.before[i] + self.after[i] - extent) // self.strides[i] + 1
            for i, extent in enumerate(self.extents)
        ]
        if any(d.at_most(count, 0) for count in counts):
            raise SourceError(
                f"the window {d.show(self.extents)} is larger than the input {d.show(x.dims)}"
            )
        return counts

    def gather(self, b: Builder, x: Value, fill: Value | None = None) -> Value:
        """Every window of `x`, as `[N, C, *kernel, *counts]`."""
        counts = self.counts(x)
        x = pad_spatial(b, x, self.before, self.after, fill)
        for i in reversed(range(len(counts))):
            taps = b.unsqueeze(b.Mul(b.arange(self.kernel[i]), self.dilations[i]), [1])
            starts = b.Mul(b.arange(counts[i]), self.strides[i])
            x = b.Gather(x, b.Add(taps, starts), axis=2 + i)
        return b.transpose(x, [0, 1, *range(2, x.rank, 2), *range(3, x.rank, 2)])


def sliding_windows(b: Builder, x: Value, axis: int, size: int, stride: int) -> Value:
    """Every window along one axis: `[..., n, ...]` becomes `[..., count, size, ...]`."""
    count = (x.dims[axis] - size) // stride + 1
    if d.at_most(count, 0):
        raise SourceError(f"a window of {size} is larger than the axis of {x.dims[axis]}")

    def regrouped(y: Value, axes: int, sizes: Sequence[Dim]) -> Value:
        return b.reshape(y, [*y.dims[:axis], *sizes, *y.dims[axis + axes :]])

    # Windows are made of whole runs, which are copied at once.
    run = math.gcd(size, stride)
    hop, length = stride // run, size // run
    total = (count - 1) * hop + length
    runs = regrouped(b.slice(x, axis, 0, total * run), 1, [total, run])
    if length > _MOST_SLICES:
        starts = b.unsqueeze(b.Mul(b.arange(count), hop), [1])
        picked = b.Gather(runs, b.Add(starts, b.arange(length)), axis=axis)
        return regrouped(picked, 3, [count, size])
    parts = [b.slice(runs, axis, i, i - length + 1 or None, hop) for i in range(length)]
    sizes = [*x.dims[:axis], count, size, *x.dims[axis + 1 :]]
    return b.refine(b.concat(parts, axis + 1), sizes)


def spread(b: Builder, x: Value, axis: int, stride: int, fill: Value | None = None) -> Value:
    """Put `stride - 1` elements of `fill` between neighbors."""
    if stride == 1:
        return x
    length = (x.dims[axis] - 1) * stride + 1
    merged = [*x.dims[:axis], x.dims[axis] * stride, *x.dims[axis + 1 :]]
    x = b.Pad(b.unsqueeze(x, [axis + 1]), [0, stride - 1], fill, [axis + 1])
    return b.refine(
        b.slice(b.reshape(x, merged), axis, 0, 1 - stride),
        [*merged[:axis], length, *merged[axis + 1 :]],
    )
