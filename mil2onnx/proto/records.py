"""Protobuf messages with their fields by name, decoded on first use as `schema.py` lists them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from irsource.errors import SourceError
from irsource.protobuf import Message, as_array
from mil2onnx.proto.schema import MESSAGES


class Field(NamedTuple):
    number: int
    type: str
    repeated: bool


# How to read every occurrence of a field, and what an absent one means.
_SCALARS: dict[str, tuple[Callable[[Message, int], list[Any]], Any]] = {
    "int": (Message.integers, 0),
    "bool": (lambda message, number: list(map(bool, message.integers(number))), False),
    "float": (lambda message, number: as_array(message.data(number), "<f4").tolist(), 0.0),
    "double": (lambda message, number: as_array(message.data(number), "<f8").tolist(), 0.0),
    "str": (Message.strings, ""),
    "bytes": (Message.chunks, memoryview(b"")),
    "ignored": (lambda message, number: [], None),
}


@cache
def fields_of(kind: str) -> dict[str, Field]:
    fields = {}
    for word in MESSAGES[kind].split():
        name, _, rest = word.partition("=")
        number, _, declared = rest.partition(":")
        fields[name] = Field(int(number), declared.strip("[]") or "int", declared.startswith("["))
    return fields


@cache
def _names_by_number(kind: str) -> dict[int, str]:
    return {field.number: name for name, field in fields_of(kind).items()}


class Record:
    """A message of one kind, read from `data` or made of `values`.

    An absent field reads as its default, and `in` tells whether it was given.
    """

    def __init__(self, kind: str, data: bytes | memoryview = b"", /, **values: Any) -> None:
        self.__dict__ = values
        self._assigned = tuple(values)
        self._kind = kind
        self._fields = fields_of(kind)
        self._message = Message(data)

    def __contains__(self, name: str) -> bool:
        field = self._fields.get(name)
        return name in self._assigned or (field is not None and field.number in self._message)

    def __getattr__(self, name: str) -> Any:
        value = self.__dict__[name] = _decode(self._message, *self._fields[name])
        return value

    def given(self) -> list[str]:
        """The names of the known fields in the data, in their order there."""
        names = _names_by_number(self._kind)
        return [names[number] for number in self._message.numbers() if number in names]

    def choice(self, *names: str) -> str:
        """The one of these fields, or of all fields, that was given. Exactly one must be."""
        names = names or tuple(self._fields)
        given = [name for name in names if name in self]
        if len(given) != 1:
            raise SourceError(f"needs one of {', '.join(names)}, but has {len(given)}")
        return given[0]

    def unknown(self, path: str = "") -> Iterator[str]:
        """Describe each field and enumeration value that the schema lacks, at any depth."""
        names = _names_by_number(self._kind)
        for number in self._message.numbers():
            if number not in names:
                yield f"unknown field {number}" + (f" in `{path[:-1]}`" if path else "")
                continue
            name = names[number]
            field, value = self._fields[name], getattr(self, name)
            if field.type in MESSAGES:
                for part in value if field.repeated else [value]:
                    yield from part.unknown(f"{path}{name}.")
            elif "|" in field.type and isinstance(value, int):
                yield f"unknown value {value} of `{path}{name}`"


def _decode(message: Message, number: int, kind: str, repeated: bool) -> Any:
    if kind in _SCALARS:
        read, default = _SCALARS[kind]
        found = read(message, number)
        return found if repeated else found[-1] if found else default
    if kind in MESSAGES:
        if repeated:
            return [Record(kind, chunk) for chunk in message.chunks(number)]
        return Record(kind, message.data(number))
    if kind in ("unparsed", "floats"):  # A long list of numbers stays as the bytes in the file.
        return message.chunks(number) if repeated else message.data(number)
    names, code = kind.split("|"), (message.integers(number) or [0])[-1]
    return names[code] if 0 <= code < len(names) else code


def as_dict(entries: Sequence[Record]) -> dict[str, Any]:
    """A protobuf map. It is sorted, since a writer may give the entries in any order."""
    found = {entry.key: entry.value for entry in entries}
    return {key: found[key] for key in sorted(found)}
