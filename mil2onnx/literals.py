"""Numbers from a text or a protobuf, checked against the type that they are declared to have."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from irsource.arrays import Array
from irsource.errors import DAMAGED, SourceError
from irsource.limits import MAX_FOLDED_BYTES
from irsource.packing import unpack_bits
from mil2onnx.program import DTYPES, SUB_BYTE_BITS, Constant

_NARROW_FLOAT_BITS = {"bf16": 16, "fp8e4m3fn": 8, "fp8e5m2": 8}


def stored_bits(element: str) -> int:
    bits = SUB_BYTE_BITS.get(element) or _NARROW_FLOAT_BITS.get(element)
    return bits or 8 * DTYPES[element].itemsize


def stored_bytes(element: str, count: int) -> int:
    return -(-count * stored_bits(element) // 8)


def decode(raw: Array, element: str, count: int) -> Array:
    """The `count` elements that the little-endian bytes `raw` hold."""
    if element in SUB_BYTE_BITS:
        return unpack_bits(raw, SUB_BYTE_BITS[element], count, signed=element == "int4")
    if element == "bf16":
        return (raw.view("<u2").astype(np.uint32) << 16).view(np.float32)
    if element == "fp8e5m2":
        return (raw.astype(np.uint16) << 8).view(np.float16).astype(np.float32)
    if element == "fp8e4m3fn":
        # Moved into an fp16, its exponent is biased by 8 too many.
        wide = raw.astype(np.uint16)
        values = ((wide & 0x80) << 8 | (wide & 0x7F) << 7).view(np.float16).astype(np.float32)
        return np.where(raw & 0x7F == 0x7F, np.float32("nan"), values * 256)
    return raw != 0 if element == "bool" else raw.view(DTYPES[element])


def string_array(strings: Sequence[str]) -> Array:
    """Make an array of strings, unless it would be too large.

    NumPy gives every string the room of the longest, at four bytes a character.
    """
    if 4 * len(strings) * max(map(len, strings), default=0) > MAX_FOLDED_BYTES:
        limit = f"the limit of {MAX_FOLDED_BYTES >> 30} GiB"
        raise SourceError(f"these strings would pass {limit}", hint=DAMAGED)
    return np.array(strings, str)


def constant(values: Array, element: str, shape: tuple[int, ...]) -> Constant:
    if values.size != math.prod(shape):
        raise SourceError(
            f"a constant of shape {list(shape)} has {values.size} elements", hint=DAMAGED
        )
    dtype = DTYPES[element]
    if values.size and not _fits(values, element):
        raise SourceError(f"a constant holds a value that is no {element}", hint=DAMAGED)
    with np.errstate(over="ignore", invalid="ignore"):
        return Constant(values.astype(dtype).reshape(shape), element)


def _fits(values: Array, element: str) -> bool:
    kind = DTYPES[element].kind
    if "U" in (kind, values.dtype.kind):
        return kind == values.dtype.kind
    if kind == "f":
        return True
    if values.dtype.kind == "f" and not np.all(np.isfinite(values) & (values == values.round())):
        return False
    bits = 1 if kind == "b" else stored_bits(element)
    lowest = -(1 << bits - 1) if kind == "i" else 0
    return lowest <= int(values.min()) and int(values.max()) < lowest + (1 << bits)
