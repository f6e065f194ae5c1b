"""Parses types, in signatures and in `/* ty=... */` comments."""

from __future__ import annotations

import re

from irsource.errors import SourceError
from irsource.limits import MAX_RANK
from irsource.text.cursor import Cursor
from relay2onnx.dtypes import DTYPES
from relay2onnx.program import TensorType
from relay2onnx.text.syntax import Type

_WORD = re.compile(r"[A-Za-z_][\w.]*+")
_SIZE = re.compile(r"(\d{1,18})(?:i\d\d)?(?!\w)|(?:T\.)?int\d\d\((\d{1,18})\)")
_SYMBOL = re.compile(r"\?|-1\b|[A-Za-z_][\w.]*+")
_PLAIN_TENSOR = re.compile(r"Tensor\[\([\d?, ]*+\), \w++\]")
_TYPE_COMMENT = re.compile(r"(?:/[*/]|#)[ \t]*+ty(?:pe)?[ \t]*+[=:][ \t]*+")
# A comment that holds a type and nothing else, as people write it and some tools print it.
_BARE_TYPE_COMMENT = re.compile(
    r"(?:/[*/]|#)[ \t]*+"
    r"(?=(?:[(, \t]*+(?:Tensor\[[^][*\n]*+\]|(?:float|u?int)\d\d?|bool)[), \t]*+)++"
    r"(?:span=|\*/|\r|\n|\Z))"
)
_COMMENT_END = re.compile(r" span=|\*/|\n|\Z")


class TypeParser:
    """Parses types, and caches them by their text, since a dump repeats a few many times."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._known: dict[str, Type | None] = {}

    def type(self) -> Type:
        cursor = self._cursor
        plain = _PLAIN_TENSOR.match(cursor.text, cursor.pos)
        if not plain:
            return _type(cursor)
        found = self._known.get(plain[0]) or _type(cursor)
        self._known[plain[0]] = found
        cursor.advance_to(plain.end())
        return found

    def commented(self) -> Type | None:
        """The type in the comments that the cursor has just stepped over."""
        cursor = self._cursor
        between = cursor.text, cursor.last_end, cursor.pos
        comment = _TYPE_COMMENT.search(*between) or _BARE_TYPE_COMMENT.search(*between)
        end = comment and _COMMENT_END.search(cursor.text, comment.end(), cursor.pos)
        if not comment or not end:
            return None
        written = cursor.text[comment.end() : end.start()]
        if written not in self._known:
            try:
                self._known[written] = _type(Cursor(cursor.source, comment.end()))
            except SourceError:  # A comment may say anything.
                self._known[written] = None
        return self._known[written]


def _type(cursor: Cursor) -> Type:
    start = cursor.pos
    if cursor.peek("("):
        return tuple(cursor.items("(", ")", lambda: _type(cursor)))
    word = cursor.require(_WORD, "a type")[0]
    if word in DTYPES:
        return TensorType(DTYPES[word], ())
    if word == "Tensor":
        cursor.expect("[")
        shape = tuple(cursor.items("(", ")", lambda: _size(cursor)))
        cursor.expect(",")
        element = cursor.require(_WORD, "an element type")[0]
        cursor.expect("]")
        if len(shape) > MAX_RANK:
            raise SourceError(
                f"a tensor has {len(shape)} axes, above the limit of {MAX_RANK}",
                cursor.span_from(start),
            )
        if element in DTYPES:
            return TensorType(DTYPES[element], shape)
    while cursor.peek("["):
        cursor.skip_balanced()
    if word == "fn":
        cursor.items("(", ")", lambda: _type(cursor))
        cursor.expect("->")
        with cursor.nested():
            _type(cursor)
    return cursor.span_from(start).text


def _size(cursor: Cursor) -> int | None:
    if number := cursor.match(_SIZE):
        return int(number[1] or number[2])
    if not cursor.peek("("):
        cursor.require(_SYMBOL, "a size")
    while cursor.peek("(") or cursor.peek("["):
        cursor.skip_balanced()
    return None
