"""Values in MIL text: `type(contents)`. The numbers of a tensor are scanned in bulk."""

from __future__ import annotations

import math
import re
from typing import TypeAlias

import numpy as np

from irsource.arrays import Array
from irsource.errors import DAMAGED, SourceError, located
from irsource.limits import MAX_RANK
from irsource.text.cursor import Cursor
from mil2onnx.literals import constant, string_array
from mil2onnx.model import absent_blob, fixed_shape
from mil2onnx.program import Blob, Constant, ListType, TensorType
from mil2onnx.text.types import NAME, TYPE_START, parse_type

# The contents of an attribute, whose brackets of any kind become lists.
Nested: TypeAlias = "str | float | list[Nested]"

_NUMBERS = re.compile(r"(?:[\w\s\[\],.+-]++|//[^\r\n]*+)*+")
_COMMENT = re.compile(r"//[^\r\n]*+")
_WORD = re.compile(r"[\w.+-]++")
_STRING_AHEAD = re.compile(r'[\s\[]*+"')
_NOT_INTEGER = re.compile(r"[^\d\s\[\],+-]")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_TRUTH = {"true": 1, "false": 0}


def parse_value(cursor: Cursor) -> Constant | Blob | None:
    """Parse a value. The result is None for a dict or a tuple, which no operator takes."""
    start = cursor.pos
    declared = parse_type(cursor)
    if declared.form in ("dict", "tuple"):
        parse_nested(cursor)
        return None
    given = declared.type
    tensor = TensorType(given.item.element) if isinstance(given, ListType) else given
    cursor.expect("(")
    if cursor.accept("BLOBFILE"):
        path, offset = _blob_place(cursor)
        cursor.expect(")")
        with located(span := cursor.span_from(start)):
            return absent_blob(path, offset, tensor, span)
    if _STRING_AHEAD.match(cursor.text, cursor.pos):
        contents: Array | str = _strings(cursor)
    else:
        contents = cursor.require(_NUMBERS, "numbers")[0]
    cursor.expect(")")
    with located(cursor.span_from(start)):
        values = _numbers(contents) if isinstance(contents, str) else contents
        return _typed(values, tensor)


def parse_nested(cursor: Cursor) -> Nested:
    if cursor.peek('"'):
        return cursor.string()
    for opener, closer in _CLOSERS.items():
        if cursor.peek(opener):
            return cursor.items(opener, closer, lambda: parse_nested(cursor))
    if TYPE_START.match(cursor.text, cursor.pos):
        parse_type(cursor)
        cursor.expect("(")
        with cursor.nested():
            contents = parse_nested(cursor)
        cursor.expect(")")
        return contents
    word = cursor.require(_WORD, "a value")[0]
    try:
        return _float(word)
    except (ValueError, OverflowError):
        return word


def _blob_place(cursor: Cursor) -> tuple[str, int]:
    def field() -> tuple[str, Nested]:
        key = cursor.require(NAME, "`path` or `offset`")[0]
        cursor.expect("=")
        return key, parse_nested(cursor)

    start = cursor.pos
    fields = dict(cursor.items("(", ")", field))
    path, offset = fields.pop("path", None), fields.pop("offset", None)
    whole = isinstance(offset, float) and offset.is_integer() and 0 <= offset < 2**53
    if fields or not isinstance(path, str) or not isinstance(offset, float) or not whole:
        message = "BLOBFILE takes a `path` and a whole, non-negative `offset`"
        raise SourceError(message, cursor.span_from(start), hint=DAMAGED)
    return path, int(offset)


def _strings(cursor: Cursor) -> Array:
    if cursor.peek('"'):
        return np.array(cursor.string())
    start = cursor.pos
    strings = cursor.items("[", "]", cursor.string)
    with located(cursor.span_from(start)):
        return string_array(strings)


def _float(word: str) -> float:
    if word in _TRUTH:
        return float(_TRUTH[word])
    return float.fromhex(word) if "x" in word or "X" in word else float(word)


def _numbers(text: str) -> Array:
    """An array shaped like the brackets: bool, integer or float64, as the words are written."""
    text = _COMMENT.sub("", text)
    words = _WORD.findall(text)
    shape = _bracket_shape(text) if "[" in text else ()
    if words and len(words) != math.prod(shape):
        raise SourceError("the numbers of a constant need brackets and commas", hint=DAMAGED)
    try:
        if not _NOT_INTEGER.search(text):
            integers = [int(word) for word in words]
            values = np.array(integers, np.uint64 if max(integers, default=0) >> 63 > 0 else int)
        else:
            values = np.array([_float(word) for word in words])
    except (ValueError, OverflowError):
        raise SourceError("a constant holds a word that is no number", hint=DAMAGED) from None
    if words and _TRUTH.keys() >= set(words):
        values = values.astype(bool)
    return values.reshape(shape) if words else values


def _bracket_shape(text: str) -> tuple[int, ...]:
    skeleton = re.sub(r"[^\[\],]++", "", text)
    rank = len(skeleton) - len(skeleton.lstrip("["))
    if rank > MAX_RANK:
        raise SourceError(
            f"a constant is nested deeper than the limit of {MAX_RANK} levels", hint=DAMAGED
        )
    shape: list[int] = []
    row = ""
    for depth in range(1, rank + 1):
        length = skeleton.find("]" * depth) + depth - (rank - depth)
        shape.insert(0, max((length - 1) // (len(row) + 1), 0))
        row = f"[{','.join([row] * shape[0])}]"
    if row != skeleton:
        raise SourceError("the rows of a constant differ in length", hint=DAMAGED)
    return tuple(shape)


def _typed(values: Array, declared: TensorType) -> Constant:
    """Give parsed values their declared type.

    Floats of a lost type stay fp64 until their uses are known.
    """
    shape = fixed_shape(declared)
    if shape is None:
        shape = values.shape
    elif values.ndim > 1 and values.shape != shape:
        raise SourceError(
            f"a constant of shape {list(shape)} is written as {list(values.shape)}", hint=DAMAGED
        )
    written = {"U": "string", "b": "bool", "f": "fp64"}.get(values.dtype.kind, "int32")
    return constant(values, declared.element or written, shape)
