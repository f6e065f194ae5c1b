"""Runs Gemm, activation, Gemm as 1x1 convolutions, so the wide hidden tensor stays in NCHWc."""

from __future__ import annotations

from dataclasses import dataclass

from onnxgen.analysis.linear_forms import unreshaped
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import Dim, at_least, at_most, exact_quotient
from onnxgen.ir.dtypes import F32
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.linear import plain_gemm
from onnxgen.passes.weights.matrices import code_bits
from onnxgen.passes.weights.selection import MANY_ROWS
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.operators import TRAILING_AXES_NORMS
from onnxgen.targets.cpu.channel_padding import BLOCK
from onnxgen.targets.cpu.nchwc import fills_blocks

# As measured: below these, the layout conversions cost more than the kernel saves.
LEAST_TOKENS = 256
LEAST_HIDDEN = 1024
LEAST_PIXELS = 49
# The kernel walks one whole image for each block of channels. Cut into a batch of images of about
# 160 tokens, these stay in the L2 cache.
TILES = sorted(range(96, 321), key=lambda size: abs(size - 160))
# ONNX Runtime merges exactly these two permutations into its own reordering.
CHANNELS_FIRST, CHANNELS_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


@dataclass(frozen=True)
class FeedForward:
    first: Node
    activation: Node
    second: Node

    @property
    def widths(self) -> tuple[Dim, Dim, Dim]:
        return self.first[0].dims[1], self.second[0].dims[1], self.second.output.dims[1]

    def convolved(self, b: Builder, image: Value) -> Value:
        """The block's result, from its input as [N, H, W, C]."""
        wide = _as_convolution(b, self.first, b.transpose(image, CHANNELS_FIRST))
        with b.at(self.activation.site):
            wide = b.op(self.activation.op, wide, **self.activation.attrs)
        result = b.transpose(_as_convolution(b, self.second, wide), CHANNELS_LAST)
        return b.reshape(result, self.second.output.dims)


def _as_convolution(b: Builder, layer: Node, x: Value) -> Value:
    weight = layer[1] if layer.attrs.get("transB") else b.swap_last_axes(layer[1])
    with b.at(layer.site):
        return b.Conv(x, b.unsqueeze(weight, [2, 3]), layer.optional(2))


def _match(node: Node) -> FeedForward | None:
    activation = node[0].made_by("Gelu", "Relu") if plain_gemm(node.output) else None
    first = plain_gemm(activation[0]) if activation else None
    if not activation or not first or not (node[0].has_one_user and first.output.has_one_user):
        return None
    parameters = *first.operands[1:], *node.operands[1:]
    if first[0].dtype != F32 or not all(value.is_constant for value in parameters):
        return None
    bits = code_bits(node[1])
    if bits == 4 or (bits == 8 and at_least(first[0].dims[0], MANY_ROWS)):
        return None  # Only products keep such weights packed.
    return FeedForward(first, activation, node)


@rule("Gemm")
def as_convolutions(b: Builder, node: Node) -> Value | None:
    if (block := _match(node)) is None or not fills_blocks(*block.widths):
        return None
    tokens, hidden = node[0].dims
    if not (at_least(tokens, LEAST_TOKENS) and at_least(hidden, LEAST_HIDDEN)):
        return None
    tile = next((size for size in TILES if exact_quotient(tokens, size) is not None), tokens)
    return block.convolved(b, b.reshape(block.first[0], [-1, 1, tile, block.widths[0]]))


@rule("Gemm")
def between_convolutions(b: Builder, node: Node) -> Value | None:
    """The products of a ConvNeXt block as convolutions.

    The block changes layout anyway, and this way its residual is added in the kernel.
    """
    block = _match(node)
    norm = unreshaped(block.first[0]).made_by(*TRAILING_AXES_NORMS) if block else None
    moved = norm[0].made_by("Transpose") if norm else None
    if block is None or norm is None or moved is None or not moved[0].made_by("Conv"):
        return None
    if list(moved.attrs["perm"]) != CHANNELS_LAST or norm[0].dims[3] != block.widths[0]:
        return None
    if any(width % BLOCK != 0 for width in block.widths):
        return None
    return None if at_most(node[0].dims[0], LEAST_PIXELS - 1) else block.convolved(b, norm.output)
