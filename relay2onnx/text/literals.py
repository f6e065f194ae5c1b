"""Parses numbers, `meta[...]` references and attribute values."""

from __future__ import annotations

import math
import re

import numpy as np

from irsource.arrays import Array
from irsource.errors import SourceError
from irsource.source import Span
from irsource.text.cursor import Cursor
from relay2onnx.dtypes import DTYPES
from relay2onnx.program import TensorType
from relay2onnx.text.syntax import Meta, RawAttribute, Type

NUMBER = re.compile(
    r"(?:(?P<whole>[-+]?\d{1,40})|(?P<real>[-+]?(?:\d++\.?\d*+(?:[eE][-+]?\d++)?|inf|nan)))"
    r"(?:(?P<kind>[fiu])(?P<bits>\d{1,2})?)?(?![\w.])"
    r"|(?P<truth>True|False|true|false)\b"
)
WORD = re.compile(r"[A-Za-z_][\w.]*+")
_INDEX = re.compile(r"\d{1,9}")
_NOTHING = re.compile(r"None\b|\(nullptr\)|nullptr\b|\?")
_WRAPPED_INTEGER = re.compile(r"(?:T\.)?u?int\d\d?\((-?\d{1,40})\)|\(u?int\d\d?\)(-?\d{1,40})")
_KINDS = {"f": "float", "i": "int", "u": "uint"}


def _value(number: re.Match[str]) -> int | float:
    if number["truth"]:
        return number["truth"].lower() == "true"
    if number["whole"] and number["kind"] != "f":
        return int(number["whole"])
    return float(number["whole"] or number["real"])


def scalar(number: re.Match[str], declared: Type | None, span: Span) -> Array:
    """Parse a scalar literal.

    Old releases print int64 and float64 with no suffix, so the declared type comes first.
    """
    value = _value(number)
    if isinstance(declared, TensorType) and not number["bits"]:
        name = declared.dtype.name
    elif number["kind"]:
        name = _KINDS[number["kind"]] + (number["bits"] or "32")
    elif isinstance(value, bool | float):
        name = "bool" if isinstance(value, bool) else "float32"
    else:
        name = "int32" if -(2**31) <= value < 2**31 else "int64"
    dtype = DTYPES.get(name)
    if dtype is None or (dtype.kind != "f" and not _fits(value, name)):
        raise SourceError(f"`{number[0]}` is not a value of type {name}", span)
    with np.errstate(over="ignore"):
        return np.array(_with_all_digits(value) if dtype.kind == "f" else value, dtype)


def _with_all_digits(value: float) -> float:
    """Read a number that is a power of two to six digits as that power.

    TVM prints six digits, so `0.000976562` is 2^-10. As a scale, it decides how ties round.
    """
    if not 1e-37 < abs(value) < 1e38:
        return value
    power = math.copysign(2.0 ** round(math.log2(abs(value))), value)
    return power if float(f"{power:g}") == value else value


def _fits(value: int | float, integer_type: str) -> bool:
    if integer_type == "bool":
        return value in (0, 1)
    limits = np.iinfo(DTYPES[integer_type])
    return isinstance(value, int) and limits.min <= value <= limits.max


def meta_reference(cursor: Cursor) -> Meta:
    start = cursor.pos
    cursor.expect("meta")
    cursor.expect("[")
    kind = cursor.require(WORD, "the name of a metadata table")[0]
    cursor.expect("]")
    cursor.expect("[")
    index = int(cursor.require(_INDEX, "an index")[0])
    cursor.expect("]")
    return Meta(kind, index, cursor.span_from(start))


def attribute_value(cursor: Cursor) -> RawAttribute:
    """Parse an attribute's value. A device, a target or a dictionary is returned as its text."""
    start = cursor.pos
    if number := cursor.match(NUMBER):
        return _value(number)
    if cursor.peek("["):
        return cursor.items("[", "]", lambda: attribute_value(cursor))
    if cursor.peek('"'):
        return cursor.string()
    if cursor.peek("meta"):
        return meta_reference(cursor)
    if cursor.match(_NOTHING):
        return None
    if wrapped := cursor.match(_WRAPPED_INTEGER):
        return int(wrapped[1] or wrapped[2])
    if cursor.peek("("):
        return cursor.items("(", ")", lambda: attribute_value(cursor))
    if not cursor.peek("{"):
        cursor.require(WORD, "the value of an attribute")
    if cursor.peek("{") or cursor.peek("("):
        cursor.skip_balanced()
    return cursor.span_from(start).text
