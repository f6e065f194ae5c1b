"""The weight of a quantized layer as bytes, in a type whose sums cannot saturate."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from irsource.arrays import Array
from onnxgen.building.builder import Builder
from onnxgen.building.derived_weights import derived_weight
from onnxgen.ir.dtypes import F32, I8, U8
from onnxgen.ir.graph import Value
from onnxgen.semantics.compression import SCALED
from onnxgen.semantics.evaluation import contents, small_contents
from onnxgen.semantics.operators import VIEWS

# Without VNNI, x86 adds each two neighboring uint8 x int8 products in 16 bits, with saturation.
LARGEST_PAIR = 2**15 - 1
# How far rounding to fp16 can move an expanded weight from its code, in steps, with a margin.
OFF_GRID = 0.2


@dataclass(frozen=True)
class Kernel:
    """The weight is `scale * (codes - zero)`. `sums` adds up `codes - zero` for each channel."""

    codes: Value
    zero: int
    scale: Array
    sums: Array


def as_kernel(
    b: Builder, weight: Value, zero: int, largest_input: int | None, silent: Array | None = None
) -> Kernel | None:
    """`weight - zero`, with its output channels first. None if it is not finite.

    `largest_input` is the largest code that the weight is multiplied with, or 0 if the kernel
    widens its operands and so cannot saturate. None asks for uint8. The channels that `silent`
    marks become zeros.
    """
    array = contents(weight)
    assert array is not None
    rows = _rows(array)
    if not np.isfinite(rows).all():
        return None
    scale = _step_sizes(weight, rows) if weight.is_float else np.ones(len(rows))
    keep = np.ones(len(rows), bool) if silent is None else ~silent

    def levels(rows: Array) -> Array:
        return np.asarray(np.rint((rows - zero) / scale[:, None].astype(F32)) * keep[:, None])

    steps = levels(rows)
    low, high = int(steps.min(initial=0)), int(steps.max(initial=0))
    is_signed = low >= -128 and high <= 127
    is_safe = largest_input is not None and largest_input * _largest_pair(steps) <= LARGEST_PAIR
    if is_signed and is_safe:
        dtype, stored_zero = I8, 0
    else:
        dtype, stored_zero = U8, 128 if is_signed else -low

    def codes(array: Array) -> Array:
        return (levels(_rows(array)) + stored_zero).reshape(array.shape)

    stored = derived_weight(weight, dtype, weight.shape, codes)
    return Kernel(b.weight(stored), stored_zero, scale, steps.sum(1, dtype=np.float64))


def _rows(array: Array) -> Array:
    return array.reshape(len(array), -1).astype(F32)


def _largest_pair(steps: Array) -> float:
    """A bound on the sum of any two weights of a channel, whichever two the runtime pairs."""
    if steps.shape[1] < 2:
        return float(np.abs(steps).max(initial=0))
    ordered = np.partition(steps, [1, -2], axis=1)
    return float(max(ordered[:, -2:].sum(1).max(), -ordered[:, :2].sum(1).min(), 0))


def _step_sizes(weight: Value, rows: Array) -> Array:
    """The source's own scales if the weight lies on their grid and spans a byte, else new ones."""
    stated = _stated_scale(weight)
    if stated is not None and stated.size in (1, len(rows)):
        scale = np.broadcast_to(np.where(stated == 0, 1, stated).ravel(), len(rows))
        steps = rows / scale[:, None].astype(F32)
        codes = np.rint(steps)
        fits = max(codes.max(initial=0), 0) - min(codes.min(initial=0), 0) <= 255
        if fits and np.abs(steps - codes).max(initial=0) < OFF_GRID:
            return scale.astype(np.float64)
    peaks = np.abs(rows).max(1, initial=0).astype(np.float64)
    return np.asarray(np.where(peaks > np.finfo(F32).tiny * 127, peaks / 127, 1))


def _stated_scale(weight: Value) -> Array | None:
    while (node := weight.node) and node.op in ("Cast", *VIEWS):
        weight = node[0]
    if node is None or node.op not in (SCALED, "Mul"):
        return None
    return small_contents(node[1], 1 << 16)
