"""`metadata.json` of a compiled model, for what the text lacks: labels, colours, descriptions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal

from irsource.errors import Diagnostics
from irsource.frontend import OutputColor, Port
from irsource.weights import LFS_HINT, is_lfs_pointer
from mil2onnx.containers.files import read_bytes, read_json
from mil2onnx.model import Function, Model

Record = Mapping[str, object]

_FILE = "metadata.json"
_ABOUT = {
    "description": "shortDescription",
    "version": "version",
    "author": "author",
    "license": "license",
}
_COLORS: dict[str, Literal["RGB", "BGR", "GRAYSCALE"]] = {"RGB": "RGB", "BGR": "BGR"}


def with_metadata(model: Model, folder: Path, diagnostics: Diagnostics) -> Model:
    path = folder / _FILE
    if not path.is_file():
        return model
    record = _record(folder)
    if not record:
        if is_lfs_pointer(read_bytes(path, 64)):
            problem, hint = "is a Git LFS pointer", LFS_HINT
        else:
            problem, hint = "is not Core ML's metadata", "download it again if you need those"
        diagnostics.warn(f"{path} {problem}, so labels and descriptions are left out", hint=hint)
        return model
    own = _by_name(record, "functions")
    functions = {
        name: _described(function, own.get(name, record))
        for name, function in model.functions.items()
    }
    custom = record.get("userDefinedMetadata")
    about = {key: _text(custom, key) for key in custom} if isinstance(custom, dict) else {}
    about |= {key: _text(record, source) for key, source in _ABOUT.items()}
    return Model(
        functions,
        _text(record, "defaultFunctionName") or None,
        {key: text for key, text in about.items() if text and _encodes(key)},
        (*model.files, path),
    )


def declared_outputs(folder: Path) -> list[str]:
    return list(_by_name(_record(folder), "outputSchema"))


def _record(folder: Path) -> Record:
    path = folder / _FILE
    match read_json(path) if path.is_file() else None:
        case [dict(record), *_]:
            return record
    return {}


def _encodes(text: str) -> bool:
    """Whether a text is valid Unicode. JSON can hold half of a surrogate pair."""
    return not any("\ud800" <= character <= "\udfff" for character in text)


def _text(record: Record, key: str) -> str:
    found = record.get(key)
    return found if isinstance(found, str) and _encodes(found) else ""


def _by_name(record: Record, key: str) -> dict[str, Record]:
    entries = record.get(key)
    if not isinstance(entries, list):
        return {}
    return {_text(entry, "name"): entry for entry in entries if isinstance(entry, dict)}


def _described(function: Function, record: Record) -> Function:
    inputs = _by_name(record, "inputSchema")
    outputs = _by_name(record, "outputSchema")
    texts = {name: _text(entry, "shortDescription") for name, entry in outputs.items()}
    return replace(
        function,
        ports={name: _port(port, inputs.get(name, {})) for name, port in function.ports.items()},
        output_descriptions={name: text for name, text in texts.items() if text},
        labels=_labels(record.get("classLabels")) or function.labels,
        output_colors={
            name: color for name, entry in outputs.items() if (color := _output_color(entry))
        },
    )


def _output_color(entry: Record) -> OutputColor | None:
    if _text(entry, "type") != "Image":
        return None
    if _text(entry, "isColor") != "0":
        return _COLORS.get(_text(entry, "colorspace").upper())
    is_half = "16Half" in _text(entry, "colorspace") + _text(entry, "formattedType")
    return "GRAYSCALE_FLOAT16" if is_half else "GRAYSCALE"


def _port(port: Port, entry: Record) -> Port:
    port = replace(port, description=_text(entry, "shortDescription") or port.description)
    if _text(entry, "type") == "Image" and port.kind == "tensor":
        color = _COLORS.get(_text(entry, "colorspace").upper())
        gray = _text(entry, "isColor") == "0"
        return replace(port, kind="image", color="GRAYSCALE" if gray else color)
    if _text(entry, "isOptional") == "1" and port.default_value is None:
        return replace(port, default_value=0.0)
    return port


def _labels(listed: object) -> tuple[str, ...] | tuple[int, ...]:
    if not isinstance(listed, list):
        return ()
    if all(isinstance(label, str) and _encodes(label) for label in listed):
        return tuple(listed)
    return tuple(listed) if all(type(label) is int for label in listed) else ()
