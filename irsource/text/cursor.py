"""The scanner of both recursive-descent parsers. It scans on demand and holds no token list."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from irsource.errors import SourceError
from irsource.limits import MAX_NESTING
from irsource.source import Source, Span

T = TypeVar("T")

_TRIVIA = re.compile(r"(?:\s++|//[^\r\n]*+|/\*.*?(?:\*/|\Z))*+", re.DOTALL)
# `#[` starts Relay's header and its metadata section.
_TRIVIA_WITH_HASHES = re.compile(r"(?:\s++|(?://|#(?!\[))[^\r\n]*+|/\*.*?(?:\*/|\Z))*+", re.DOTALL)
_STRING = re.compile(r'"((?:[^"\\\n]++|\\.)*+)"')
_ESCAPE = re.compile(r"\\(.)")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_BRACKET = re.compile(r'[()\[\]{}]|"(?:[^"\\\n]++|\\.)*+"')
_NEXT_TOKEN = re.compile(r"[\w%@.]{1,40}|.", re.DOTALL)
# What is left when a text ends in the middle of a token.
_LAST_TOKEN = re.compile(r'(?:"[^"\n]*+|[\w%@./+-]*+)\s*+\Z')


class CutOff(SourceError):
    """The text ended inside a construct."""


class Cursor:
    """A position in a text, with methods that consume tokens.

    `pos` is always at a token; the spaces and comments before it start at `last_end`.
    """

    def __init__(self, source: Source, start: int = 0, *, hash_comments: bool = False) -> None:
        self.source = source
        self._trivia = _TRIVIA_WITH_HASHES if hash_comments else _TRIVIA
        self.text = source.text
        self.pos = self.last_end = start
        self._depth = 0
        self.advance_to(start)

    def advance_to(self, offset: int) -> None:
        trivia = self._trivia.match(self.text, offset)
        self.last_end, self.pos = offset, trivia.end() if trivia else offset

    @property
    def at_end(self) -> bool:
        return self.pos >= len(self.text)

    def span_from(self, start: int) -> Span:
        return Span(self.source, start, max(self.last_end, start))

    def peek(self, token: str) -> bool:
        """Whether `token` comes next. A word does not match the start of a longer one."""
        if not self.text.startswith(token, self.pos):
            return False
        if not token[-1].isalnum():
            return True
        after = self.text[self.pos + len(token) : self.pos + len(token) + 1]
        return not (after.isalnum() or after == "_")

    def accept(self, token: str) -> bool:
        found = self.peek(token)
        if found:
            self.advance_to(self.pos + len(token))
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.expected(f"`{token}`")

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.pos)
        if found:
            self.advance_to(found.end())
        return found

    def require(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        found = self.match(pattern)
        if not found:
            raise self.expected(what)
        return found

    def string(self) -> str:
        body = self.require(_STRING, "a quoted string")[1]
        return _ESCAPE.sub(lambda escape: _ESCAPES.get(escape[1], escape[1]), body)

    def items(self, opener: str, closer: str, item: Callable[[], T]) -> list[T]:
        """Parse a bracketed list with commas; the last item may have one too."""
        self.expect(opener)
        found = []
        with self.nested():
            while not self.accept(closer):
                found.append(item())
                if not self.accept(",") and not self.peek(closer):
                    raise self.expected(f"`,` or `{closer}`")
        return found

    def skip_balanced(self) -> None:
        """Skip from the next opening bracket to its closing one."""
        depth = 0
        for found in _BRACKET.finditer(self.text, self.pos):
            depth += (found[0] in "([{") - (found[0] in ")]}")
            if depth <= 0:
                self.advance_to(found.end())
                return
        self.advance_to(len(self.text))
        raise self.expected("a closing bracket")

    @contextmanager
    def nested(self) -> Iterator[None]:
        if self._depth >= MAX_NESTING:
            raise SourceError(
                f"the text is nested deeper than the limit of {MAX_NESTING} levels",
                Span(self.source, self.pos, self.pos + 1),
                hint="no compiler prints this; check that the file is the dump you meant",
            )
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def expected(self, what: str) -> SourceError:
        token = _NEXT_TOKEN.match(self.text, self.pos)
        if token is None or _LAST_TOKEN.match(self.text, self.pos):
            end = len(self.text.rstrip())
            return CutOff(
                f"the text is cut off: it ends where {what} should follow",
                Span(self.source, max(end - 1, 0), end),
                hint="get the whole file, or pass --partial to convert its whole statements",
            )
        return SourceError(
            f"expected {what}, found `{token[0]}`",
            Span(self.source, self.pos, token.end()),
            hint="the text may have been damaged when it was copied; compare it with the original",
        )
