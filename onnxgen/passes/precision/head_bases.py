"""Changes the basis of each attention head inside the projections around it, at no cost.

The weights of attention sum to 1 and mix no channels, so a change to the values is the same change
to the result. A change to the keys can be undone on the queries, and a shift of the keys is ignored
by the softmax. The float model stays exact, and the tensors become fit for int8.
"""

from __future__ import annotations

import numpy as np

from irsource.arrays import Array
from onnxgen.analysis.view_tracing import trace
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.attention.biases import keeps_columns
from onnxgen.passes.attention.fuse import ATTENTION
from onnxgen.passes.linear import plain_gemm
from onnxgen.passes.rotary import SWAP_HEADS_AND_SEQUENCE
from onnxgen.passes.weights.conditioning import Channels, balancing_scale
from onnxgen.passes.weights.matrices import code_bits, is_private
from onnxgen.passes.weights.rotation import Rotations, rotate_by


def _is_changeable(layer: Node | None) -> bool:
    """Whether the weight can be replaced without storing it twice or losing the source's codes."""
    if layer is None or not plain_gemm(layer.output) or layer.output.dtype != F32:
        return False
    is_constant = all(parameter.is_constant for parameter in layer.operands[1:])
    return is_constant and code_bits(layer[1]) is None and is_private(layer[1])


def projection(attended: Node, index: int) -> Node | None:
    """The Gemm that gives only this input of an attention, with one column for each channel."""
    found, (_, heads, _, width) = trace(attended[index]), attended[index].dims
    layer = found.base.node
    if not found.is_exclusive or len(attended[index].uses) > 1 or not _is_changeable(layer):
        return None
    is_split = found.view.transposed(SWAP_HEADS_AND_SEQUENCE).is_reshape
    return layer if is_split and found.base.dims[1] == heads * width else None


def value_projection(output_layer: Node) -> tuple[Node, int] | None:
    """The Gemm of the values whose attention only `output_layer` reads, and their head size."""
    rows = trace(output_layer[0])
    attended = rows.base.made_by(ATTENTION)
    if attended is None or not rows.is_exclusive or not _is_changeable(output_layer):
        return None
    layer = projection(attended, 2)
    if layer is None:
        return None
    fits = keeps_columns(attended, trace(attended[2]).view, rows.view, layer.output.dims[1])
    width = attended[2].dims[3]
    return (layer, width) if fits and isinstance(width, int) else None


def outputs_first(b: Builder, layer: Node) -> Value:
    """The weight of a Gemm or a MatMul, as [outputs, inputs]."""
    return layer[1] if layer.attrs.get("transB") else b.swap_last_axes(layer[1])


class HeadBases:
    """Edits Gemms in place. The new weights are constant expressions of the old ones."""

    def __init__(self, b: Builder) -> None:
        self._b = b
        self._rotations = Rotations()

    def change_values(
        self, values: Node, output: Node, size: int, channels: Channels | None, norms: Array
    ) -> tuple[Array, Array]:
        """Center, scale and rotate the result of an attention, and return that center and scale.

        `norms` are those of `output`'s weights for each input.
        """
        b = self._b
        center, scale = np.zeros(len(norms), F32), np.ones(len(norms), F32)
        if channels:
            center, scale = channels.mean.astype(F32), balancing_scale(channels.deviation, norms)
        self._change_result(values, center, scale, size)
        weight = outputs_first(b, output)
        shift = b.MatMul(weight, center)
        changed = rotate_by(b, b.Mul(weight, scale / size), self._rotations.matrix(b, size))
        self._set(output, changed, b.Add(output[2], shift) if output.optional(2) else shift)
        return center, scale

    def balance_scores(self, attended: Node, queries: Channels, keys: Channels) -> None:
        """Center the keys, give them the profile of the queries, and rotate both."""
        size = attended[0].dims[3]
        assert isinstance(size, int)
        query_layer, key_layer = projection(attended, 0), projection(attended, 1)
        assert query_layer is not None and key_layer is not None
        scale = balancing_scale(np.hypot(queries.mean, queries.deviation), keys.deviation)
        self._change_result(query_layer, np.zeros_like(scale), scale, size)
        self._change_result(key_layer, keys.mean.astype(F32), size / scale, size)

    def _change_result(self, layer: Node, center: Array, scale: Array, size: int) -> None:
        """Make a Gemm give `(y - center) / scale`, rotated in blocks of `size`."""
        b = self._b
        matrix = self._rotations.matrix(b, size)
        weight = b.Div(b.swap_last_axes(outputs_first(b, layer)), scale)
        bias = b.Sub(layer[2], center) if layer.optional(2) else b.constant(-center)
        changed = b.swap_last_axes(rotate_by(b, weight, matrix))
        self._set(layer, changed, rotate_by(b, b.Div(bias, scale), matrix))
        _forget_names(layer.output)

    def _set(self, layer: Node, weight: Value, bias: Value) -> None:
        layer.inputs += [None] * (3 - len(layer.inputs))
        layer.set_input(1, weight)
        layer.set_input(2, bias)
        layer.attrs = {"transB": 1}


def _forget_names(changed: Value) -> None:
    """The values up to the next Gemm no longer equal the source's, so `verify` must not compare."""
    while True:
        changed.label = changed.flat_label = None
        (user,) = changed.users
        if user.op == "Gemm" or (user.op == ATTENTION and user[2] is not changed):
            return
        changed = user.output
