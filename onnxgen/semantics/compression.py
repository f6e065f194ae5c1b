"""The pseudo-ops for compressed weights, and their values in NumPy.

Their nodes have `exact_types`, and are constant when their operands are. `passes/weights` lowers
them last.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from irsource.arrays import Array
from irsource.packing import unpack_bits
from onnxgen.ir.dtypes import F16, F32
from onnxgen.ir.graph import FUSED

# (stream): integers of `bits` bits each, the first in the low bits of the first byte.
PACKED_BITS = f"{FUSED}PackedBits"
# (codes, scale, offset?): `(codes - offset) * scale`, rounded to the scale's type. Scale and offset
# have one entry for each block: [64, 4] for codes [64, 128] means blocks of 1 by 32.
SCALED = f"{FUSED}ScaledWeight"
# (indices, table): a table [*groups, entries, length] has one palette for each block of indices.
# Each index stands for `length` neighbors along `axis`.
PALETTE = f"{FUSED}PaletteWeight"
# (values, mask): the values in order where the mask is 1, and zeros elsewhere.
SPARSE = f"{FUSED}SparseWeight"


def _packed_bits(stream: Array, bits: int, shape: Sequence[int], signed: bool) -> Array:
    return unpack_bits(stream, bits, math.prod(shape), signed).reshape(shape)


def _block_shapes(shape: Sequence[int], counts: Sequence[int]) -> tuple[list[int], list[int]]:
    """The shapes in which a tensor and its per-block parameters broadcast against each other."""
    pairs = zip(shape, counts, strict=True)
    split = [n for size, count in pairs for n in (count, size // count)]
    return split, [n for count in counts for n in (count, 1)]


def _scaled(codes: Array, scale: Array, offset: Array | None = None) -> Array:
    split, spread = _block_shapes(codes.shape, scale.shape)
    x = (codes.astype(scale.dtype) if codes.dtype.kind == "f" else codes).astype(F32).reshape(split)
    if offset is not None:
        x -= offset.reshape(spread).astype(F32)
        if rounds_difference(codes.dtype, scale.dtype, offset.dtype):
            x = x.astype(F16).astype(F32)
    x *= scale.reshape(spread).astype(F32)
    return x.reshape(codes.shape)


def rounds_difference(codes: np.dtype, scale: np.dtype, offset: np.dtype) -> bool:
    """Whether `codes - offset` is computed in fp16 and may be inexact there, as in coremltools."""
    return np.promote_types(scale, offset) == F16 and "f" in (codes.kind, offset.kind)


def _palette(indices: Array, table: Array, axis: int = 0) -> Array:
    *counts, entries, length = table.shape
    split, spread = _block_shapes(indices.shape, counts)
    starts = np.arange(0, table.size // length, entries).reshape(spread)
    found = table.reshape(-1, length).take(starts + indices.reshape(split), 0)
    found = np.moveaxis(found.reshape(*indices.shape, length), -1, axis + 1)
    return found.reshape([n * length if i == axis else n for i, n in enumerate(indices.shape)])


def _sparse(values: Array, mask: Array) -> Array:
    dense = np.zeros(mask.shape, values.dtype)
    dense[mask != 0] = values
    return dense


RULES: dict[str, Callable[..., Array]] = {
    PACKED_BITS: _packed_bits,
    SCALED: _scaled,
    PALETTE: _palette,
    SPARSE: _sparse,
}
COMPRESSED = frozenset(RULES)
