"""A protobuf message, read from the wire one level at a time and without copying its bytes."""

from __future__ import annotations

import numpy as np

from irsource.arrays import Array
from irsource.errors import SourceError
from mil2onnx.model import DAMAGED

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_MAP_KEY, _MAP_VALUE = 1, 2


def damaged(what: str) -> SourceError:
    return SourceError(f"the model is damaged or cut off: {what}", hint=DAMAGED)


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value & (1 << 64) - 1, at + count + 1
    raise damaged("a number does not end")


def _signed(value: int) -> int:
    return value - (1 << 64) if value >> 63 else value


class Message:
    """An absent field reads as protobuf's default: zero, or empty."""

    def __init__(self, data: bytes | memoryview = b"") -> None:
        view = memoryview(data)
        self._fields: dict[int, list[int | memoryview]] = {}
        at = 0
        while at < len(view):
            key, at = (view[at], at + 1) if view[at] < 0x80 else _varint(view, at)
            number, form = key >> 3, key & 7
            if number == 0 or form not in (_VARINT, _FIXED64, _SIZED, _FIXED32):
                raise damaged("a field has an unknown encoding")
            if form == _VARINT:
                value, at = _varint(view, at)
                self._fields.setdefault(number, []).append(value)
                continue
            size, at = _varint(view, at) if form == _SIZED else (8 if form == _FIXED64 else 4, at)
            if at + size > len(view):
                raise damaged("a field runs past the end")
            self._fields.setdefault(number, []).append(view[at : at + size])
            at += size

    def __contains__(self, number: int) -> bool:
        return number in self._fields

    def numbers(self) -> list[int]:
        return list(self._fields)

    def chunks(self, number: int) -> list[memoryview]:
        found = self._fields.get(number, [])
        chunks = [item for item in found if isinstance(item, memoryview)]
        if len(chunks) != len(found):
            raise damaged("a number stands where data should")
        return chunks

    def integers(self, number: int) -> list[int]:
        values = []
        for item in self._fields.get(number, []):
            if isinstance(item, int):
                values.append(_signed(item))
                continue
            at = 0
            while at < len(item):
                value, at = _varint(item, at)
                values.append(_signed(value))
        return values

    def integer(self, number: int) -> int:
        return (self.integers(number) or [0])[-1]

    def array(self, number: int, dtype: str) -> Array:
        data = b"".join(self.chunks(number))
        if len(data) % np.dtype(dtype).itemsize:
            raise damaged("a list of numbers ends in the middle of one")
        return np.frombuffer(data, dtype)

    def real(self, number: int, dtype: str = "<f8") -> float:
        values = self.array(number, dtype)
        return float(values[-1]) if values.size else 0.0

    def strings(self, number: int) -> list[str]:
        try:
            return [str(chunk, "utf-8") for chunk in self.chunks(number)]
        except UnicodeDecodeError:
            raise damaged("a string is not UTF-8") from None

    def string(self, number: int) -> str:
        return (self.strings(number) or [""])[-1]

    def messages(self, number: int) -> list[Message]:
        return [Message(chunk) for chunk in self.chunks(number)]

    def message(self, number: int) -> Message:
        """Protobuf merges the repeats of a single message, as if they were written end to end."""
        chunks = self.chunks(number)
        return Message(chunks[0] if len(chunks) == 1 else b"".join(chunks))

    def message_map(self, number: int) -> dict[str, Message]:
        """Sorted, since a writer may give the entries in any order."""
        entries = {e.string(_MAP_KEY): e.message(_MAP_VALUE) for e in self.messages(number)}
        return dict(sorted(entries.items()))

    def string_map(self, number: int) -> dict[str, str]:
        entries = {e.string(_MAP_KEY): e.string(_MAP_VALUE) for e in self.messages(number)}
        return dict(sorted(entries.items()))
