"""Writes Core ML's files: weight blobs, protobuf models and the folders around them.

The numbers here are taken from Core ML's format, not imported from the reader.
"""

import json
import struct

import numpy as np

from irsource.errors import Diagnostics
from irsource.frontend import ReadOptions
from mil2onnx import reference
from mil2onnx.read import read

WEIGHTS = "@model_path/weights/weight.bin"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 176\n"
BLOB_CODES = {
    "fp16": 1, "fp32": 2, "uint8": 3, "int8": 4, "bf16": 5, "int4": 8, "uint1": 9, "uint2": 10,
    "uint4": 11, "uint3": 12, "uint6": 13, "int32": 14, "fp8e4m3fn": 16, "fp8e5m2": 17,
}  # fmt: skip
TYPE_CODES = {
    "bool": 1, "string": 2, "fp16": 10, "fp32": 11, "int8": 21, "int32": 23, "int64": 24,
    "int4": 25, "uint8": 31, "uint32": 33,
}  # fmt: skip


def weight_file(*blobs):
    """Each blob is (element, array or bytes). Blobs of up to 64 bytes lie at 64, 192, 320, ..."""
    data = struct.pack("<II56x", len(blobs), 2)
    for element, contents in blobs:
        raw = contents if isinstance(contents, bytes) else contents.tobytes()
        data += b"\0" * (-len(data) % 64)
        data += struct.pack("<IIQQ40x", 0xDEADBEEF, BLOB_CODES[element], len(raw), len(data) + 64)
        data += raw
    return data


def blob(type_, offset=64, path=WEIGHTS):
    return f'{type_}(BLOBFILE(path = string("{path}"), offset = uint64({offset})))'


def text(inputs, statements, outputs="y", opset="ios18", attributes=""):
    """The first statement is on line 4."""
    header = f"program(1.3)\n{{\nfunc main<{opset}>({inputs}){attributes} {{"
    return f"{header}\n{statements}\n}} -> ({outputs});\n}}\n"


def write_tree(folder, files):
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return folder


def compiled(folder, program, weights=None):
    files = {"model.mil": program} | ({"weights/weight.bin": weights} if weights else {})
    return write_tree(folder / "m.mlmodelc", files)


def package(folder, specification, weights=None, name="model.mlmodel"):
    entries = {"A": {"path": f"com.apple.CoreML/{name}"}}
    files = {
        "Manifest.json": json.dumps({"rootModelIdentifier": "A", "itemInfoEntries": entries}),
        f"Data/com.apple.CoreML/{name}": specification,
    }
    if weights:
        files["Data/com.apple.CoreML/weights/weight.bin"] = weights
    return write_tree(folder / "m.mlpackage", files)


def load(path, diagnostics=None, **options):
    return read(path, ReadOptions(**options), diagnostics or Diagnostics())


def interpret(program, **inputs):
    arrays = {name: np.asarray(value) for name, value in inputs.items()}
    return reference.run(program, arrays, Diagnostics())


def varint(number):
    number &= (1 << 64) - 1
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def message(fields):
    """`fields` maps numbers to an int, a float, a string, bytes, a dict, or a list of those."""
    data = b""
    for number, items in fields.items():
        for item in items if isinstance(items, list) else [items]:
            if isinstance(item, int):
                data += varint(number << 3) + varint(item)
            elif isinstance(item, float):
                data += varint(number << 3 | 1) + struct.pack("<d", item)
            else:
                raw = message(item) if isinstance(item, dict) else item
                raw = raw.encode() if isinstance(raw, str) else raw
                data += varint(number << 3 | 2) + varint(len(raw)) + raw
    return data


def entries(mapping):
    return [{1: key, 2: value} for key, value in mapping.items()]


def tensor(element, *shape):
    sizes = [{2: {}} if size is None else {1: {1: size}} for size in shape]
    return {1: {1: TYPE_CODES[element], 2: len(shape), 3: sizes}}


def immediate(element, values):
    array = np.asarray(values)
    flat = array.reshape(-1).tolist()
    if element == "fp32":
        contents = {1: {1: array.astype("<f4").tobytes()}}
    elif element in ("int32", "bool", "int64"):
        contents = {{"int32": 2, "bool": 3, "int64": 5}[element]: {1: b"".join(map(varint, flat))}}
    else:
        contents = {4: {1: flat}} if element == "string" else {7: {1: array.tobytes()}}
    return {2: tensor(element, *array.shape), 3: {1: contents}}


def stored(type_, offset=64):
    return {2: type_, 5: {1: WEIGHTS, 2: offset}}


def operation(op, outputs, blocks=(), attributes=None, **inputs):
    """An input is a name, a value, or a list of those."""

    def bindings(given):
        items = given if isinstance(given, list) else [given]
        return {1: [{1 if isinstance(item, str) else 2: item} for item in items]}

    arguments = entries({name: bindings(given) for name, given in inputs.items()})
    return {1: op, 2: arguments, 3: entries(outputs), 4: list(blocks), 5: entries(attributes or {})}


def block(operations, outputs, inputs=None):
    return {1: entries(inputs or {}), 2: outputs, 3: operations}


def function(inputs, operations, outputs, opset="CoreML8"):
    return {1: entries(inputs), 2: opset, 3: entries({opset: block(operations, outputs)})}


def model(description=None, **functions):
    return {1: 9, 2: description or {}, 502: {1: 1, 2: entries(functions)}}


def array_feature(name, shape=(), ranges=()):
    limits = {31: {1: [{1: low, 2: high} for low, high in ranges]}} if ranges else {}
    return {1: name, 3: {5: {1: list(shape), **limits}}}
