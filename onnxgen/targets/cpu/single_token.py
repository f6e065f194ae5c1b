"""Speeds up the layers of a decoder step, which run on a single token, on the CPU."""

from __future__ import annotations

from onnxgen.analysis.view_tracing import disjoint_slices, plain_slice_of
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import at_least, product
from onnxgen.ir.dtypes import F32
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.canonical import SIMPLIFY
from onnxgen.passes.convolution import is_pointwise
from onnxgen.passes.linear import convolution_as_product, plain_gemm
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.operators import RESHAPES

MOST_LAYERS = 128
# Transposing a weight raises the peak of loading, so only one as wide as a vocabulary is.
LEAST_STREAMED_OUTPUTS = 1 << 14


@rule("Conv")
def convolve_one_token_by_gemm(b: Builder, node: Node) -> Value | None:
    """Turn a 1x1 Conv on one position into a Gemm, whose weight the runtime packs as it loads.

    A token comes from a reshape. A pooled image does not, and stays in the NCHWc layout.
    """
    x = node[0]
    if not is_pointwise(node) or not node[1].is_static or product(x.dims[2:]) != 1:
        return None
    return convolution_as_product(b, node) if x.made_by(*RESHAPES) else None


@rule("Slice")
def slice_before_widening(b: Builder, node: Node) -> Value | None:
    """Cut a stack of caches into layers before it is widened, which copies half the bytes."""
    cast, piece = node[0].made_by("Cast"), plain_slice_of(node.output)
    if cast is None or piece is None or cast[0].dtype.itemsize >= node.output.dtype.itemsize:
        return None
    if node[0].is_constant or not disjoint_slices(node[0], piece.axis, MOST_LAYERS):
        return None
    return b.Cast(b.slice(cast[0], piece.axis, piece.start, piece.stop), **cast.attrs)


@rule("Gemm")
def stream_output_layer(b: Builder, node: Node) -> Value | None:
    """Multiply one token by an output layer [1, inputs, outputs], which the runtime does not pack.

    Such a product waits for memory. The kernel for an unpacked weight reads several of its rows at
    a time, and so is up to 1.6 times as fast as the one that reads a packed weight in order.
    """
    x, cast = node[0], node[1].made_by("Cast")
    stored = cast[0] if cast else node[1]
    if not plain_gemm(node.output) or x.dims[0] != 1 or x.dtype != F32:
        return None
    if stored.weight is None or not at_least(node.output.dims[1], LEAST_STREAMED_OUTPUTS):
        return None
    narrow = b.unsqueeze(stored, [0])
    stack = b.cast(b.swap_last_axes(narrow) if node.attrs.get("transB") else narrow, F32)
    y = b.reshape(b.MatMul(x, stack), node.output.dims)
    return b.Add(y, node[2]) if node.optional(2) else y


RULES = [*SIMPLIFY, convolve_one_token_by_gemm, slice_before_widening]
