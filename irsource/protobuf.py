"""A protobuf message, read from the wire one level at a time and without copying its bytes."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from irsource.arrays import Array
from irsource.errors import DAMAGED, SourceError

_FORMS = _VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_FIXED_SIZES = {_FIXED64: 8, _FIXED32: 4}


def damaged(what: str) -> SourceError:
    return SourceError(f"the model is damaged or cut off: {what}", hint=DAMAGED)


def map_file(path: Path) -> memoryview:
    """Map a file into memory, where only the pages that are read take room."""
    return np.memmap(path, np.uint8, "r").data


def read_varint(data: memoryview, at: int) -> tuple[int, int]:
    """The number that starts at `at`, and the offset after it."""
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value & (1 << 64) - 1, at + count + 1
    raise damaged("a number does not end")


def as_array(data: memoryview, dtype: str) -> Array:
    """A copy of packed numbers of a fixed width."""
    if len(data) % np.dtype(dtype).itemsize:
        raise damaged("a list of numbers ends in the middle of one")
    return np.frombuffer(bytes(data), dtype)


def _signed(value: int) -> int:
    return value - (1 << 64) if value >> 63 else value


class Message:
    """The occurrences of each field of a message, by field number."""

    __slots__ = ("_fields",)

    def __init__(self, data: bytes | memoryview = b"") -> None:
        view = memoryview(data)
        fields: dict[int, list[int | memoryview]] = {}
        self._fields = fields
        at, end = 0, len(view)
        while at < end:
            # This is the reader's inner loop, so one-byte numbers are read without a call.
            key, at = (view[at], at + 1) if view[at] < 0x80 else read_varint(view, at)
            number, form = key >> 3, key & 7
            if number == 0 or form not in _FORMS:
                raise damaged("a field has an unknown encoding")
            if form in _FIXED_SIZES:
                size = _FIXED_SIZES[form]
            elif at < end and view[at] < 0x80:
                size, at = view[at], at + 1
            else:
                size, at = read_varint(view, at)
            item: int | memoryview = size
            if form != _VARINT:
                item, at = view[at : at + size], at + size
                if at > end:
                    raise damaged("a field runs past the end")
            if number in fields:
                fields[number].append(item)
            else:
                fields[number] = [item]

    def __contains__(self, number: int) -> bool:
        return number in self._fields

    def numbers(self) -> list[int]:
        return list(self._fields)

    def chunks(self, number: int) -> list[memoryview]:
        found = self._fields.get(number, [])
        for item in found:
            if isinstance(item, int):
                raise damaged("a number stands where data should")
        return found  # type: ignore[return-value]

    def data(self, number: int) -> memoryview:
        """The occurrences end to end, which is how protobuf merges repeats of a single message."""
        chunks = self.chunks(number)
        return chunks[0] if len(chunks) == 1 else memoryview(b"".join(chunks))

    def integers(self, number: int) -> list[int]:
        values = []
        for item in self._fields.get(number, []):
            if isinstance(item, int):
                values.append(_signed(item))
                continue
            at = 0
            while at < len(item):
                value, at = read_varint(item, at)
                values.append(_signed(value))
        return values

    def strings(self, number: int) -> list[str]:
        try:
            return [str(chunk, "utf-8") for chunk in self.chunks(number)]
        except UnicodeDecodeError:
            raise damaged("a string is not UTF-8") from None
