"""Runs the rules for integer kernels, and says which products they took and which not."""

from __future__ import annotations

import math
from dataclasses import dataclass

from onnxgen.analysis.affine import Affine
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.graph import Graph, Node, Value
from onnxgen.passes.cse import merge_duplicates
from onnxgen.passes.integer.activations import dequantize_codes, move_codes
from onnxgen.passes.integer.products import PRODUCTS, Products, has_quantized_input
from onnxgen.passes.integer.quantizers import Quantizer
from onnxgen.rewriting.driver import Rewriter
from onnxgen.rewriting.rules import Declined, rule
from onnxgen.semantics.quantization import QUANTIZATION_OPS, QUANTIZE

FUSION = "integer_layer"
_MARKS = QUANTIZATION_OPS | {"ConvInteger", "MatMulInteger"}
# With fewer multiplications than this, a model is quick whatever the flags.
LEAST_HINTED_WORK = 1 << 22


@dataclass(frozen=True)
class Selected:
    """What the stage did. `layers` counts the products that run in an integer kernel."""

    changed: bool = False
    layers: int = 0
    added_bytes: int = 0


def _is_marked(graph: Graph) -> bool:
    return any(node.op in _MARKS for node in graph.walk())


def select_integer_kernels(rewriter: Rewriter, float_results: bool = True) -> Selected:
    """Without `float_results`, a product that no quantizer follows stays as it is."""
    b = rewriter.b
    if not _is_marked(b.main):
        return Selected()
    before = _weights(b.main)
    products, reasons, taken = Products(b), dict[Node, str](), set[Node]()

    # The rule's own casts and clips, which it would otherwise rewrite without end.
    final: set[Node] = set()

    def record(node: Node, reason: str | None = None) -> None:
        rewriter.decide(FUSION, node.site, reason)
        if reason is None:
            taken.add(node)

    def quantized_product(node: Node, to_codes: Affine) -> Value | None:
        with b.at(node.site):
            outcome = products.quantized(node, to_codes)
        if isinstance(outcome, Declined):
            reasons[node] = outcome.reason
            return None
        record(node)
        return outcome

    @rule("BitwiseXor", "Cast", "Clip", QUANTIZE)
    def quantize_by_kernel(b: Builder, node: Node) -> Value | None:
        if node in final:
            return None
        start = len(b.graph.nodes)
        with b.exact_types(False):
            faster = Quantizer(b, quantized_product).faster(node)
        final.update(b.graph.nodes[start:])
        return faster

    @rule(*PRODUCTS, "ConvTranspose")
    def sum_in_integers(b: Builder, node: Node) -> Value | None:
        """Give an integer kernel to a product that no quantizer follows."""
        if node not in left:
            return None
        outcome = products.with_float_result(node)
        if not isinstance(outcome, Declined):
            record(node)
            return outcome
        record(node, reasons.get(node, outcome.reason))
        return None

    rewriter.run([move_codes, dequantize_codes, quantize_by_kernel], required=True)
    left = {node for node in b.main.walk() if not node.exact_types and _is_quantized_product(node)}
    rewriter.run([sum_in_integers] if float_results else [], required=True)
    merge_duplicates(b)
    changed = bool(taken) or any(node.op == "QuantizeLinear" for node in b.main.walk())
    after = _weights(b.main)
    # A bias and a scale for each channel take about the room of the nodes that they replace.
    added = sum(weight.nbytes for weight in after - before if weight.rank > 1)
    return Selected(changed, len(taken), added - sum(weight.nbytes for weight in before - after))


def _weights(graph: Graph) -> set[Value]:
    return {value for node in graph.walk() for value in node.operands if value.weight}


def _is_quantized_product(node: Node) -> bool:
    return node.op in (*PRODUCTS, "ConvTranspose") and has_quantized_input(node)


def has_layers(graph: Graph) -> bool:
    """Whether the source has quantized the input of any product."""
    return _is_marked(graph) and any(map(_is_quantized_product, graph.walk()))


def would_gain(graph: Graph) -> bool:
    """Whether most of the work is in products that the source has quantized."""
    if not _is_marked(graph):
        return False
    work = {True: 0, False: 0}
    for node in graph.walk():
        if node.op in PRODUCTS and node[1].is_constant and not node.output.is_constant:
            terms = d.product(node[1].dims[1:]) if "Conv" in node.op else node[0].dims[-1]
            sizes = [size if isinstance(size, int) else 16 for size in (terms, *node.output.dims)]
            work[has_quantized_input(node)] += math.prod(sizes)
    return work[True] >= max(LEAST_HINTED_WORK, work[False])
