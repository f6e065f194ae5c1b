"""Finds the stored tensor behind the weight of a matrix product."""

from __future__ import annotations

from dataclasses import dataclass, replace

from onnxgen.analysis.view_tracing import plain_slice_of
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dtypes import F16, F32, I8, U8
from onnxgen.ir.graph import Node, Value
from onnxgen.semantics.compression import PACKED_BITS, SCALED
from onnxgen.semantics.operators import RESHAPES, VIEWS


@dataclass(frozen=True)
class Matrix:
    """A weight [outputs, inputs], as the `outputs` rows of `source`, each times a factor.

    `source` has two axes longer than 1. They are [inputs, outputs] if it is `transposed`.
    Earlier passes fold scales into weights; `output_factors` and `input_factors` are those.
    """

    source: Value
    transposed: bool
    outputs: range
    output_factors: Value | None = None
    input_factors: Value | None = None

    @property
    def key(self) -> tuple[Value, bool]:
        """What identifies the stored form, which weights with the same key share."""
        return self.source, self.transposed

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the whole source, as [outputs, inputs]."""
        first, second = _sides(self.source)
        return (second, first) if self.transposed else (first, second)

    @property
    def output_axis(self) -> int:
        """The axis of the source that has an entry for each output."""
        return _long_axes(self.source)[self.transposed]

    def oriented(self, b: Builder, part: Value) -> Value:
        """The source, or its codes or scales, as a matrix with the outputs first."""
        flat = b.reshape(part, [part.dims[axis] for axis in _long_axes(self.source)])
        return b.swap_last_axes(flat) if self.transposed else flat

    def rows_of(self, b: Builder, whole: Value, axis: int = 0) -> Value:
        """This weight's share of a tensor that has an entry for each row of the source."""
        return b.slice(whole, axis, self.outputs.start, self.outputs.stop)


@dataclass(frozen=True)
class Layer:
    """A linear layer, `x @ matrix.T + bias`."""

    x: Value
    matrix: Matrix
    bias: Value | None

    @property
    def rows(self) -> d.Dim:
        return d.product(self.x.dims[:-1])


def _long_axes(value: Value) -> list[int]:
    return [axis for axis, size in enumerate(value.dims) if size != 1]


def _sides(value: Value) -> list[int]:
    return [size for size in value.shape if size != 1]


def layer_of(b: Builder, node: Node) -> Layer | None:
    """A Gemm or MatMul as a layer, if its weight is a constant float matrix."""
    x, weight, attrs = node[0], node[1], node.attrs
    if (
        node.exact_types
        or x.is_constant
        or x.dtype not in (F16, F32)
        or weight.rank != 2
        or x.size == 0
    ):
        return None
    if (matrix := matrix_of(b, weight, transposed=not attrs.get("transB"))) is None:
        return None
    x, bias = b.swap_last_axes(x) if attrs.get("transA") else x, node.optional(2)
    if matrix.input_factors:
        x = b.Mul(x, b.cast(matrix.input_factors, x.dtype))
    if (alpha := attrs.get("alpha", 1)) != 1:
        matrix = _scaled(b, matrix, b.constant([alpha], F32), on_outputs=True)
    if bias and (beta := attrs.get("beta", 1)) != 1:
        bias = b.Mul(bias, beta)
    return Layer(x, matrix, bias)


def matrix_of(b: Builder, weight: Value, transposed: bool) -> Matrix | None:
    """Trace `weight` back to its stored tensor.

    Apart from axes of size 1, it is [outputs, inputs], or [inputs, outputs] if `transposed`.
    """
    if not (weight.is_constant and weight.is_static and weight.is_float) or weight.size == 0:
        return None
    if len(axes := _long_axes(weight)) != 2:
        return None
    node = weight.made_by("Cast", "Mul", "Slice", *VIEWS)
    found = _through(b, node, transposed, axes[transposed]) if node else None
    return found or Matrix(weight, transposed, range(weight.shape[axes[transposed]]))


def _through(b: Builder, node: Node, transposed: bool, output_axis: int) -> Matrix | None:
    weight = node.output
    if not all(operand.is_static for operand in node.operands):
        return None
    if node.op == "Cast" or node.op in RESHAPES:
        return matrix_of(b, node[0], transposed) if _sides(node[0]) == _sides(weight) else None
    if node.op == "Transpose":
        first, second = (node.attrs["perm"][axis] for axis in _long_axes(weight))
        return matrix_of(b, node[0], transposed != (first > second))
    if node.op == "Slice":
        piece = plain_slice_of(weight)
        whole = matrix_of(b, node[0], transposed)
        if whole is None or piece is None or piece.axis != output_axis:
            return None
        factors = whole.output_factors and b.slice(whole.output_factors, 0, piece.start, piece.stop)
        outputs = whole.outputs[piece.start : piece.stop]
        return replace(whole, outputs=outputs, output_factors=factors)
    factors, inner = sorted(node.operands, key=lambda operand: operand.nbytes)
    axes = [axis + weight.rank - factors.rank for axis in _long_axes(factors)]
    matrix = matrix_of(b, inner, transposed) if inner.dims == weight.dims else None
    if matrix is None or len(axes) > 1:
        return None
    return _scaled(b, matrix, b.reshape(factors, [-1]), on_outputs=axes in ([], [output_axis]))


def _scaled(b: Builder, matrix: Matrix, factors: Value, on_outputs: bool) -> Matrix:
    earlier = matrix.output_factors if on_outputs else matrix.input_factors
    factors = b.cast(factors, F32)
    factors = b.Mul(earlier, factors) if earlier else factors
    if on_outputs:
        return replace(matrix, output_factors=b.expand(factors, [len(matrix.outputs)]))
    return replace(matrix, input_factors=factors)


def is_private(weight: Value) -> bool:
    """Whether only one layer reads the tensors that a weight is made of, or its slice of them."""
    while weight.has_one_user or all(user.op == "Slice" for user in weight.users):
        if weight.node is None:
            return True
        weight = max(weight.node.operands, key=lambda operand: operand.nbytes)
    return False


def code_bits(weight: Value) -> int | None:
    """The width of the integers of a linearly quantized weight, also behind casts and views."""
    while node := weight.made_by("Cast", "Mul", "Slice", *VIEWS):
        weight = node[0]
    if weight.node is None or weight.node.op != SCALED or not weight.is_constant:
        return None
    codes = weight.node[0]
    if codes.node and codes.node.op == PACKED_BITS:
        return int(codes.node.attrs["bits"])
    return 8 if codes.weight and codes.dtype in (I8, U8) else None
