"""Writes the files that TVM would: texts, metadata sections, `.params` and `.safetensors`."""

import base64
import io
import json
import struct

import numpy as np

from irsource.errors import Diagnostics
from irsource.frontend import ReadOptions
from irsource.source import Source
from relay2onnx import reference
from relay2onnx.read import read_text


def read(text, diagnostics=None, **options):
    return read_text(Source("m.relay", text), ReadOptions(**options), diagnostics or Diagnostics())


def input_names(program):
    return [port.name for port in program.inputs]


def warnings_of(text, **options):
    diagnostics = Diagnostics()
    read(text, diagnostics, **options)
    return [warning.render() for warning in diagnostics.warnings]


def interpret(text, inputs, diagnostics=None, **options):
    """The outputs in order, as lists."""
    diagnostics = diagnostics or Diagnostics()
    outputs = reference.run(read(text, diagnostics, **options), inputs, diagnostics)
    return [array.tolist() for array in outputs.values()]


def tensor_bytes(array):
    code = {"i": 0, "u": 1, "b": 1, "f": 2}[array.dtype.kind]
    bits = 1 if array.dtype.kind == "b" else 8 * array.itemsize
    head = struct.pack("<QQiiiBBH", 0xDD5E40F096B4A13F, 0, 1, 0, array.ndim, code, bits, 1)
    return head + struct.pack(f"<{array.ndim + 1}q", *array.shape, array.nbytes) + array.tobytes()


def params_bytes(arrays):
    names = b"".join(struct.pack("<Q", len(name.encode())) + name.encode() for name in arrays)
    count = struct.pack("<Q", len(arrays))
    tensors = b"".join(map(tensor_bytes, arrays.values()))
    return struct.pack("<QQ", 0xF7E58D4F05049CB7, 0) + count + names + count + tensors


def safetensors_bytes(arrays):
    header, data = {"__metadata__": {"format": "np"}}, b""
    for name, array in arrays.items():
        kind = array.dtype.kind.upper()
        header[name] = {
            "dtype": "BOOL" if kind == "B" else f"{kind}{8 * array.itemsize}",
            "shape": array.shape,
            "data_offsets": [len(data), len(data) + array.nbytes],
        }
        data += array.tobytes()
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def npz_bytes(arrays, save=np.savez):
    file = io.BytesIO()
    save(file, **arrays)
    return file.getvalue()


def metadata(constants=(), objects=None, version="0.19.0", marker="#[metadata]"):
    """`objects` maps a type key to nodes; a dict or list inside one becomes a node of its own."""
    nodes = [{"type_key": ""}, {"type_key": "Map", "keys": [], "data": []}]

    def add(node):
        if isinstance(node, list):
            node = {"type_key": "Array", "data": [add(item) for item in node]}
        elif "attrs" in node:
            fields = node["attrs"].items()
            plain = {
                key: value if isinstance(value, str) else str(add(value)) for key, value in fields
            }
            node = {**node, "attrs": plain}
        nodes.append(node)
        return len(nodes) - 1

    # The tensors are stored in reverse, since their order need not be that of the constants.
    last = len(constants) - 1
    tables = {"relay.Constant": [{"attrs": {"data": str(last - i)}} for i in range(last + 1)]}
    for key, entries in (tables | (objects or {})).items():
        nodes[1]["keys"].append(key)
        nodes[1]["data"].append(add([{"type_key": key, **entry} for entry in entries]))
    tensors = [base64.b64encode(tensor_bytes(array)).decode() for array in reversed(constants)]
    document = {
        "root": 1,
        "nodes": nodes,
        "b64ndarrays": tensors,
        "attrs": {"tvm_version": version},
    }
    return f"\n{marker}\n{json.dumps(document, indent=1)}"


def integer(value):
    return {"type_key": "IntImm", "attrs": {"dtype": "int32", "value": str(value)}}
