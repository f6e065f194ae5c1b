"""Data dependencies between nodes, including those through the bodies of If and Loop."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from onnxgen.ir.graph import Graph, Node, Value


def independent_prefix(groups: Sequence[Iterable[Value]], results: Iterable[Value]) -> int:
    """How many of the leading `groups` of values depend on none of `results`."""
    forbidden, seen = set(results), set()
    for count, group in enumerate(groups):
        pending = list(group)
        while pending:
            value = pending.pop()
            if value in forbidden:
                return count
            if value.node and not value.is_constant and value.node not in seen:
                seen.add(value.node)
                pending += value.node.reads()
    return len(groups)


def sort_nodes(graph: Graph) -> None:
    """Restore topological order after nodes were appended out of turn, and drop dead ones."""
    unplaced = {node: None for node in graph.nodes if node.alive}
    order: dict[Node, None] = {}
    for root in list(unplaced):
        pending = [(root, False)]
        while pending:
            node, is_ready = pending.pop()
            if is_ready:
                order[node] = None
            elif node in unplaced:
                del unplaced[node]
                producers = [value.node for value in reversed(node.reads()) if value.node]
                pending += [(node, True), *((producer, False) for producer in producers)]
    graph.nodes = list(order)
    graph.remove_dead_nodes()
