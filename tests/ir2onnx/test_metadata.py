import json
from dataclasses import replace

import numpy as np
import pytest

import ir2onnx
from ir2onnx.metadata import describe_port, read_metadata
from irsource.frontend import Interface, Port
from tests.support.front import COUNTER, FLEXIBLE, saved

# Files that people keep hold this. It must be read the same way for good.
VERSION_1 = """{
  "version": 1, "format": "mil", "function": "main", "target": "portable", "precision": "fp32",
  "random_weights": true,
  "inputs": [
    {"name": "a", "kind": "image", "color": "BGR", "description": "A photo",
     "default_shape": [2], "enumerated_shapes": [[2], [4]]},
    {"name": "b", "kind": "tensor", "ranges": [[1, null]], "default_value": "-inf"},
    {"name": "c", "kind": "state"}
  ],
  "outputs": [{"name": "y", "description": "Scores"}, {"name": "c_out"}],
  "states": [{"input": "c", "output": "c_out"}],
  "labels": ["cat", "dog"],
  "about": {"author": "Ada"}
}"""
A, B, C = PORTS = [Port(name, np.dtype("f"), (None,)) for name in "abc"]


def read(document):
    return read_metadata({"ir2onnx": document}, PORTS, ["y", "c_out"])


def written(text):
    (entry,) = ir2onnx.convert(saved("m.mil", text)).metadata_props
    assert entry.key == "ir2onnx"
    return json.loads(entry.value)


def test_version_1_is_read():
    photo = {"color": "BGR", "description": "A photo", "default_shape": (2,)}
    ports = (
        replace(A, kind="image", enumerated=((2,), (4,)), **photo),
        replace(B, ranges=((1, None),), default_value=-np.inf),
        replace(C, kind="state"),
    )
    info = read(VERSION_1)
    assert info.random_weights
    assert info.interface == Interface(
        ports, ("y", "c_out"), ("cat", "dog"), {"y": "Scores"}, {"author": "Ada"}
    )
    assert list(map(describe_port, ports)) == json.loads(VERSION_1)["inputs"]


def test_version_1_is_written():
    document = written(COUNTER)
    options = {"target": "portable", "io_precision": "source", "opset": None, "optimize": True}
    assert document.pop("options").items() >= options.items()
    assert document == {
        "version": 1,
        "format": "mil",
        "function": "main",
        "target": "portable",
        "precision": "fp32",
        "random_weights": False,
        "inputs": [{"name": "total", "kind": "state"}, {"name": "x", "kind": "tensor"}],
        "outputs": [{"name": "y"}, {"name": "total_out"}],
        "states": [{"input": "total", "output": "total_out"}],
        "labels": [],
        "about": {},
    }
    assert written(FLEXIBLE)["inputs"] == [
        {"name": "gain", "kind": "tensor", "default_value": 1.5},
        {"name": "x", "kind": "tensor", "default_shape": [3], "ranges": [[2, 8]]},
    ]


def test_a_newer_version_is_refused():
    with pytest.raises(ir2onnx.Error, match=r"(?s)has version 3.*upgrade"):
        read('{"version": 3}')


@pytest.mark.parametrize("document", ["", "[]", "{}", VERSION_1.replace("[[1, null]]", "[]")])
def test_damage_is_refused(document):
    with pytest.raises(ir2onnx.Error, match="damaged"):
        read(document)
