"""Dynamic int8 quantization of linear layers, in the form that ONNX Runtime fuses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from irsource.arrays import Array
from irsource.weights import Weight
from onnxgen.building.builder import Builder
from onnxgen.building.derived_weights import derived_by_rows, derived_weight
from onnxgen.ir.dtypes import F32, I8, U8
from onnxgen.ir.graph import Value
from onnxgen.passes.weights.matrices import Layer, Matrix, code_bits
from onnxgen.semantics.compression import SCALED
from onnxgen.semantics.operators import ATTENTIONS, NORMS, without_domain

# Without VNNI, x86 adds pairs of uint8 x int8 products in 16 bits: 2 * 255 * 64 just fits.
LARGEST_CODE = 64
# Below these, quantizing the activations costs what the integer product saves.
LEAST_SIDE = 32
LEAST_ELEMENTS = 1 << 14


def pays(sides: Sequence[int]) -> bool:
    """Whether a weight with these two sizes is worth quantizing."""
    return min(sides) >= LEAST_SIDE and sides[0] * sides[1] >= LEAST_ELEMENTS


@dataclass(frozen=True)
class _Integers:
    """Codes [inputs, outputs], with a scale and perhaps a zero point for each output."""

    codes: Value
    scales: Value
    zero_points: Value | None = None


class IntegerStore:
    """Makes the int8 form of each source tensor once, however many layers share it."""

    def __init__(self) -> None:
        self._stored: dict[tuple[Value, bool], _Integers] = {}

    @property
    def sources(self) -> set[Value]:
        return {source for source, _ in self._stored}

    def product(self, b: Builder, layer: Layer) -> Value:
        key = layer.matrix.key
        if key not in self._stored:
            self._stored[key] = _own_codes(b, layer.matrix) or _rounded(b, layer.matrix)
        weight, x = self._share(b, layer.matrix), b.cast(layer.x, F32)
        peaks = None if _has_even_rows(x) else _row_peaks(b, x)
        codes, scale, zero = b.multi(
            "DynamicQuantizeLinear", b.Div(x, peaks) if peaks else x, outputs=3
        )
        sums = b.MatMulInteger(codes, weight.codes, zero, weight.zero_points)
        y = b.Mul(b.cast(sums, F32), b.Mul(scale, weight.scales))
        if peaks:
            y = b.Mul(y, peaks)
        if layer.bias:
            y = b.Add(y, b.cast(layer.bias, F32))
        return b.cast(y, layer.x.dtype)

    def rows(self, b: Builder, matrix: Matrix, indices: Value) -> Value | None:
        """Rows of an embedding in fp32, if a product has stored the same table."""
        if matrix.key not in self._stored:
            return None
        weight = self._share(b, matrix)
        rows = b.cast(b.Gather(weight.codes, indices, axis=1), F32)
        if weight.zero_points:
            rows = b.Sub(rows, b.cast(b.Gather(weight.zero_points, indices), F32))
        return b.move_axis(b.Mul(rows, b.Gather(weight.scales, indices)), 0, -1)

    def _share(self, b: Builder, matrix: Matrix) -> _Integers:
        whole = self._stored[matrix.key]
        scales = matrix.rows_of(b, whole.scales)
        return _Integers(
            matrix.rows_of(b, whole.codes, axis=1),
            b.Mul(scales, matrix.output_factors) if matrix.output_factors else scales,
            whole.zero_points and matrix.rows_of(b, whole.zero_points),
        )


def _transposed(b: Builder, weight: Weight) -> Value:
    return b.weight(Weight(weight.dtype, weight.shape[::-1], lambda: weight.load().T))


def _own_codes(b: Builder, matrix: Matrix) -> _Integers | None:
    """The source's codes, if it has 8 bits and a scale for each output.

    They are stored as uint8, whose products the runtime adds in 32 bits on every processor.
    """
    node, outputs = matrix.source.node, matrix.shape[0]
    if node is None or node.op != SCALED or code_bits(matrix.source) != 8:
        return None
    codes, scale, *offset = (matrix.oriented(b, operand) for operand in node.operands)
    if scale.shape not in ((outputs, 1), (1, 1)) or any(z.dtype != codes.dtype for z in offset):
        return None
    shift = np.uint8(128 * (codes.dtype == I8))

    def vector(parameter: Value) -> Value:
        return b.expand(b.reshape(parameter, [-1]), [outputs])

    zeros = vector(offset[0]) if offset else b.full([outputs], 0, codes.dtype)
    unsigned = derived_by_rows(codes, outputs, U8, matrix.shape, lambda x, _: x.view(U8) + shift)
    return _Integers(
        _transposed(b, unsigned),
        b.weight(derived_weight(vector(scale), F32, [outputs], np.asarray)),
        b.weight(derived_weight(zeros, U8, [outputs], lambda x: x.view(U8) + shift)),
    )


def _rounded(b: Builder, matrix: Matrix) -> _Integers:
    values, outputs = matrix.oriented(b, matrix.source), matrix.shape[0]

    def scales(rows: Array, _: slice) -> Array:
        peaks = np.abs(rows.astype(F32, copy=False)).max(1, keepdims=True)
        return np.asarray(np.maximum(peaks / LARGEST_CODE, np.finfo(F32).tiny))

    def codes(rows: Array, where: slice) -> Array:
        rows = rows.astype(F32, copy=False)
        return np.asarray(np.rint(rows / scales(rows, where)))

    return _Integers(
        _transposed(b, derived_by_rows(values, outputs, I8, matrix.shape, codes)),
        b.weight(derived_by_rows(values, outputs, F32, [outputs], scales)),
    )


def _has_even_rows(x: Value) -> bool:
    while view := x.made_by("Cast", "Reshape", "Squeeze", "Transpose", "Unsqueeze"):
        x = view[0]
    return x.node is not None and without_domain(x.node.op) in NORMS | ATTENTIONS


def _row_peaks(b: Builder, x: Value) -> Value:
    """The largest magnitude in each row, by which the row is divided before it is quantized.

    DynamicQuantizeLinear has one scale for the tensor, so outlier rows would take all the bits.
    """
    highest, lowest = (b.reduce(op, x, [-1]) for op in ("ReduceMax", "ReduceMin"))
    return b.Max(highest, b.Neg(lowest), float(np.finfo(F32).tiny))
