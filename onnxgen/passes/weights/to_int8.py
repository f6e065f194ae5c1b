"""Linear layers with int8 weights, whose input is conditioned and quantized at each run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32, U8
from onnxgen.ir.graph import CONTRIB, Value
from onnxgen.passes.weights.conditioning import Conditioning, plain_conditioning
from onnxgen.passes.weights.int8_weights import Integers, has_own_codes, own_codes, rounded
from onnxgen.passes.weights.matrices import Layer, Matrix
from onnxgen.passes.weights.rotation import Rotations, rotate_by

# Below these, quantizing the activations costs what the integer product saves.
LEAST_SIDE = 32
LEAST_ELEMENTS = 1 << 14
INTEGER_PRODUCT = f"{CONTRIB}MatMulIntegerToFloat"
_Key = tuple[tuple[Value, bool], Conditioning | None]
_TINY = float(np.finfo(F32).tiny)


def pays(sides: Sequence[int]) -> bool:
    """Whether a weight with these two sizes is worth quantizing."""
    return min(sides) >= LEAST_SIDE and sides[0] * sides[1] >= LEAST_ELEMENTS


@dataclass(frozen=True)
class _Quantized:
    """An input as `(codes - zero_point) * scale`, and times `row_scales` if there are any."""

    codes: Value
    scale: Value
    zero_point: Value
    row_scales: Value | None = None


class IntegerStore:
    """Makes the int8 form of each source tensor once, however many layers share it.

    With `for_onnx_runtime`, the products use its own kernel. Otherwise they are standard operators,
    in the form that it fuses into that kernel.
    """

    def __init__(self, for_onnx_runtime: bool) -> None:
        self._for_onnx_runtime = for_onnx_runtime
        # By the matrix's key and, if the form was fitted to one input, by that conditioning.
        self._stored: dict[_Key, tuple[Integers, Conditioning]] = {}
        self._rotations = Rotations()
        # Products that share these constants are merged up to their kernels by CSE.
        self._factors: dict[Conditioning, Value] = {}
        self._shifts: dict[Conditioning, Value] = {}

    @property
    def sources(self) -> set[Value]:
        return {source for (source, _), _ in self._stored}

    def product(self, b: Builder, layer: Layer, planned: object = None) -> Value:
        """`planned` is the `calibration` of the layer's node."""
        matrix = layer.matrix
        if isinstance(planned, Conditioning) and planned.fits(matrix.shape[1]):
            wanted = planned
        else:
            wanted = plain_conditioning(layer.x)
        key = matrix.key, wanted if wanted.is_fitted else None
        if key not in self._stored and has_own_codes(matrix):
            self._stored[key] = own_codes(b, matrix), Conditioning(1, wanted.per_row)
        elif key not in self._stored:
            self._stored[key] = rounded(b, matrix, wanted), wanted
        whole, conditioning = self._stored[key]
        weight = _share(b, matrix, whole)
        x = self._conditioned(b, b.cast(layer.x, F32), conditioning)
        bias = layer.bias and b.cast(layer.bias, F32)
        if weight.offsets:
            bias = b.Add(bias, weight.offsets) if bias else weight.offsets
        y = self._multiplied(b, self._quantized(b, x, wanted.per_row), weight, bias)
        return b.cast(y, layer.x.dtype)

    def rows(self, b: Builder, matrix: Matrix, indices: Value) -> Value | None:
        """Rows of an embedding in fp32, if a product has stored the same table."""
        if (matrix.key, None) not in self._stored:
            return None
        whole, conditioning = self._stored[matrix.key, None]
        weight = _share(b, matrix, whole)
        rows = b.cast(b.Gather(weight.codes, indices, axis=1), F32)
        if weight.zero_points:
            rows = b.Sub(rows, b.cast(b.Gather(weight.zero_points, indices), F32))
        rows = b.move_axis(b.Mul(rows, b.Gather(weight.scales, indices)), 0, -1)
        if conditioning.rotation > 1:
            inverse = b.swap_last_axes(self._rotations.matrix(b, conditioning.rotation))
            rows = rotate_by(b, rows, inverse)
        return rows

    def _conditioned(self, b: Builder, x: Value, conditioning: Conditioning) -> Value:
        """The shift and the factor fold into a norm before them that has no other user."""
        if conditioning.center is not None:
            x = b.Add(x, self._shifts.setdefault(conditioning, b.constant(-conditioning.center)))
        if conditioning.scale is not None:
            x = b.Mul(x, self._factors.setdefault(conditioning, b.constant(1 / conditioning.scale)))
        if conditioning.rotation > 1:
            x = rotate_by(b, x, self._rotations.matrix(b, conditioning.rotation))
        return x

    def _quantized(self, b: Builder, x: Value, per_row: bool) -> _Quantized:
        if not per_row:
            return _Quantized(*b.multi("DynamicQuantizeLinear", x, outputs=3))
        if self._for_onnx_runtime and x.rank == 2:
            scales = row_scales(b, x, -128, 127)
            codes = quantize_rows(b, x, scales, np.uint8(128))
            return _Quantized(codes, b.constant(1.0), b.constant(128, U8), b.unsqueeze(scales, [1]))
        # Other runtimes take a scale for each row only if it is constant.
        peaks = b.unsqueeze(row_scales(b, x, -1, 1), [-1])
        return replace(self._quantized(b, b.Div(x, peaks), False), row_scales=peaks)

    def _multiplied(self, b: Builder, x: _Quantized, weight: Integers, bias: Value | None) -> Value:
        outputs = weight.codes.dims[1:]
        if self._for_onnx_runtime:
            is_inside = bias is not None and bias.dims == outputs and not x.row_scales
            inputs = [x.codes, weight.codes, x.scale, weight.scales, x.zero_point]
            y = integer_product(b, [*inputs, weight.zero_points, bias if is_inside else None])
            bias = None if is_inside else bias
        else:
            sums = b.MatMulInteger(x.codes, weight.codes, x.zero_point, weight.zero_points)
            y = b.Mul(b.cast(sums, F32), b.Mul(x.scale, weight.scales))
        y = b.Mul(y, x.row_scales) if x.row_scales else y
        return b.Add(y, bias) if bias else y


def _share(b: Builder, matrix: Matrix, whole: Integers) -> Integers:
    """The matrix's own outputs of its source's int8 form, with its factors applied."""

    def scaled(vector: Value) -> Value:
        part = matrix.rows_of(b, vector)
        return b.Mul(part, matrix.output_factors) if matrix.output_factors else part

    return Integers(
        matrix.rows_of(b, whole.codes, axis=1),
        scaled(whole.scales),
        whole.zero_points and matrix.rows_of(b, whole.zero_points),
        whole.offsets and scaled(whole.offsets),
    )


def integer_product(b: Builder, inputs: Sequence[Value | None]) -> Value:
    """ONNX Runtime's kernel. It takes two matrices, their scales, their zero points and a bias."""
    codes, weight, *rest = inputs
    assert codes is not None and weight is not None
    while rest[-1] is None:
        rest.pop()
    result = (F32, [*codes.dims[:-1], weight.dims[-1]])
    return b.append(INTEGER_PRODUCT, [codes, weight, *rest], [result], {})[0]


def row_scales(b: Builder, x: Value, lowest: int, highest: int) -> Value:
    """The least scale for each row of `x` that brings it between these two codes."""
    high, low = (b.reduce(op, x, [-1], keepdims=False) for op in ("ReduceMax", "ReduceMin"))
    return b.Max(b.Mul(high, 1 / highest), b.Mul(low, 1 / lowest), _TINY)


def quantize_rows(b: Builder, matrix: Value, scales: Value, zero_point: np.integer) -> Value:
    """The codes of a matrix, with a scale for each row. By column would be 240 times slower.

    This is ONNX Runtime's own operator, since 1.23 cannot load the standard one at opset 23.
    """
    zero_points = b.full(b.Shape(scales), int(zero_point), zero_point.dtype)
    inputs = [matrix, scales, b.refine(zero_points, scales.dims)]
    result = (zero_point.dtype, matrix.dims)
    with b.exact_types():  # Rules take this operator to have one scale.
        return b.append(f"{CONTRIB}QuantizeLinear", inputs, [result], {"axis": 0})[0]
