"""A program's text, and source locations in it."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

EXCERPT_WIDTH = 100


class Source:
    """The text that a parser reads, with a source map back to the user's file.

    Removing table bars or HTML entities shifts offsets. `anchors` holds ascending pairs
    (offset in `text`, offset in `original`); between two anchors both advance together.
    """

    # Whether the lines are our own rendering of a file in which the user cannot look them up.
    is_listing = False

    def __init__(
        self,
        name: str,
        text: str,
        original: str | None = None,
        anchors: Sequence[tuple[int, int]] = ((0, 0),),
    ) -> None:
        self.name = name
        self.text = text
        self.original = text if original is None else original
        self._anchors = anchors

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer(r"\r\n?|\n", self.original))]

    def original_offset(self, offset: int) -> int:
        index = max(bisect_right(self._anchors, offset, key=lambda pair: pair[0]) - 1, 0)
        here, there = self._anchors[index]
        return min(max(there + offset - here, 0), len(self.original))

    def position(self, offset: int) -> tuple[int, int]:
        """Line and column in the user's file, both from 1."""
        offset = self.original_offset(offset)
        line = bisect_right(self._line_starts, offset)
        return line, offset - self._line_starts[line - 1] + 1

    def place(self, offset: int) -> str:
        """The location as a message shows it after the file's name."""
        return "{}:{}".format(*self.position(offset))

    def line_window(self, line: int, column: int, width: int) -> tuple[str, int]:
        """At most `width` characters of a line, and where `column` falls among them."""
        starts = self._line_starts
        start = starts[line - 1]
        end = starts[line] if line < len(starts) else len(self.original)
        first = max(start, min(start + column - 1 - width // 2, end - width))
        last = min(first + width, end)
        shown = self.original[first:last].rstrip("\r\n")
        head = "..." if first > start else ""
        tail = "..." if self.original[last : min(last + 2, end)].strip("\r\n") else ""
        return head + shown + tail, len(head) + start + column - 1 - first


@dataclass(frozen=True, slots=True)
class Span:
    """A range of offsets in `source.text`. Line and column are computed on demand."""

    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.position(self.start)[0]

    @property
    def column(self) -> int:
        return self.source.position(self.start)[1]

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    def excerpt(self) -> tuple[str, str]:
        """The user's line, clipped around the span, and the carets that go under it."""
        shown, at = self.source.line_window(*self.source.position(self.start), EXCERPT_WIDTH)
        indent = min(len(shown) - len(shown.lstrip()), at)
        shown, at = shown[indent:].replace("\t", " "), at - indent
        length = self.source.original_offset(self.end) - self.source.original_offset(self.start)
        return shown, " " * at + "^" * max(1, min(length, len(shown) - at))

    def __str__(self) -> str:
        return f"{self.source.name}:{self.source.place(self.start)}"
