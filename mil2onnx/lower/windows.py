"""Where the windows of a convolution or a pool lie."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from irsource.errors import SourceError
from mil2onnx.lower.arguments import require_length, require_rank
from onnxgen import dims as d
from onnxgen.builder import Builder
from onnxgen.dims import Dim
from onnxgen.graph import Value

PadType = Literal["valid", "same", "same_lower", "custom"]


@dataclass(frozen=True)
class Padding:
    """The amounts before and after each spatial axis."""

    before: Sequence[Dim]
    after: Sequence[Dim]

    @property
    def amounts(self) -> list[Dim]:
        """In ONNX's order."""
        return [*self.before, *self.after]

    @property
    def is_static(self) -> bool:
        return all(isinstance(amount, int) for amount in self.amounts)

    @property
    def is_empty(self) -> bool:
        return all(amount == 0 for amount in self.amounts)

    def apply(self, b: Builder, x: Value, fill: float = 0) -> Value:
        return x if self.is_empty else b.Pad(x, [0, 0, *self.before, 0, 0, *self.after], fill)


def per_axis(x: Value, name: str, given: list[int] | None) -> list[int]:
    """Strides, dilations or kernel sizes: one positive number for each spatial axis."""
    require_rank(x, 3)
    require_length(x.rank - 2, **{name: given})
    if given and min(given) < 1:
        raise SourceError(f"`{name}` must be positive, but is {given}")
    return given or [1] * (x.rank - 2)


def reaches(x: Value, weight: Value, dilations: Sequence[int]) -> list[Dim]:
    """How many positions a dilated kernel spans on each axis."""
    require_rank(weight, x.rank, exact=True)
    return [(size - 1) * gap + 1 for size, gap in zip(weight.dims[2:], dilations, strict=True)]


def halves(totals: Sequence[Dim], pad_type: PadType) -> Padding:
    """`same` puts an odd element at the end, `same_lower` at the start."""
    before = [(total + (pad_type == "same_lower")) // 2 for total in totals]
    return Padding(before, [total - part for total, part in zip(totals, before, strict=True)])


def stated_padding(x: Value, pad_type: PadType, pad: list[int] | None) -> Padding:
    count = x.rank - 2
    if pad_type != "custom" or pad is None:
        return Padding([0] * count, [0] * count)
    require_length(2 * count, pad=pad)
    return Padding(pad[::2], pad[1::2])


def window_padding(
    x: Value,
    spans: Sequence[Dim],
    strides: Sequence[int],
    pad_type: PadType,
    pad: list[int] | None,
) -> Padding:
    if pad_type in ("valid", "custom"):
        return stated_padding(x, pad_type, pad)
    totals = [
        0 if span == 1 else d.maximum((d.ceil_div(size, stride) - 1) * stride + span - size, 0)
        for size, span, stride in zip(x.dims[2:], spans, strides, strict=True)
    ]
    return halves(totals, pad_type)


def automatic_padding(
    spans: Sequence[Dim], strides: Sequence[int], pad_type: PadType
) -> str | None:
    """The `auto_pad` that means the same. ONNX Runtime misplaces windows that leave gaps."""
    if not all(map(d.at_least, spans, strides)):
        return None
    return {"same": "SAME_UPPER", "same_lower": "SAME_LOWER"}.get(pad_type)
