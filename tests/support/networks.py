"""Writes NeuralNetwork models, as sources and compiled, and runs them both ways."""

import json
import struct

import numpy as np

import ir2onnx
from mil2onnx.proto.network_schema import LAYERS
from mil2onnx.proto.records import fields_of
from mil2onnx.proto.schema import MESSAGES
from tests.support.mil_files import message, write_tree

RGB, BGR, GRAY = 20, 30, 10


def fields(kind, /, **values):
    """By name. An array stands for fp32 weights, and a number as a key is written as it is."""
    encoded = {}
    for name, value in values.items():
        if name.isdigit():
            encoded[int(name)] = value
            continue
        number, type_, repeated = fields_of(kind)[name]
        if type_ in ("float", "floats"):
            encoded[number] = np.asarray(value, "<f4").tobytes()
        else:
            encoded[number] = [_item(type_, item) for item in (value if repeated else [value])]
    return encoded


def _item(type_, item):
    if type_ in MESSAGES:
        return fields(type_, **(item if isinstance(item, dict) else {"floatValue": item}))
    return type_.split("|").index(item) if "|" in type_ and isinstance(item, str) else item


def layer(kind, inputs="x", outputs="y", /, **values):
    return {
        1: outputs or kind,
        2: inputs.split(),
        3: outputs.split(),
        LAYERS[kind][0]: fields(kind, **values),
    }


def constant(name, values):
    return layer("loadConstantND", "", name, shape=np.shape(values), data=values)


def block(*layers):
    return {1: list(layers)}


def array(*shape, optional=False, element=65600):
    """A size is a number, or a range (lowest, highest)."""
    described = {1: [size[0] if isinstance(size, tuple) else size for size in shape], 2: element}
    if any(isinstance(size, tuple) for size in shape):
        pairs = [size if isinstance(size, tuple) else (size, size) for size in shape]
        described[31] = {1: [{1: low, 2: high} for low, high in pairs]}
    return {5: described, 1000: int(optional)}


def image(height, width, color=RGB):
    return {4: {1: width, 2: height, 3: color}}


def description(inputs, outputs, classifier=False):
    outputs = dict.fromkeys(outputs.split(), array()) if isinstance(outputs, str) else outputs
    described = {
        n: [{1: k, 3: v} for k, v in side.items()] for n, side in ((1, inputs), (10, outputs))
    }
    return described | ({11: "label", 12: "scores"} if classifier else {})


def network(layers, inputs, outputs="y", exact=True, **settings):
    classifier = "stringClassLabels" in settings or "int64ClassLabels" in settings
    body = {1: list(layers), 5: int(exact), 6: int(exact), **fields("Network", **settings)}
    return {1: 4, 2: description(inputs, outputs, classifier), 403 if classifier else 500: body}


def pipeline(stages, inputs, outputs):
    return {1: 4, 2: description(inputs, outputs), 202: {1: stages}}


def saved(folder, model):
    return write_tree(folder, {"m.mlmodel": message(model)}) / "m.mlmodel"


def run(path, options=None, /, **inputs):
    """The outputs from ONNX Runtime, which the interpreter's must match."""
    arrays = {name: np.asarray(value, np.float32) for name, value in inputs.items()}
    results = []
    for provider in "cpu", "reference":
        with ir2onnx.load(path, provider=provider, **options or {}) as session:
            results.append(session(**arrays))
    for name, ours in results[0].items():
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, results[1][name], 1e-5, 1e-5, strict=True)
    return results[0]


def evaluate(folder, layers, outputs="y", /, **inputs):
    """The outputs, in order, of layers under the exact mapping."""
    declared = {name: array(*np.shape(value)) for name, value in inputs.items()}
    return list(run(saved(folder, network(layers, declared, outputs)), **inputs).values())


def assert_close(found, expected):
    np.testing.assert_allclose(found, np.asarray(expected, np.float32), 1e-5, 1e-5, strict=True)


def sized(data):
    data = data.encode() if isinstance(data, str) else data
    return struct.pack("<Q", len(data)) + data


def header(kind, described, labels=(), scores=""):
    data = struct.pack("<I24x", kind) + sized("generic") + bytes(32) + sized(message(described))
    if labels:
        data += struct.pack("<QQQ", kind, 100, len(labels)) + b"".join(map(sized, labels))
    return data + sized(scores)


def espresso_files(layers, shapes, described, blobs=(), labels=(), **graph):
    """`shapes` has the last axes of each blob. Blob i of `blobs` has the id 2i + 1."""
    table = {
        name: dict(zip("whkn", reversed(shape), strict=False)) for name, shape in shapes.items()
    }
    contents = [part for blob in blobs for part in (bytes(8), blob.tobytes())]
    index = b"".join(struct.pack("<QQ", id_, len(part)) for id_, part in enumerate(contents))
    entries = [{"name": entry["top"], "weights": {}} | entry for entry in layers]
    return {
        "model.espresso.net": json.dumps(
            {"format_version": 200, "layers": entries, **graph}, indent=1
        ),
        "model.espresso.shape": json.dumps({"layer_shapes": table}),
        "model.espresso.weights": struct.pack("<Q", len(contents)) + index + b"".join(contents),
        "coremldata.bin": header(403 if labels else 500, described, labels, layers[-1]["top"]),
    }
