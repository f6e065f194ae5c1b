"""The header of a tensor as TVM serialises it, in `.params` files and in the metadata section."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass

from irsource.arrays import DType
from irsource.errors import SourceError
from irsource.limits import MAX_RANK
from relay2onnx.dtypes import DTYPES

_MAGIC = 0xDD5E40F096B4A13F
_FIXED = struct.Struct("<Q16xiBBH")
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat"}
LONGEST_HEADER = _FIXED.size + 8 * MAX_RANK + 8


@dataclass(frozen=True)
class TensorHeader:
    """The type and size of a serialised tensor, whose elements follow `length` bytes of header."""

    dtype: DType
    shape: tuple[int, ...]
    length: int
    byte_count: int


def damaged(cause: str) -> SourceError:
    return SourceError(cause, hint="it is damaged or cut off; save or download it again")


def checked_byte_count(dtype: DType, shape: tuple[int, ...]) -> int:
    """The size of a stored tensor, whose shape comes from a file and may be anything."""
    extent = math.prod(filter(None, shape)) * dtype.itemsize
    if len(shape) > MAX_RANK or any(size < 0 for size in shape) or extent >= 2**62:
        raise damaged(f"a tensor has the impossible shape {list(shape[:MAX_RANK])}")
    return extent if all(shape) else 0


def tensor_header(head: bytes) -> TensorHeader:
    try:
        magic, rank, code, bits, lanes = _FIXED.unpack_from(head)
        if magic != _MAGIC or not 0 <= rank <= MAX_RANK:
            raise damaged("a tensor does not start as TVM's do")
        *shape, byte_count = struct.unpack_from(f"<{rank + 1}q", head, _FIXED.size)
    except struct.error:
        raise damaged("a tensor ends inside its header") from None
    name = f"{_KINDS.get(code, 'custom')}{bits}" + (f"x{lanes}" if lanes != 1 else "")
    if name not in DTYPES:
        raise SourceError(
            f"the element type {name} is not supported",
            hint="only bools, integers of 8 to 64 bits and float16, float32 and float64 convert",
        )
    if byte_count != checked_byte_count(DTYPES[name], tuple(shape)):
        raise damaged(f"a {name} tensor of shape {shape} claims {byte_count} bytes")
    return TensorHeader(DTYPES[name], tuple(shape), _FIXED.size + 8 * rank + 8, byte_count)
