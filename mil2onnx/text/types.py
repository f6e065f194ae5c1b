"""Types in MIL text. In a stripped text a type is a bare word, such as `tensor`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

from irsource.errors import SourceError, located, suggest
from irsource.text.cursor import Cursor
from mil2onnx.model import checked_shape
from mil2onnx.program import DTYPES, ListType, TensorType, Type

NAME = re.compile(r"[^\W\d][\w@]*+")
_ALIASES = {"fp8_e4m3fn": "fp8e4m3fn", "fp8_e5m2": "fp8e5m2", "float16": "fp16", "float32": "fp32"}
_ELEMENT = re.compile(rf"(?:{'|'.join([*DTYPES, *_ALIASES])})\b")
_CONSTRUCTOR = re.compile(r"(?:tensor|tensor_buffer|pixel_buffer|state|list|dict|tuple)\b")
TYPE_START = re.compile(f"{_ELEMENT.pattern}|{_CONSTRUCTOR.pattern}")
_SIZE = re.compile(r"\d{1,18}\b|\?")
# What is left of a nested type when each `<` took all up to the next `>` with it.
RESIDUE = re.compile(r"(?:[\s\w,?]{0,80}+>)++")
_PIXEL_FORMATS: dict[str, tuple[str, int, Literal["BGRA", "GRAYSCALE"]]] = {
    "FMT_32BGRA": ("uint8", 4, "BGRA"),
    "FMT_OneComponent8": ("uint8", 1, "GRAYSCALE"),
    "FMT_OneComponent16Half": ("fp16", 1, "GRAYSCALE"),
}


@dataclass(frozen=True, slots=True)
class Declared:
    """A type as the text writes it.

    `form` is the type's first word. A dict or a tuple has a `type` that says nothing.
    """

    form: str
    type: Type
    color: Literal["BGRA", "GRAYSCALE"] | None = None


def parse_type(cursor: Cursor) -> Declared:
    if element := cursor.match(_ELEMENT):
        return Declared("tensor", TensorType(_ALIASES.get(element[0], element[0]), ()))
    form = cursor.require(_CONSTRUCTOR, "a type")[0]
    if not cursor.peek("<"):
        cursor.match(RESIDUE)
        if form == "pixel_buffer":
            return Declared(form, TensorType("uint8"))
        return Declared(form, ListType(TensorType()) if form == "list" else TensorType())
    if form in ("dict", "tuple"):
        cursor.items("<", ">", lambda: parse_type(cursor))
        return Declared(form, TensorType())
    cursor.expect("<")
    with cursor.nested():
        declared = _parameters(cursor, form)
    cursor.expect(">")
    return declared


def _parameters(cursor: Cursor, form: str) -> Declared:
    if form == "state":
        return Declared(form, _tensor(cursor))
    if form == "list":
        item = _tensor(cursor)
        return Declared(form, ListType(item, _size(cursor) if cursor.accept(",") else None))
    if form == "pixel_buffer":
        return _pixel_buffer(cursor)
    element = cursor.require(_ELEMENT, "an element type")[0]
    if form == "tensor_buffer":
        shape = _buffer_shape(cursor)
    else:
        cursor.expect(",")
        shape = _shape(cursor)
    return Declared(form, TensorType(_ALIASES.get(element, element), shape))


def _tensor(cursor: Cursor) -> TensorType:
    start = cursor.pos
    declared = parse_type(cursor)
    if declared.form != "tensor" or not isinstance(declared.type, TensorType):
        raise SourceError(
            f"a {declared.form} inside a list or a state is not supported",
            cursor.span_from(start),
            hint="export the model with lists and states of tensors only",
        )
    return declared.type


def _size(cursor: Cursor) -> int | None:
    size = cursor.require(_SIZE, "a size or `?`")[0]
    return None if size == "?" else int(size)


def _shape(cursor: Cursor) -> tuple[int | None, ...]:
    start = cursor.pos
    sizes = cursor.items("[", "]", lambda: _size(cursor))
    with located(cursor.span_from(start)):
        return checked_shape(sizes)


def _buffer_shape(cursor: Cursor) -> tuple[int | None, ...]:
    """The shape of a buffer type. Its strides and the like describe memory, and are ignored."""
    shape = None
    while cursor.accept(","):
        key = cursor.require(NAME, "a property of the buffer")[0]
        cursor.expect("=")
        if key == "shape":
            shape = _shape(cursor)
        elif not cursor.match(_SIZE):
            _shape(cursor)
    if shape is None:
        raise cursor.expected("`, shape=[...]`")
    return shape


def _pixel_buffer(cursor: Cursor) -> Declared:
    start = cursor.pos
    name = cursor.require(NAME, "a pixel format")[0]
    span = cursor.span_from(start)
    shape = _buffer_shape(cursor)
    if name not in _PIXEL_FORMATS:
        raise SourceError(
            f"the pixel format `{name}` is not supported",
            span,
            hint=suggest(name, _PIXEL_FORMATS, "supported formats"),
        )
    element, channels, color = _PIXEL_FORMATS[name]
    return Declared("pixel_buffer", TensorType(element, (*shape, channels)), color)
