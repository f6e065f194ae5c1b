"""Pools. `ceil_mode` becomes padding, since runtimes disagree on its last window."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from mil2onnx.lower import windows
from mil2onnx.lower.registry import op
from mil2onnx.lower.windows import Padding, PadType
from onnxgen import dims as d
from onnxgen.builder import Builder
from onnxgen.dims import Dim
from onnxgen.graph import Value


@dataclass(frozen=True)
class _Pool:
    """`overhang` is the further end padding that `ceil_mode` asks for."""

    kernel: list[int]
    strides: list[int]
    pad_type: PadType
    padding: Padding
    overhang: list[Dim]

    @property
    def whole_padding(self) -> Padding:
        ends = zip(self.padding.after, self.overhang, strict=True)
        return Padding(self.padding.before, [after + more for after, more in ends])

    @property
    def native_padding(self) -> dict[str, Any] | None:
        """The padding as attributes, if ONNX Runtime takes it so."""
        whole = self.whole_padding
        if whole.is_static:
            is_short = not any(map(d.at_least, whole.amounts, self.kernel * 2))
            return {"pads": whole.amounts} if is_short else None
        auto_pad = windows.automatic_padding(self.kernel, self.strides, self.pad_type)
        return {"auto_pad": auto_pad} if auto_pad else None

    def run(self, b: Builder, onnx_op: str, x: Value, fill: float = 0, **attrs: Any) -> Value:
        native = self.native_padding
        if native is None:
            x = _bordered(b, x, self.whole_padding, fill)
        attrs |= native or {}
        return b.op(onnx_op, x, kernel_shape=self.kernel, strides=self.strides, **attrs)


def _bordered(b: Builder, x: Value, padding: Padding, fill: float) -> Value:
    """ONNX Runtime would fold a fixed Pad into the pool, and then refuse its size."""
    if not padding.is_static:
        return padding.apply(b, x, fill)
    for axis, ends in enumerate(zip(padding.before, padding.after, strict=True), start=2):
        first, last = (
            [b.full([*x.dims[:axis], amount, *x.dims[axis + 1 :]], fill, x.dtype)] if amount else []
            for amount in ends
        )
        x = b.concat([*first, x, *last], axis)
    return x


def _overhang(size: Dim, kernel: int, stride: int, before: Dim, after: Dim) -> Dim:
    """Enough to round the count of windows up, without one that starts in the end padding."""
    more = d.maximum(d.minimum(stride - 1, kernel - 1 - after), -1)
    room = size + before + after - kernel
    return 0 if (room + more) // stride == room // stride else more


def _pool(
    x: Value,
    kernel_sizes: list[int],
    strides: list[int] | None,
    pad_type: PadType,
    pad: list[int] | None,
    ceil_mode: bool,
) -> _Pool:
    kernel = windows.per_axis(x, "kernel_sizes", kernel_sizes)
    strides = windows.per_axis(x, "strides", strides)
    padding = windows.window_padding(x, kernel, strides, pad_type, pad)
    overhang: list[Dim] = [0] * len(kernel)
    if ceil_mode and not pad_type.startswith("same"):
        overhang = list(map(_overhang, x.dims[2:], kernel, strides, padding.before, padding.after))
    return _Pool(kernel, strides, pad_type, padding, overhang)


def _register_pool(name: str, onnx_op: str, fill: float) -> None:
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
        return _pool(x, kernel_sizes, strides, pad_type, pad, ceil_mode).run(b, onnx_op, x, fill)


_register_pool("max_pool", "MaxPool", -math.inf)
_register_pool("l2_pool", "LpPool", 0)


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
    pool = _pool(x, kernel_sizes, strides, pad_type, pad, ceil_mode)
    counts_padding = not exclude_padding_from_average and not pool.padding.is_empty
    if not counts_padding and pool.native_padding is not None:
        return pool.run(b, "AveragePool", x)
    mean = pool.run(b, "AveragePool", x, count_include_pad=True)
    if counts_padding and all(d.at_most(more, 0) for more in pool.overhang):
        return mean
    # Divide by the share of each window that counts; the overhang never does.
    counted = b.full([1, 1, *x.dims[2:]], 1, x.dtype)
    if counts_padding:
        counted = pool.padding.apply(b, counted, 1)
        pool = replace(pool, padding=windows.stated_padding(x, "valid", None))
    return b.Div(mean, pool.run(b, "AveragePool", counted, count_include_pad=True))
