"""Splits a product whose weight is too large for the runtime to expand as it loads.

ONNX Runtime folds no result above 1 GiB, and would expand such a weight again on every run.
"""

from __future__ import annotations

from functools import reduce

from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.linear import gemm
from onnxgen.passes.weights.bit_planes import BitPlanes
from onnxgen.passes.weights.embeddings import stored_rows
from onnxgen.passes.weights.matrices import layer_of
from onnxgen.rewriting.driver import Rewriter
from onnxgen.rewriting.rules import rule

# Expanding a weight goes through fp32, whatever its final type.
MOST_FOLDED_ELEMENTS = (1 << 30) // F32.itemsize


def split_oversized_products(rewriter: Rewriter, planes: BitPlanes) -> None:
    """Expand such a weight in blocks of its stored rows, each for a product of its own."""

    @rule("Gemm")
    def split_oversized_product(b: Builder, node: Node) -> Value | None:
        layer = None if node[1].weight else layer_of(b, node)
        if layer is None or layer.matrix.source.rank != 2:
            return None
        matrix, (count, width) = layer.matrix, layer.matrix.source.shape
        if count * width <= MOST_FOLDED_ELEMENTS:
            return None
        wanted, parts = range(count) if matrix.transposed else matrix.outputs, []
        step = max(MOST_FOLDED_ELEMENTS // 2 // width, 1)
        for rows in (wanted[start : start + step] for start in range(0, len(wanted), step)):
            with b.exact_types():
                indices = b.Add(b.arange(len(rows)), rows.start)
                block = stored_rows(b, matrix.source, indices, planes)
            if block is None:
                return None
            block = b.cast(block, layer.x.dtype)
            if matrix.transposed:
                x = b.slice(layer.x, 1, rows.start, rows.stop)
                parts.append(gemm(b, x, matrix.rows_of(b, block, axis=1), None, transposed=False))
            else:
                parts.append(gemm(b, layer.x, block, None, transposed=True))
        y = reduce(b.Add, parts) if matrix.transposed else b.concat(parts, 1)
        y = b.Mul(y, b.cast(matrix.output_factors, y.dtype)) if matrix.output_factors else y
        return b.Add(y, layer.bias) if layer.bias else y

    rewriter.run([split_oversized_product])
