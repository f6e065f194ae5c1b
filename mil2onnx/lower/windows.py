"""Reads the arguments that say where the windows of a convolution or a pool lie."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from irsource.errors import SourceError
from mil2onnx.lower.arguments import require_length, require_rank
from onnxgen.ir import dims as d
from onnxgen.ir.dims import Dim
from onnxgen.ir.graph import Value
from onnxgen.recipes.windows import Window

PadType = Literal["valid", "same", "same_lower", "custom"]
_AUTO_PAD = {"same": "SAME_UPPER", "same_lower": "SAME_LOWER"}


def per_axis(x: Value, name: str, given: list[int] | None) -> list[int]:
    """Strides, dilations or kernel sizes: one positive number for each spatial axis."""
    require_rank(x, 3)
    require_length(x.rank - 2, **{name: given})
    if given and min(given) < 1:
        raise SourceError(f"`{name}` must be positive, but is {given}")
    return given or [1] * (x.rank - 2)


def halves(totals: Sequence[Dim], pad_type: PadType) -> list[Dim]:
    """Pads in ONNX's order. `same` puts an odd element at the end, `same_lower` at the start."""
    before = [(total + (pad_type == "same_lower")) // 2 for total in totals]
    return before + [total - part for total, part in zip(totals, before, strict=True)]


def stated_window(
    x: Value,
    kernel: Sequence[Dim],
    strides: list[int] | None,
    dilations: list[int] | None,
    pad_type: PadType,
    pad: list[int] | None,
) -> Window:
    """The window with the padding of `custom`, and none for the other types."""
    strides, dilations = per_axis(x, "strides", strides), per_axis(x, "dilations", dilations)
    if pad_type != "custom" or pad is None:
        pad = [0, 0] * len(strides)
    require_length(2 * len(strides), pad=pad)
    return Window(kernel, strides, dilations, pad[::2], pad[1::2])


def read_window(
    x: Value,
    kernel: Sequence[Dim],
    strides: list[int] | None,
    dilations: list[int] | None,
    pad_type: PadType,
    pad: list[int] | None,
) -> Window:
    """As `stated_window`, with the padding that `same` and `same_lower` imply."""
    window = stated_window(x, kernel, strides, dilations, pad_type, pad)
    if pad_type not in _AUTO_PAD:
        return window
    totals = [
        0 if span == 1 else d.maximum((d.ceil_div(size, stride) - 1) * stride + span - size, 0)
        for size, span, stride in zip(x.dims[2:], window.extents, window.strides, strict=True)
    ]
    window = window.padded(halves(totals, pad_type))
    # ONNX Runtime has no automatic padding for dilated kernels, and misplaces windows with gaps.
    if max(window.dilations) == 1 and all(map(d.at_least, kernel, window.strides)):
        return replace(window, auto_pad=_AUTO_PAD[pad_type])
    return window
