"""A listing of a protobuf model in the style of MIL text, for errors and reports to point into."""

from __future__ import annotations

from irsource.source import Source, Span
from mil2onnx.program import Constant
from mil2onnx.proto.records import Record

_ELEMENTS_SHOWN = 8


class Listing:
    """A text that hands out spans while it is written. They can be shown once it is closed."""

    def __init__(self, name: str) -> None:
        self._source = Source(name, "")
        self._source.is_listing = True
        self._pieces: list[str] = []
        self._length = 0

    def write(self, text: str) -> Span:
        self.skip(text)
        return Span(self._source, self._length - len(text), self._length)

    def skip(self, text: str) -> None:
        """Write a text that needs no span."""
        self._pieces.append(text.replace("\n", " ").replace("\r", " "))
        self._length += len(text)

    def new_line(self, depth: int = 0) -> None:
        if self._pieces:
            self._pieces.append("\n")
            self._length += 1
        self.skip("    " * depth)

    def write_constant(self, value: Constant) -> None:
        array = value.array
        small = 0 < array.size <= _ELEMENTS_SHOWN
        self.skip(repr(array.tolist()) if small else f"{value.element}{list(array.shape)}(...)")

    def write_stage(self, kind: str, description: Record) -> Span:
        """Write a line for a model that has no statements. The span covers its kind."""
        self.new_line()
        self.skip(", ".join(feature.name for feature in description.output) + " = ")
        span = self.write(kind)
        self.skip(f"({', '.join(feature.name for feature in description.input)})")
        return span

    def close(self) -> None:
        self._source.text = self._source.original = "".join(self._pieces)
