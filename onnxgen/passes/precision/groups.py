"""The layers among which an accuracy budget chooses, and their counted work."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnxgen.ir import dims as d
from onnxgen.ir.graph import Node
from onnxgen.semantics.operators import ATTENTIONS, without_domain


@dataclass(frozen=True, eq=False)
class LayerGroup:
    """Nodes that run at reduced precision together, or else all stay in float.

    The search marks the nodes of a group that it leaves in float with `stays_float`, and the pass
    that reduces the precision must pass over those. `work` counts the multiplications that the
    lower precision speeds up.
    """

    nodes: Sequence[Node]
    work: d.Dim

    @classmethod
    def of(cls, nodes: Sequence[Node]) -> LayerGroup:
        return cls(nodes, d.total(map(multiplications, nodes)))


def layer_names(nodes: Sequence[Node]) -> list[str]:
    """The source's names of the products among these nodes."""
    products = (node for node in nodes if multiplications(node) != 0)
    return list(dict.fromkeys(node.site.name if node.site else node.op for node in products))


def multiplications(node: Node) -> d.Dim:
    """The multiplications in a node's matrix products at run time; 0 if it has none."""
    op = without_domain(node.op)
    if node.output.is_constant:
        return 0
    if op in ATTENTIONS:
        return (node[0].size + node.output.size) * node[1].dims[-2]
    if op == "Conv":
        return node.output.size * d.product(node[1].dims[1:])
    if op == "ConvTranspose":
        return node[0].size * d.product(node[1].dims[1:])
    if op in ("Gemm", "MatMul"):
        return node.output.size * node[0].dims[0 if node.attrs.get("transA") else -1]
    if op in ("GRU", "LSTM", "RNN"):
        return d.product(node[0].dims[:2]) * (node[1].size + node[2].size)
    return 0
