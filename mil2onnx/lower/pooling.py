"""Pools. `ceil_mode` becomes padding, since runtimes disagree on its last window."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from mil2onnx.lower.registry import op
from mil2onnx.lower.windows import PadType, per_axis, read_window
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dims import Dim
from onnxgen.ir.graph import Value
from onnxgen.recipes.pooling import average_pool, l2_pool, max_pool
from onnxgen.recipes.windows import Window


def _overhang(size: Dim, kernel: Dim, stride: int, before: Dim, after: Dim) -> Dim:
    """The end padding that rounds the count of windows up, with none starting in the padding."""
    more = d.maximum(d.minimum(stride - 1, kernel - 1 - after), -1)
    room = size + before + after - kernel
    return 0 if (room + more) // stride == room // stride else more


def _geometry(
    x: Value,
    kernel_sizes: list[int],
    strides: list[int] | None,
    pad_type: PadType,
    pad: list[int] | None,
    ceil_mode: bool,
) -> tuple[Window, list[Dim]]:
    """The window, and the further end padding that `ceil_mode` asks for."""
    w = read_window(x, per_axis(x, "kernel_sizes", kernel_sizes), strides, None, pad_type, pad)
    if not ceil_mode or pad_type.startswith("same"):
        return w, []
    return w, list(map(_overhang, x.dims[2:], w.kernel, w.strides, w.before, w.after))


def _register_pool(name: str, recipe: Callable[[Builder, Value, Window, list[Dim]], Value]) -> None:
    @op(name)
    def pool(
        b: Builder,
        x: Value,
        kernel_sizes: list[int],
        strides: list[int] | None = None,
        pad_type: PadType = "valid",
        pad: list[int] | None = None,
        ceil_mode: bool = False,
    ) -> Value:
        return recipe(b, x, *_geometry(x, kernel_sizes, strides, pad_type, pad, ceil_mode))


_register_pool("max_pool", partial(max_pool, fill=-math.inf))
_register_pool("l2_pool", l2_pool)


@op("avg_pool")
def avg_pool(
    b: Builder,
    x: Value,
    kernel_sizes: list[int],
    strides: list[int] | None = None,
    pad_type: PadType = "valid",
    pad: list[int] | None = None,
    ceil_mode: bool = False,
    exclude_padding_from_average: bool = False,
) -> Value:
    window, overhang = _geometry(x, kernel_sizes, strides, pad_type, pad, ceil_mode)
    return average_pool(b, x, window, overhang, not exclude_padding_from_average)
