"""Places in a saved module. Its JSON has no useful lines, so a place is the index of a node."""

from __future__ import annotations

from contextlib import suppress

from irsource.errors import SourceError
from irsource.source import Source, Span
from relay2onnx.object_graph import ObjectGraph, reading

_OPERANDS_SHOWN = 6


class Nodes(Source):
    """A saved module, seen as a source with places.

    An offset is a node's index, which also stands in for the line in reports.
    """

    is_listing = True

    def __init__(self, graph: ObjectGraph) -> None:
        super().__init__(graph.span.source.name, "")
        self._graph = graph

    def span(self, index: int) -> Span:
        return Span(self, index, index + 1)

    def position(self, offset: int) -> tuple[int, int]:
        return offset, 1

    def place(self, offset: int) -> str:
        with suppress(SourceError), reading("", self.span(offset)):
            if origin := self._origin(offset):
                return f"node {offset} ({origin[:80]})"
        return f"node {offset}"

    def line_window(self, line: int, column: int, width: int) -> tuple[str, int]:
        """The node, about as TVM would print it."""
        with suppress(SourceError), reading("", self.span(line)):
            return self._statement(line)[:width], 0
        return f"%{line}", 0

    def _origin(self, index: int) -> str:
        """Where a node came from, according to its span.

        A frontend sets a node's span to the name of its layer, and the parser to its line.
        """
        graph = self._graph
        span = graph.child(index, "span")
        if graph.kind(span) == "SequentialSpan":
            span = graph.items(graph.child(span, "spans"))[0]
        name = graph.string(graph.child(span, "source_name") or graph.child(span, "source"))
        line = graph.node(span).get("attrs", {}).get("line", "0")
        return name if line == "0" else f"{name}:{line}"

    def _statement(self, index: int) -> str:
        graph = self._graph
        if graph.kind(index) == "Var":
            return self._operand(index)
        if graph.kind(index) != "Call":
            return f"%{index} = {graph.kind(index)}"
        operands = graph.items(graph.child(index, "args"))
        shown = [self._operand(operand) for operand in operands[:_OPERANDS_SHOWN]]
        if len(operands) > _OPERANDS_SHOWN:
            shown.append("...")
        return f"%{index} = {self._operand(graph.child(index, 'op'))}({', '.join(shown)})"

    def _operand(self, index: int) -> str:
        graph = self._graph
        match graph.kind(index):
            case "Op":
                return graph.string(index)
            case "Var":
                return f"%{graph.name(graph.child(index, 'vid'))}"
            case "GlobalVar":
                return f"@{graph.name(index)}"
            case "Constructor":
                return graph.name(index)
            case "Constant":
                return f"arr_{index}"
        return f"%{index}"
