"""--expand-weights: stores each weight as the plain tensor that its layer reads."""

from __future__ import annotations

from onnxgen.building.builder import Builder
from onnxgen.building.derived_weights import derived_by_rows
from onnxgen.building.emitter import EAGER_ELEMENTS
from onnxgen.ir.graph import Node, Value
from onnxgen.rewriting.driver import replace
from onnxgen.semantics.compression import COMPRESSED
from onnxgen.semantics.operators import REPEATS


def store_expanded(b: Builder) -> None:
    """Masks, ranges and repeats are no weights, and are still left to the runtime."""
    derived: set[Value] = set()
    for node in list(b.main.walk()):
        if not node.output.is_constant or not _reads_a_weight(node, derived):
            continue
        derived.update(node.outputs)
        for value in node.outputs:
            if value.is_static and value.size and any(map(_needs_a_tensor, value.users)):
                rows = value.shape[0] if value.rank else 1
                weight = derived_by_rows(value, rows, value.dtype, value.shape, lambda x, _: x)
                replace(b, value, b.weight(weight))
    b.main.remove_dead_nodes()


def _reads_a_weight(node: Node, derived: set[Value]) -> bool:
    if node.op in REPEATS or node.output.dtype.kind not in "fiu":
        return False
    return node.op in COMPRESSED or any(
        value in derived or (value.weight and value.weight.size > EAGER_ELEMENTS)
        for value in node.operands
    )


def _needs_a_tensor(user: Node) -> bool:
    return not user.outputs or not user.output.is_constant
