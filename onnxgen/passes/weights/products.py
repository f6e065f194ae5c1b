"""Brings other layers into the form `x @ W`, which alone has packed and int8 kernels."""

from __future__ import annotations

from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.convolution import is_pointwise
from onnxgen.passes.linear import convolution_as_product
from onnxgen.passes.weights import to_int8
from onnxgen.passes.weights.blocks import obstacle
from onnxgen.passes.weights.matrices import code_bits, matrix_of
from onnxgen.rewriting.rules import Outcome, rule

# Between other convolutions, an image must be transposed there and back. That is cheap beside
# the product only with this many channels, or this few positions.
LEAST_IMAGE_CHANNELS = 256
MOST_IMAGE_POSITIONS = 64


def _is_sequence(x: Value) -> bool:
    """Whether `x` is laid out as [batch, channels, 1, tokens], whose transposes will cancel."""
    return sum(size != 1 for size in x.dims[2:]) <= 1


def _is_worth_transposing(node: Node) -> bool:
    x, sides = node[0], node[1].dims[:2]
    if not is_pointwise(node) or x.is_constant or not node[1].is_static:
        return False
    is_wide = all(d.at_least(side, LEAST_IMAGE_CHANNELS) for side in sides)
    return _is_sequence(x) or is_wide or d.at_most(d.product(x.dims[2:]), MOST_IMAGE_POSITIONS)


@rule("Conv")
def packed_convolution_as_product(b: Builder, node: Node) -> Value | None:
    bits = code_bits(node[1])
    if bits is None or not _is_worth_transposing(node) or (bits > 4 and not _is_sequence(node[0])):
        return None
    matrix = matrix_of(b, node[1], transposed=False)
    return convolution_as_product(b, node) if matrix and not obstacle(matrix) else None


@rule("Conv")
def large_convolution_as_product(b: Builder, node: Node) -> Value | None:
    is_large = node[1].is_constant and _is_worth_transposing(node)
    return convolution_as_product(b, node) if is_large and to_int8.pays(node[1].shape[:2]) else None


@rule("Conv")
def large_sequence_convolution_as_product(b: Builder, node: Node) -> Outcome:
    """With samples, a layer on an image stays a convolution, which `static_int8` quantizes."""
    return large_convolution_as_product.function(b, node) if _is_sequence(node[0]) else None


@rule("MatMul")
def packed_weight_to_the_right(b: Builder, node: Node) -> Value | None:
    matrix = matrix_of(b, node[0], transposed=False) if code_bits(node[0]) else None
    return _with_weight_last(b, node) if matrix and not obstacle(matrix) else None


@rule("MatMul")
def large_weight_to_the_right(b: Builder, node: Node) -> Value | None:
    is_matrix = node[0].is_constant and node[0].is_static and node[0].rank >= 2
    return _with_weight_last(b, node) if is_matrix and to_int8.pays(node[0].shape[-2:]) else None


def _with_weight_last(b: Builder, node: Node) -> Value | None:
    """`W @ x` as the transpose of `x.T @ W.T`."""
    weight, x = node.operands
    if x.is_constant or not x.is_float or d.product(weight.dims[:-2]) != 1:
        return None
    if x.rank == 1:
        return b.MatMul(x, b.swap_last_axes(weight))
    return b.swap_last_axes(b.MatMul(b.swap_last_axes(x), b.swap_last_axes(weight)))


PACKED_RULES = [packed_convolution_as_product, packed_weight_to_the_right]
INT8_RULES = [large_convolution_as_product, large_weight_to_the_right]
CALIBRATED_RULES = [large_sequence_convolution_as_product, large_weight_to_the_right]
