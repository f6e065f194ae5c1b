"""Runs a long int8 feed-forward block on a hundred rows at a time.

Its wide tensor is passed over five times between the two products, and a tile of it stays in the
cache. Each tile is also quantized with a scale of its own, which is more accurate.
"""

from __future__ import annotations

from collections.abc import Sequence

from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.linear import plain_gemm
from onnxgen.passes.weights.conditioning import Conditioning
from onnxgen.recipes.control_flow import mapped
from onnxgen.rewriting.rules import rule
from onnxgen.semantics.operators import ELEMENTWISE, TRAILING_AXES_NORMS

# The numbers of rows in a tile, the best first.
TILES = sorted(range(64, 257), key=lambda rows: abs(rows - 100))
LEAST_ROWS = 641


@rule("Gemm")
def tile_feed_forward(b: Builder, node: Node) -> Value | None:
    rows = node[0].dims[0]
    if not isinstance(node.calibration, Conditioning) or not d.at_least(rows, LEAST_ROWS):
        return None
    tile = next((tile for tile in TILES if d.exact_quotient(rows, tile) is not None), None)
    block = _feed_forward(node)
    if tile is None or block is None:
        return None
    x = block[0][0]

    def one_tile(operands: Sequence[Value]) -> Value:
        copies = {x: operands[0]}
        for old in block:
            inputs = [value and copies.get(value, value) for value in old.inputs]
            with b.at(old.site):
                result_type = (old.output.dtype, [tile, old.output.dims[1]])
                (copies[old.output],) = b.append(old.op, inputs, [result_type], dict(old.attrs))
            new = b.graph.nodes[-1]
            new.calibration, new.stays_float = old.calibration, old.stays_float
            new.was_half = old.was_half
        return copies[node.output]

    tiles = mapped(b, [b.reshape(x, [rows // tile, tile, x.dims[1]])], one_tile)
    return b.reshape(tiles, node.output.dims)


def _feed_forward(last: Node) -> list[Node] | None:
    """The nodes of the block that ends in this Gemm, in order, from its norm if it has one.

    A block is one or more Gemms of one input, elementwise operators on those, and `last`.
    """
    inner: list[Node] = []
    if not _is_layer(last) or not _collect(last[0], inner):
        return None
    block, first = [*inner, last], inner[0][0]
    if any(node.op == "Gemm" and node[0] is not first for node in inner):
        return None
    if any(user not in block for node in inner for user in node.output.users):
        return None
    norm = first.made_by(*TRAILING_AXES_NORMS)
    if norm and norm.attrs.get("axis", -1) in (-1, 1) and set(first.users) <= set(block):
        return [norm, *block] if len(norm.outputs) == 1 and _has_row_parameters(norm) else block
    return block


def _collect(value: Value, found: list[Node]) -> bool:
    """Add the nodes that make `value` from Gemms, and say whether they all work row by row."""
    node = value.made_by("Gemm", *ELEMENTWISE)
    if node is None or node in found:
        return node is not None
    if node.op == "Gemm":
        fits = _is_layer(node)
    else:
        fits = all(
            _is_row_parameter(x) or (x.dims == value.dims and _collect(x, found))
            for x in node.operands
        )
    found.append(node)
    return fits and not value.is_constant


def _is_layer(node: Node) -> bool:
    is_planned = isinstance(node.calibration, Conditioning)
    return is_planned and plain_gemm(node.output) is not None


def _has_row_parameters(norm: Node) -> bool:
    return all(map(_is_row_parameter, norm.operands[1:]))


def _is_row_parameter(value: Value) -> bool:
    return value.is_constant and d.product(value.dims[:-1]) == 1
