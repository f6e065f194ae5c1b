"""Lets ONNX Runtime choose between uint8 and int8 weights as it loads a model.

A source's own 8-bit weights are stored as uint8 where int8 could saturate, as it does on x86
without VNNI. With VNNI, int8 is exact and more than twice as fast. So each such layer is an `If`
on a tiny constant product that saturates only where the processor does. The runtime folds that
product, inlines the branch that is left, and converts the one stored copy of the weights.
"""

from __future__ import annotations

from collections.abc import Container
from functools import partial

import numpy as np

from onnxgen.building.builder import Builder
from onnxgen.ir.dims import at_least
from onnxgen.ir.dtypes import U8
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.integer.activations import to_signed
from onnxgen.recipes.control_flow import undecided_branch
from onnxgen.recipes.quantization import as_qdq
from onnxgen.rewriting.rules import rule

# With fewer weights, a layer is not worth the nodes.
LEAST_WEIGHTS = 256


def _sums_are_exact(b: Builder) -> Value:
    """Whether this processor adds products of uint8 and int8 without saturating."""
    sums = b.MatMulInteger(np.full((4, 4), 255, np.uint8), np.full((4, 1), 127, np.int8))
    return b.Equal(b.reduce("ReduceMin", sums, [0, 1], keepdims=False), 4 * 255 * 127)


def _is_unsigned_weight(b: Builder, weight: Value) -> bool:
    # The branches that these rules make are not in the main graph, so they are left alone.
    is_large = weight.is_constant and at_least(weight.size, LEAST_WEIGHTS)
    return weight.dtype == U8 and is_large and b.graph is b.main


def _with_either_type(b: Builder, node: Node, weight_and_zero: Container[int]) -> list[Value]:
    """The node twice: with these two inputs as int8 where that is exact, and else as it is."""

    def layer(signed: Container[int]) -> list[Value]:
        inputs = [
            to_signed(b, x, -128) if x and place in signed else x
            for place, x in enumerate(node.inputs)
        ]
        return [b.refine(b.op(node.op, *inputs, **node.attrs), node.output.dims)]

    signed, unsigned = partial(layer, weight_and_zero), partial(layer, ())
    return undecided_branch(b, _sums_are_exact(b), signed, unsigned)


@rule("QLinearConv")
def expose_unsigned_weight(b: Builder, node: Node) -> Value | None:
    """Write the convolution in the QDQ form, so that it stays outside the `If`.

    The runtime renames what it inlines, and a profile could then not find the source's line.
    """
    return as_qdq(b, "Conv", node.operands, node.attrs) if _is_unsigned_weight(b, node[3]) else None


@rule("DequantizeLinear")
def dequantize_either_type(b: Builder, node: Node) -> list[Value] | None:
    """The weight of a layer in the QDQ form."""
    is_layer = all(user.op in ("Conv", "Gemm") for user in node.output.users)
    if not is_layer or not node.optional(2) or not _is_unsigned_weight(b, node[0]):
        return None
    return _with_either_type(b, node, (0, 2))


@rule("MatMulInteger")
def multiply_by_either_type(b: Builder, node: Node) -> list[Value] | None:
    """A product whose input the source has quantized.

    One whose input is quantized at run time may belong to a language model, whose weights are too
    large to convert at load.
    """
    zeros = node.optional(2), node.optional(3)
    is_static = all(zero and zero.is_constant and zero.rank == 0 for zero in zeros)
    if not is_static or not _is_unsigned_weight(b, node[1]):
        return None
    return _with_either_type(b, node, (1, 3))


RULES = [expose_unsigned_weight, dequantize_either_type, multiply_by_either_type]
