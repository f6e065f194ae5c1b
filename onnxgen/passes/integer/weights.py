"""The weight of a quantized layer as bytes, in a type whose sums cannot saturate."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from irsource.arrays import Array
from onnxgen.building.builder import Builder
from onnxgen.building.derived_weights import derived_weight
from onnxgen.ir.dtypes import F32, I8, U8
from onnxgen.ir.graph import Value
from onnxgen.rewriting.rules import Declined
from onnxgen.semantics.compression import SCALED
from onnxgen.semantics.evaluation import contents, small_contents
from onnxgen.semantics.operators import VIEWS

# Without VNNI, x86 adds each two neighboring uint8 x int8 products in 16 bits, with saturation.
LARGEST_PAIR = 2**15 - 1
# How far rounding to fp16 can move an expanded weight from its code, in codes, with a margin.
OFF_GRID = 0.2


@dataclass(frozen=True)
class Kernel:
    """A weight that equals `scale * (codes - zero)`. `sums` totals `codes - zero` by channel."""

    codes: Value
    zero: int
    scale: Array
    sums: Array


def as_kernel(
    b: Builder, weight: Value, zero: int, largest_input: int | None, silent: Array | None = None
) -> Kernel | Declined:
    """Store `weight - zero` as bytes. Its output channels come first.

    `largest_input` is the largest code that the weight is multiplied with, or 0 if the kernel
    widens its operands and so cannot saturate. None asks for uint8. The channels that `silent`
    marks become zeros.
    """
    array = contents(weight)
    assert array is not None
    rows = _rows(array)
    if not np.isfinite(rows).all():
        return Declined("its weights are not all finite")
    scale = _scales(weight, rows) if weight.is_float else np.ones(len(rows))
    keep = np.ones(len(rows), bool) if silent is None else ~silent

    def levels_of(rows: Array) -> Array:
        return np.asarray(np.rint((rows - zero) / scale[:, None].astype(F32)) * keep[:, None])

    levels = levels_of(rows)
    low, high = int(levels.min(initial=0)), int(levels.max(initial=0))
    if high - low > 255:
        return Declined("its integer weights do not fit in a byte")
    is_signed = low >= -128 and high <= 127
    is_safe = largest_input is not None and largest_input * _largest_pair(levels) <= LARGEST_PAIR
    if is_signed and is_safe:
        dtype, stored_zero = I8, 0
    else:
        dtype, stored_zero = U8, 128 if is_signed else -low

    def codes(array: Array) -> Array:
        return (levels_of(_rows(array)) + stored_zero).reshape(array.shape)

    stored = derived_weight(weight, dtype, weight.shape, codes)
    return Kernel(b.weight(stored), stored_zero, scale, levels.sum(1, dtype=np.float64))


def _rows(array: Array) -> Array:
    return array.reshape(len(array), -1).astype(F32)


def _largest_pair(levels: Array) -> float:
    """A bound on the sum of any two weights of a channel, whichever two the runtime pairs."""
    if levels.shape[1] < 2:
        return float(np.abs(levels).max(initial=0))
    ordered = np.partition(levels, [1, -2], axis=1)
    return float(max(ordered[:, -2:].sum(1).max(), -ordered[:, :2].sum(1).min(), 0))


def _scales(weight: Value, rows: Array) -> Array:
    """The source's own scales if the weight lies on their grid and spans a byte, else new ones."""
    stated = _stated_scale(weight)
    if stated is not None and stated.size in (1, len(rows)):
        scale = np.broadcast_to(np.where(stated == 0, 1, stated).ravel(), len(rows))
        levels = rows / scale[:, None].astype(F32)
        codes = np.rint(levels)
        fits = max(codes.max(initial=0), 0) - min(codes.min(initial=0), 0) <= 255
        if fits and np.abs(levels - codes).max(initial=0) < OFF_GRID:
            return scale.astype(np.float64)
    peaks = np.abs(rows).max(1, initial=0).astype(np.float64)
    return np.asarray(np.where(peaks > np.finfo(F32).tiny * 127, peaks / 127, 1))


def _stated_scale(weight: Value) -> Array | None:
    while (node := weight.node) and node.op in ("Cast", *VIEWS):
        weight = node[0]
    if node is None or node.op not in (SCALED, "Mul"):
        return None
    return small_contents(node[1], 1 << 16)
