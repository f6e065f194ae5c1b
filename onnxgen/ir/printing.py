"""A graph as text, one node on each line, for debugging."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from onnxgen.ir.dims import at_most
from onnxgen.ir.graph import Graph, Value

LONGEST_LITERAL = 8


def format_graph(graph: Graph) -> str:
    """The graph as text, with values numbered in order and short constants written in place."""
    return "\n".join(_Printer().lines(graph, ""))


def _type(value: Value) -> str:
    return f"{value.dtype}[{', '.join(map(str, value.dims))}]"


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Value, str] = {}

    def lines(self, graph: Graph, indent: str) -> Iterator[str]:
        yield f"{indent}graph({', '.join(map(self._definition, graph.inputs))})"
        for node in graph.nodes:
            if not node.alive:
                continue
            results = ", ".join(map(self._definition, node.outputs))
            arguments = [*map(self._use, node.inputs)] + [
                f"{name}={attr.tolist() if isinstance(attr, np.ndarray) else attr}"
                for name, attr in node.attrs.items()
                if not isinstance(attr, Graph)
            ]
            mark = " exact_types" if node.exact_types else ""
            yield f"{indent}  {results} = {node.op}({', '.join(arguments)}){mark}"
            for subgraph in node.subgraphs:
                yield from self.lines(subgraph, indent + "    ")
        yield f"{indent}  return {', '.join(map(self._use, graph.outputs))}"

    def _name(self, value: Value) -> str:
        suffix = f".{value.label}" if value.label else ""
        return self._names.setdefault(value, f"%{len(self._names)}{suffix}")

    def _definition(self, value: Value) -> str:
        return f"{self._name(value)}: {_type(value)}"

    def _use(self, value: Value | None) -> str:
        if value is None:
            return "_"
        if value.weight is None:
            return self._name(value)
        if at_most(value.size, LONGEST_LITERAL):
            return str(value.weight.load().tolist())
        return f"weight {self._definition(value)}"
