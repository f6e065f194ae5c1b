"""Quantizes float weights to 8-bit blocks, for products with int8 activations.

A language model has a few input channels that are tens of times larger than the rest. They make
the scale of their block coarse, and they multiply the rounding error of their weights. Two changes
of basis, which cancel in the product, keep both errors down:

- The weights of a channel that is likely to be large are multiplied by a gain, and the channel is
  divided by it.
- Each block of the input and of the weight is multiplied by a Hadamard matrix, which spreads a
  large value over the whole block.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from irsource.arrays import Array
from irsource.weights import Weight
from onnxgen.building.builder import Builder
from onnxgen.building.derived_weights import Chunks, chunks_of, derived_by_rows
from onnxgen.ir.dtypes import F32, U8
from onnxgen.ir.graph import Value
from onnxgen.passes.weights.rotation import hadamard, rotate_by

# A gain also coarsens the other weights of its block, by the root of 1 + gain² / 64.
LARGEST_GAIN = 12


@dataclass(frozen=True)
class Basis:
    """A gain for each input channel, and a Hadamard rotation of each block of `size` inputs."""

    inverse_gains: Value
    size: int

    def prepare(self, b: Builder, x: Value) -> Value:
        """The input for a weight that is stored in this basis."""
        return self._rotated(b, b.Mul(x, self.inverse_gains))

    def restore(self, b: Builder, rows: Value) -> Value:
        """Undo the gains and the rotation on rows of such a weight."""
        return b.Mul(self._rotated(b, rows), self.inverse_gains)

    def _rotated(self, b: Builder, x: Value) -> Value:
        # The Kronecker product is folded at load, and takes no room in the file.
        size, outer = self.size, self.size // 8
        factors = hadamard(outer).reshape(outer, 1, outer, 1), hadamard(8).reshape(8, 1, 8) / size
        rotation = b.reshape(b.Mul(*map(b.constant, factors)), [size, size])
        return rotate_by(b, x, rotation)


def inverse_gains(weights: Sequence[Value]) -> Weight:
    """The inverse gains shared by all the `weights` [outputs, inputs] that read one input."""
    readers = [chunks_of(weight, weight.shape[0]) for weight in weights]

    @cache
    def load() -> Array:
        gains = np.max([_likely_sizes(reader) for reader in readers], 0)
        return np.asarray(1 / np.nan_to_num(gains, nan=1).clip(1, LARGEST_GAIN), F32)

    return Weight(F32, weights[0].shape[1:], load)


def _likely_sizes(chunks: Chunks) -> Array:
    """A guess at the size of each input against the usual one, as there is no data to measure.

    Training shrinks the weights of a channel that is always large, and leaves a single huge weight
    on one that is large for a few tokens.
    """
    squares, peaks = np.zeros(()), np.zeros(())
    with np.errstate(all="ignore"):
        for rows, _ in chunks():
            powers = np.square(rows, dtype=F32)
            squares, peaks = squares + powers.sum(0), np.maximum(peaks, powers.max(0))
        if not (is_used := squares > 0).any():
            return np.ones_like(squares)
        crests = peaks / squares
        sizes = np.fmax(np.median(squares[is_used]) / squares, crests / np.median(crests[is_used]))
        return np.asarray(np.sqrt(sizes))


def rounded_blocks(values: Value, size: int, basis: Basis | None) -> tuple[Weight, Weight]:
    """The codes [outputs, blocks, size] and scales [outputs, blocks] of `values` in `basis`."""
    outputs, inputs = values.shape
    inverse = basis.inverse_gains.weight if basis else None

    def with_scales(rows: Array) -> tuple[Array, Array]:
        blocks = rows.astype(F32, copy=False).reshape(-1, size)
        if inverse:
            blocks = (blocks.reshape(rows.shape) / inverse.load()).reshape(-1, size) @ hadamard(
                size
            )
        return blocks, np.abs(blocks).max(1, keepdims=True) / 127

    def codes(rows: Array, _: slice) -> Array:
        blocks, scales = with_scales(rows)
        return np.asarray(np.rint(blocks / np.maximum(scales, np.finfo(F32).tiny)) + 128)

    shape = [outputs, inputs // size, size]
    return (
        derived_by_rows(values, outputs, U8, shape, codes),
        derived_by_rows(values, outputs, F32, shape[:2], lambda rows, _: with_scales(rows)[1]),
    )
