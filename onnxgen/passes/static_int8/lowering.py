"""Replaces calibrated nodes by integer kernels.

Each becomes a kernel and a Dequantize. The next one traces its input back to the codes, through
any clamp or scale, so the Dequantize is left only where a float node reads it.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from onnxgen.analysis.ranges import trace
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32, U8
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.cse import merge_duplicates
from onnxgen.passes.integer.activations import SLACK, Codes, codes_of, move_codes
from onnxgen.passes.integer.products import kernel_operands
from onnxgen.passes.integer.stage import FUSION, Selected
from onnxgen.passes.integer.weights import Kernel
from onnxgen.passes.static_int8.grids import Grid, closing_point
from onnxgen.passes.static_int8.planning import Fitted, integer_layers
from onnxgen.passes.static_int8.regions import (
    GLOBAL_POOLS,
    KERNELS,
    LAYERS,
    data_of,
    integer_nodes,
    is_rescaling,
)
from onnxgen.passes.weights.report import stored_bytes
from onnxgen.recipes.quantization import Quantization
from onnxgen.rewriting.driver import Rewriter
from onnxgen.rewriting.rules import Declined, Outcome, rule

# QLinearGlobalAveragePool fails if its result has a much finer scale than its input.
FINEST_POOLED_SCALE = 1 / 64


def lower_calibrated(rewriter: Rewriter) -> Selected:
    """Lower the layers that do not stay in float, and the nodes between them."""
    graph = rewriter.b.main
    fitted = {n: n.calibration for n in graph.nodes if isinstance(n.calibration, Fitted)}
    layers = integer_layers(graph)
    if not fitted:
        return Selected()
    before = stored_bytes(graph)
    chosen = {node for node in integer_nodes(graph, layers) if node in fitted}
    chosen = {node for node in chosen if not is_rescaling(node)}
    for node in fitted:
        node.calibration = None  # Or the nodes that replace it would inherit that.

    @rule(*{node.op for node in chosen})
    def compute_on_codes(b: Builder, node: Node) -> Outcome:
        if node not in chosen:
            return None
        result = _lowered(b, node, fitted[node])
        if node.op == "Conv":
            reason = result.reason if isinstance(result, Declined) else None
            rewriter.decide(FUSION, node.site, reason)
        if isinstance(result, Value) and len(node.output.users) <= 2:
            # It may saturate where its users do, and so is no longer the source's tensor.
            node.output.label = node.output.flat_label = None
        return result

    rewriter.run([compute_on_codes], required=True)
    merge_duplicates(rewriter.b)
    count = sum(node.op == "Conv" and not node.alive for node in layers)
    return Selected(count > 0, count, stored_bytes(graph) - before)


def _lowered(b: Builder, node: Node, fitted: Fitted) -> Outcome:
    if node.op in move_codes.roots and (moved := move_codes.function(b, node)):
        return moved
    if node.op == "HardSigmoid":
        return _gate(b, node)
    if node.op not in LAYERS | KERNELS | GLOBAL_POOLS:
        return None
    inputs = [_codes(b, x, grid) for x, grid in zip(data_of(node), fitted.inputs, strict=True)]
    if node.op in LAYERS:
        return _layer(b, node, *inputs[0], fitted)
    if node.op in GLOBAL_POOLS:
        scale = max(fitted.result.scale, FINEST_POOLED_SCALE * inputs[0][1].scale)
        grid = replace(fitted.result, scale=scale)
        means = _fused(b, "GlobalAveragePool", inputs, grid)
        return b.reshape(_dequantized(b, means, grid), node.output.dims)
    codes = _fused(b, node.op, inputs, fitted.result, **node.attrs)
    return _dequantized(b, b.refine(codes, node.output.dims), fitted.result)


def _codes(b: Builder, x: Value, planned: Grid) -> tuple[Value, Grid]:
    """The codes that `x` was made from, or else new ones on the planned grid."""
    own = codes_of(b, trace(x))
    if own and own.scale > 0 and (zero := own.code_of(0)) is not None:
        return own.codes, Grid(own.scale, zero)
    return _quantized(b, x, planned), planned


def _quantized(b: Builder, x: Value, grid: Grid) -> Value:
    return b.QuantizeLinear(x, b.constant(grid.scale, F32), b.constant(grid.zero, U8))


def _dequantized(b: Builder, codes: Value, grid: Grid) -> Value:
    return Quantization(b.constant(grid.scale, F32), b.constant(grid.zero, F32)).dequantize(
        b, codes
    )


def _fused(
    b: Builder, op: str, inputs: list[tuple[Value, Grid]], result: Grid, **attrs: object
) -> Value:
    """The operator in the QDQ form. It has `exact_types`, to keep our own rules off it."""
    with b.exact_types():
        floats = [
            b.DequantizeLinear(codes, b.constant(grid.scale, F32), b.constant(grid.zero, U8))
            for codes, grid in inputs
        ]
        return _quantized(b, b.op(op, *floats, **attrs), result)


def _gate(b: Builder, node: Node) -> Value | None:
    """A HardSigmoid of codes that start where it does is the same codes, with another scale."""
    x = codes_of(b, trace(node[0]))
    if x is None or not abs(closing_point(node) - x.offset) < SLACK * x.scale:
        return None
    scale = node.attrs.get("alpha", 0.2) * x.scale
    opened = round(1 / scale)
    codes = b.Clip(x.codes, 0, opened) if opened < 255 else x.codes
    return Codes(codes, 1 / max(opened, 1), 0, 255).restored(b, codes, F32)


def _layer(b: Builder, node: Node, x: Value, grid: Grid, fitted: Fitted) -> Value | Declined:
    weights, result = fitted.weights, fitted.result
    assert weights is not None
    scale = grid.scale * weights.scales / result.scale
    offset = weights.bias / result.scale + result.zero
    kernel = Kernel(b.constant(weights.codes), 0, weights.scales, np.zeros(()))
    operands = kernel_operands(b, x, grid.zero, kernel, scale, offset)
    if isinstance(operands, Declined):
        return operands
    attrs = node.attrs if node.op == "Conv" else {"group": len(weights.codes)}
    return _dequantized(b, b.refine(b.QLinearConv(*operands, **attrs), node.output.dims), result)
