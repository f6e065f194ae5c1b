"""Clones a graph, so that passes can be tried on it while the original stays as it is."""

from __future__ import annotations

from copy import copy

from onnxgen.ir.graph import Graph, Node, Value


class Clone:
    """`graph` is the copy, and `nodes` maps each node of the original to its counterpart.

    The two graphs share only their lazy weights.
    """

    def __init__(self, original: Graph) -> None:
        self._values: dict[Value, Value] = {}
        self.nodes: dict[Node, Node] = {}
        self.graph = self._graph(original)

    def value(self, original: Value) -> Value:
        """The counterpart of a value. One that the graph does not hold gets a detached copy."""
        if original not in self._values:
            self._values[original] = twin = copy(original)
            twin.uses = {}
        return self._values[original]

    def _graph(self, original: Graph) -> Graph:
        graph = copy(original)
        graph.states = list(original.states)
        graph.inputs = [self.value(value) for value in original.inputs]
        graph.nodes = [self._node(node) for node in original.nodes if node.alive]
        graph.sink = self._node(original.sink)
        return graph

    def _node(self, original: Node) -> Node:
        self.nodes[original] = node = copy(original)
        node.attrs = {
            name: self._graph(attr) if isinstance(attr, Graph) else attr
            for name, attr in original.attrs.items()
        }
        node.inputs = [None] * len(original.inputs)
        for index, value in enumerate(original.inputs):
            node.set_input(index, value and self.value(value))
        node.outputs = [self.value(value) for value in original.outputs]
        for value in node.outputs:
            value.node = node
        return node
