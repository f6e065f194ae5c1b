"""Speeds up a decoder step in the Neural Engine's layout, [batch, channels, 1, 1], on the CPU."""

from __future__ import annotations

from onnxgen.analysis.view_tracing import disjoint_slices, plain_slice_of
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import product
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.canonical import SIMPLIFY
from onnxgen.passes.convolution import is_pointwise
from onnxgen.passes.linear import convolution_as_product
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.operators import RESHAPES

MOST_LAYERS = 128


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


RULES = [*SIMPLIFY, convolve_one_token_by_gemm, slice_before_widening]
