"""Finds the matrix products that --quantize int8 takes, and prepares them while they are float."""

from __future__ import annotations

from onnxgen.ir.graph import Node, Value
from onnxgen.passes.precision.groups import LayerGroup
from onnxgen.passes.precision.statistics import Observe
from onnxgen.passes.weights import to_int8
from onnxgen.rewriting.driver import Rewriter


def plan_products(rewriter: Rewriter, observe: Observe | None) -> list[LayerGroup]:
    """One group for all the products that read the same input."""
    readers: dict[Value, list[Node]] = {}
    for node in rewriter.b.main.walk():
        if node.op in ("Gemm", "MatMul") and _is_large_layer(node):
            readers.setdefault(node[0], []).append(node)
    return [LayerGroup.of(nodes) for nodes in readers.values()]


def _is_large_layer(node: Node) -> bool:
    weight = node[1]
    is_matrix = weight.is_constant and weight.is_static and weight.is_float and weight.rank == 2
    return is_matrix and not node[0].is_constant and to_int8.pays(weight.shape)
