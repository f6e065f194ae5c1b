"""The int8 form of a layer's weight: the source's own codes, or its values rounded."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from irsource.arrays import Array
from irsource.weights import Weight
from onnxgen.building.builder import Builder
from onnxgen.building.derived_weights import chunks_of, derived_by_rows, derived_weight
from onnxgen.ir.dtypes import F32, I8, U8
from onnxgen.ir.graph import Value
from onnxgen.passes.weights.conditioning import Conditioning
from onnxgen.passes.weights.matrices import Matrix, code_bits
from onnxgen.passes.weights.rotation import rotate
from onnxgen.semantics.compression import SCALED

LARGEST_CODE = 127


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
    values, outputs = matrix.oriented(b, matrix.source), matrix.shape[0]
    size, center, mean = conditioning.rotation, conditioning.center, conditioning.mean
    scale = np.ones(1, F32) if conditioning.scale is None else conditioning.scale
    # What is left of the input's mean, which multiplies the weights' rounding errors.
    residue = None if mean is None or center is not None else rotate(mean / scale, size)
    chunks = chunks_of(values, outputs)

    def changed(rows: Array) -> Array:
        return rotate(rows.astype(F32, copy=False) * (scale / np.float32(size)), size)

    def codes(rows: Array, _: slice) -> Array:
        rows = changed(rows)
        return np.asarray(np.rint(rows / unsaturating_scales(rows)))

    @cache
    def scales_and_offsets() -> Array:
        both = np.zeros((2, outputs), F32)
        with np.errstate(all="ignore"):
            for stored, where in chunks():
                rows = changed(stored := stored.astype(F32, copy=False))
                scales = unsaturating_scales(rows)
                both[0, where] = scales[:, 0]
                if center is not None:
                    both[1, where] = stored @ center
                elif residue is not None:
                    both[1, where] = (rows - np.rint(rows / scales) * scales) @ residue
        return both

    def vector(index: int) -> Value:
        return b.weight(Weight(F32, (outputs,), lambda: scales_and_offsets()[index]))

    return Integers(
        _transposed(b, derived_by_rows(values, outputs, I8, matrix.shape, codes)),
        vector(0),
        offsets=None if center is None and mean is None else vector(1),
    )


def _transposed(b: Builder, weight: Weight) -> Value:
    return b.weight(Weight(weight.dtype, weight.shape[::-1], lambda: weight.load().T))
