"""Common subexpression elimination."""

from __future__ import annotations

from collections.abc import Hashable

from onnxgen.building.builder import Builder
from onnxgen.ir.graph import Graph, Node, remove_if_dead
from onnxgen.rewriting.driver import replace
from onnxgen.semantics.inference import frozen_attribute
from onnxgen.semantics.operators import COMMUTATIVE, RANDOM_OPS


def merge_duplicates(b: Builder) -> bool:
    """Merge equal nodes, and say whether there were any."""
    return _merge(b, b.main, {})


def _merge(b: Builder, graph: Graph, seen: dict[Hashable, Node]) -> bool:
    """Merge the nodes of `graph` with those in scope, which `seen` holds before and afterwards."""
    merged, added = False, []
    for node in graph.nodes:
        if not node.alive or node.op in RANDOM_OPS:
            continue
        if subgraphs := node.subgraphs:
            for subgraph in subgraphs:
                merged |= _merge(b, subgraph, seen)
            continue
        key = _key(node)
        first = seen.get(key)
        if first is None or not first.alive:
            seen[key] = node
            added.append(key)
            continue
        for old, new in zip(node.outputs, first.outputs, strict=True):
            replace(b, old, new)
        remove_if_dead(node)
        merged = True
    for key in added:
        seen.pop(key, None)
    graph.nodes = [node for node in graph.nodes if node.alive]
    return merged


def _key(node: Node) -> Hashable:
    inputs = frozenset(node.inputs) if node.op in COMMUTATIVE else tuple(node.inputs)
    attrs = node.attrs and [(k, frozen_attribute(v)) for k, v in sorted(node.attrs.items())]
    return node.op, inputs, len(node.outputs), node.exact_types, *attrs
