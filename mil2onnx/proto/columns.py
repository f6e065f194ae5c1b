"""Decodes many small messages of one kind at once, into an array for each field.

A forest has a message for each of a million nodes, which `Record` would take a minute to read.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from irsource.arrays import Array
from irsource.protobuf import damaged
from mil2onnx.proto.records import fields_of

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_LONGEST_VARINT = 10
# Room for a key and a value that start in the last byte, so that no read needs a check.
_PADDING = bytes(2 * _LONGEST_VARINT)


class Columns:
    """The messages that lie in `data` between each of `starts` and `ends`."""

    def __init__(self, kind: str, data: Array, starts: Array, ends: Array) -> None:
        self._fields, self._data, self.count = fields_of(kind), data, len(starts)
        # Each turn reads the next field of every message that has one left.
        rows, at = np.arange(self.count), starts
        found = [[np.zeros(0, np.int64)] * 4]
        while (left := at < ends[rows]).any():
            rows = rows[left]
            keys, at = _varints(data, at[left])
            forms, values = keys & 7, np.zeros_like(keys)
            if not np.isin(forms, (_VARINT, _FIXED64, _SIZED, _FIXED32)).all():
                raise damaged("a field has an unknown encoding")
            has_number = (forms == _VARINT) | (forms == _SIZED)
            values[has_number], at[has_number] = _varints(data, at[has_number])
            sizes = values * (forms == _SIZED) + 8 * (forms == _FIXED64) + 4 * (forms == _FIXED32)
            if ((sizes < 0) | (sizes > ends[rows] - at)).any():
                raise damaged("a field runs past the end")
            found.append([rows, keys, values, at])
            at = at + sizes
        self._rows, self._keys, self._values, self._at = map(
            np.concatenate, zip(*found, strict=True)
        )
        known = [field.number for field in self._fields.values()]
        if (unknown := self._keys[~np.isin(self._keys >> 3, known)]).size:
            raise damaged(f"a {kind} has the unknown field {unknown[0] >> 3}")

    @classmethod
    def of(cls, kind: str, messages: Sequence[memoryview]) -> Columns:
        sizes = np.fromiter(map(len, messages), np.int64, len(messages))
        ends = sizes.cumsum()
        return cls(
            kind, np.frombuffer(b"".join([*messages, _PADDING]), np.uint8), ends - sizes, ends
        )

    def __getitem__(self, name: str) -> Array:
        """An integer or a double of each message. It is 0 where the field is absent."""
        is_double = self._fields[name].type == "double"
        chosen = self._occurrences(name, _FIXED64 if is_double else _VARINT)
        column = np.zeros(self.count, np.float64 if is_double else np.int64)
        if is_double:
            windows = np.lib.stride_tricks.sliding_window_view(self._data, 8)
            column[self._rows[chosen]] = windows[self._at[chosen]].view("<f8")[:, 0]
        else:
            column[self._rows[chosen]] = self._values[chosen]
        return column

    def nested(self, name: str) -> tuple[Array, Columns]:
        """The messages in a repeated field, and for each the index of the message that holds it."""
        chosen = self._occurrences(name, _SIZED)
        chosen = chosen[np.argsort(self._rows[chosen], kind="stable")]
        starts = self._at[chosen]
        inner = Columns(self._fields[name].type, self._data, starts, starts + self._values[chosen])
        return self._rows[chosen], inner

    def _occurrences(self, name: str, form: int) -> Array:
        chosen = np.flatnonzero(self._keys >> 3 == self._fields[name].number)
        if (self._keys[chosen] & 7 != form).any():
            raise damaged(f"`{name}` has the wrong encoding")
        return chosen


def _varints(data: Array, starts: Array) -> tuple[Array, Array]:
    """The number at each of `starts`, and the offset after it."""
    values, after = np.zeros(len(starts), np.int64), starts.copy()
    rows = np.arange(len(starts))
    for count in range(_LONGEST_VARINT):
        byte = data[after[rows]].astype(np.int64)
        values[rows] |= (byte & 0x7F) << 7 * count
        after[rows] += 1
        if not (rows := rows[byte > 0x7F]).size:
            return values, after
    raise damaged("a number does not end")
