"""The int8 form of a layer's weight: the source's own codes, or its values rounded."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from irsource.arrays import Array
from irsource.weights import Weight
from onnxgen.building.builder import Builder
from onnxgen.building.derived_weights import chunks_of, derived_by_rows, derived_weight
from onnxgen.ir.dtypes import F32, I8, U8
from onnxgen.ir.graph import Value
from onnxgen.passes.weights.conditioning import Conditioning
from onnxgen.passes.weights.gptq import LARGEST_CODE, rounded_together
from onnxgen.passes.weights.matrices import Matrix, code_bits
from onnxgen.passes.weights.rotation import rotate
from onnxgen.semantics.compression import SCALED


@dataclass(frozen=True)
class Integers:
    """Codes [inputs, outputs], with a scale and perhaps a zero point and a bias for each output."""

    codes: Value
    scales: Value
    zero_points: Value | None = None
    offsets: Value | None = None


def has_own_codes(matrix: Matrix) -> bool:
    """Whether the source has 8 bits, with a scale for each output or one in all."""
    node = matrix.source.node
    if node is None or node.op != SCALED or code_bits(matrix.source) != 8:
        return False
    codes, scale, *offset = node.operands
    one_each = matrix.shape[0] if scale.dims[matrix.output_axis] != 1 else 1
    is_per_output = scale.size == one_each
    return is_per_output and all(zero.dtype == codes.dtype for zero in offset)


def own_codes(b: Builder, matrix: Matrix) -> Integers:
    """They are stored as uint8, whose products the runtime adds in 32 bits on every processor."""
    node, outputs = matrix.source.node, matrix.shape[0]
    assert node is not None
    codes, scale, *offset = (matrix.oriented(b, operand) for operand in node.operands)
    shift = np.uint8(128 * (codes.dtype == I8))

    def vector(parameter: Value) -> Value:
        return b.expand(b.reshape(parameter, [-1]), [outputs])

    zeros = vector(offset[0]) if offset else b.full([outputs], 0, codes.dtype)
    unsigned = derived_by_rows(codes, outputs, U8, matrix.shape, lambda x, _: x.view(U8) + shift)
    return Integers(
        _transposed(b, unsigned),
        b.weight(derived_weight(vector(scale), F32, [outputs], np.asarray)),
        b.weight(derived_weight(zeros, U8, [outputs], lambda x: x.view(U8) + shift)),
    )


def unsaturating_scales(rows: Array) -> Array:
    """The finest scale for each row with which no sum of the kernel can saturate.

    Without VNNI, x86 adds the products of inputs 2i and 2i + 1 in 16 bits. With inputs of up to
    255, that fits if the two codes sum to at most 128, of which rounding may take 1.
    """
    pairs = rows[:, : rows.shape[1] - 1 : 2] + rows[:, 1::2]
    peaks = np.maximum(np.abs(rows).max(1), np.abs(pairs).max(1, initial=0))
    return np.asarray(np.maximum(peaks / LARGEST_CODE, np.finfo(F32).tiny)[:, None])


def rounded(b: Builder, matrix: Matrix, conditioning: Conditioning) -> Integers:
    """The weight for the conditioned input. Its offsets give back what the centering took."""
    rounding = _Rounding(matrix.oriented(b, matrix.source), conditioning)

    def vector(index: int) -> Value:
        return b.weight(Weight(F32, matrix.shape[:1], lambda: rounding.scales_and_offsets[index]))

    codes = _transposed(b, Weight(I8, matrix.shape, rounding.codes))
    has_offsets = conditioning.center is not None or conditioning.covariance is not None
    return Integers(codes, vector(0), offsets=vector(1) if has_offsets else None)


class _Rounding:
    """Rounds a weight [outputs, inputs] when it is loaded, and keeps only what is small."""

    def __init__(self, values: Value, conditioning: Conditioning) -> None:
        self._shape, self._conditioning = values.shape, conditioning
        self._chunks = chunks_of(values, values.shape[0])

    def codes(self) -> Array:
        codes = np.empty(self._shape, I8)
        with np.errstate(all="ignore"):
            for stored, where in self._parts():
                rows = self._changed(stored)
                codes[where] = self._codes(rows / unsaturating_scales(rows))
        return codes

    @cached_property
    def scales_and_offsets(self) -> Array:
        """With samples, the offsets also make up for the mean error of the codes."""
        center, measured = self._conditioning.center, self._conditioning.covariance
        both = np.zeros((2, self._shape[0]), F32)
        with np.errstate(all="ignore"):
            for stored, where in self._parts():
                rows = self._changed(stored)
                scales = unsaturating_scales(rows)
                both[0, where] = scales[:, 0]
                if center is not None:
                    both[1, where] = stored @ center
                if measured:
                    errors = rows - self._codes(rows / scales) * scales
                    both[1, where] += errors @ measured.mean.astype(F32)
        return both

    def _parts(self) -> Iterator[tuple[Array, slice]]:
        """A few rows at a time, or all at once for GPTQ, which takes a turn for each input."""
        parts = ((rows.astype(F32, copy=False), where) for rows, where in self._chunks())
        if (covariance := self._conditioning.covariance) is None or covariance.only_mean:
            yield from parts
        else:
            yield np.concatenate([rows for rows, _ in parts]), slice(None)

    def _changed(self, rows: Array) -> Array:
        scale, size = self._conditioning.scale, self._conditioning.rotation
        return rotate(rows * ((1 if scale is None else scale) / np.float32(size)), size)

    def _codes(self, levels: Array) -> Array:
        covariance, known = self._conditioning.covariance, self._conditioning.fitted_codes
        if covariance is None or covariance.only_mean:
            return np.asarray(np.rint(levels))
        if (key := hashlib.sha256(levels.data).digest()) not in known:
            order = np.arange(levels.shape[1])
            known[key] = rounded_together(levels.T.copy(), covariance, order).T.astype(I8)
        return known[key]


def _transposed(b: Builder, weight: Weight) -> Value:
    return b.weight(Weight(weight.dtype, weight.shape[::-1], lambda: weight.load().T))
