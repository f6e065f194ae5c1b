"""Reads the attributes that say where the windows of a convolution or a pool lie."""

from __future__ import annotations

from collections.abc import Sequence

from irsource.errors import SourceError
from onnxgen.recipes.windows import Window
from relay2onnx.lower.arguments import per_axis


def read_window(
    kernel: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Sequence[int] | None = None,
    dilation: Sequence[int] | None = None,
) -> Window:
    """The window of a convolution or a pool, from its attributes.

    Padding has one value, one per axis, or all the befores and then all the afters.
    """
    count = len(kernel)
    if not padding or len(padding) != 2 * count:
        padding = per_axis(padding, count, "padding", 0) * 2
    strides, dilation = per_axis(strides, count, "strides"), per_axis(dilation, count, "dilation")
    if min(*kernel, *strides, *dilation) < 1:
        raise SourceError("the window, its strides and its dilation must be positive")
    return Window(list(kernel), strides, dilation, padding[:count], padding[count:])
