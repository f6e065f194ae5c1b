"""The function attributes that describe inputs: flexible shapes and default values."""

from __future__ import annotations

from dataclasses import replace

from irsource.errors import DAMAGED, SourceError
from irsource.frontend import Port
from mil2onnx.text.values import Nested

FLEXIBLE_SHAPES = "FlexibleShapeInformation"
DEFAULT_VALUES = "CoreML_InputDefaultValues"


def describe_ports(ports: dict[str, Port], attribute: str, contents: Nested) -> None:
    if attribute == DEFAULT_VALUES:
        for name, value in _entries(contents).items():
            if name in ports and isinstance(value, float):
                ports[name] = replace(ports[name], default_value=value)
        return
    tables = {name: _entries(table) for name, table in _entries(contents).items()}
    choices = [_entries(choice) for choice in tables.get("EnumeratedShapes", {}).values()]
    for name, port in ports.items():
        if name in tables.get("DefaultShapes", ()):
            port = replace(port, default_shape=_integers(tables["DefaultShapes"][name]))
        if name in tables.get("RangeDims", ()):
            port = replace(port, ranges=tuple(map(_range, _list(tables["RangeDims"][name]))))
        if listed := tuple(_integers(choice[name]) for choice in choices if name in choice):
            port = replace(port, enumerated=listed)
        ports[name] = port


def _malformed() -> SourceError:
    return SourceError("this attribute is not laid out as Core ML writes it", hint=DAMAGED)


def _list(contents: Nested) -> list[Nested]:
    if not isinstance(contents, list):
        raise _malformed()
    return contents


def _entries(contents: Nested) -> dict[str, Nested]:
    entries = {}
    for pair in map(_list, _list(contents)):
        if len(pair) != 2 or not isinstance(pair[0], str):
            raise _malformed()
        entries[pair[0]] = pair[1]
    return entries


def _integers(contents: Nested) -> tuple[int, ...]:
    items = _list(contents)
    whole = tuple(int(item) for item in items if isinstance(item, float) and item.is_integer())
    if len(whole) != len(items):
        raise _malformed()
    return whole


def _range(contents: Nested) -> tuple[int, int | None]:
    bounds = _integers(contents)
    if len(bounds) != 2:
        raise _malformed()
    return bounds[0], None if bounds[1] < 0 else bounds[1]
