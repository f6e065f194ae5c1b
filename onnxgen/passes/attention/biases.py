"""Removes the biases of keys and values, each of which costs a pass over the whole tensor."""

from __future__ import annotations

from onnxgen.analysis.view_tracing import Traced, trace
from onnxgen.analysis.views import View
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import Dim, exact_quotient
from onnxgen.ir.dtypes import F32
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.attention.fuse import ATTENTION, attention
from onnxgen.passes.layout import apply_view
from onnxgen.passes.linear import plain_gemm
from onnxgen.passes.rotary import SWAP_HEADS_AND_SEQUENCE
from onnxgen.passes.weights.matrices import code_bits
from onnxgen.rewriting.rules import rule


def _biased_layer(node: Node, index: int) -> tuple[Node, Traced] | None:
    """The biased Gemm that feeds this input of an attention, if it has no other user."""
    found = trace(node[index])
    layer = plain_gemm(found.base)
    if layer is None or not layer.optional(2) or not found.is_exclusive:
        return None
    return (layer, found) if len(node[index].uses) == 1 else None


def _without_bias(b: Builder, node: Node, index: int, layer: Node, view: View) -> Value:
    inputs = list(node.inputs)
    with b.at(layer.site):
        inputs[index] = apply_view(b, b.Gemm(layer[0], layer[1], **layer.attrs), view)
    with b.at(node.site):
        return attention(b, inputs, **node.attrs)


@rule(ATTENTION)
def drop_key_bias(b: Builder, node: Node) -> Value | None:
    """Drop the key bias. It adds one constant to all of a query's scores, which Softmax ignores."""
    if (keys := _biased_layer(node, 1)) is None:
        return None
    layer, view = keys[0], keys[1].view
    if not view.keeps_axes_of(layer.output.dims) or not set(view.axes[2]) <= set(view.from_axis(0)):
        return None
    return _without_bias(b, node, 1, layer, view)


@rule("Gemm")
def defer_value_bias(b: Builder, node: Node) -> Value | None:
    """Fold the value bias into the output projection's, as attention weights sum to 1."""
    rows = trace(node[0])
    attended = rows.base.made_by(ATTENTION)
    if attended is None or not plain_gemm(node.output) or not rows.is_exclusive:
        return None
    # Combining parameters in fp16 would round them again.
    if node[0].dtype != F32 or (values := _biased_layer(attended, 2)) is None:
        return None
    if code_bits(node[1]):  # The new bias would need the weight expanded.
        return None
    layer, view = values[0], values[1].view
    if not all(value.is_constant for value in (layer[2], *node.operands[1:])):
        return None
    if not keeps_columns(attended, view, rows.view, layer.output.dims[1]):
        return None
    joined = apply_view(b, _without_bias(b, attended, 2, layer, view), rows.view)
    bias = b.Gemm(b.unsqueeze(layer[2], [0]), *node.inputs[1:], **node.attrs)
    return b.Gemm(joined, node[1], b.squeeze(bias, [0]), **node.attrs)


def keeps_columns(attended: Node, into: View, out_of: View, columns: Dim) -> bool:
    """Whether column j of the value projection is column j again once the heads are merged."""
    _, heads, _, width = attended.output.dims
    if attended[2].dims[1] != heads or out_of.dims[1] != columns:
        return False
    joined = View.of(attended.output.dims).transposed(SWAP_HEADS_AND_SEQUENCE)
    return (
        exact_quotient(heads * width, columns) is not None
        and into.transposed(SWAP_HEADS_AND_SEQUENCE).is_reshape
        and out_of == joined.reshaped(out_of.dims)
    )
