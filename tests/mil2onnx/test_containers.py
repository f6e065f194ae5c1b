import struct

import numpy as np
import pytest

from irsource.errors import Diagnostics, SourceError
from tests.support import mil_files as files
from tests.support import mil_samples as samples
from tests.support.mil_files import compiled, interpret, load, message, package, text, write_tree

DENSE_MODEL = message(samples.dense_model())
BOXES = [[0, 0, 2, 2], [0.1, 0, 2, 2], [9, 9, 2, 2], [5, 5, 2, 2]]
SCORES = [[0.5, 0], [0, 0.75], [0.375, 0.25], [0.125, 0.125]]


@pytest.mark.parametrize(
    "make",
    [
        lambda folder: compiled(folder, samples.DENSE, samples.WEIGHTS) / "model.mil",
        lambda folder: package(folder, DENSE_MODEL, samples.WEIGHTS, "renamed.mlmodel"),
        lambda folder: (
            write_tree(folder, {"m.mlmodel": DENSE_MODEL, "weights/weight.bin": samples.WEIGHTS})
            / "m.mlmodel"
        ),
    ],
)
def test_containers(tmp_path, make):
    outputs = interpret(load(make(tmp_path)), x=samples.X)
    np.testing.assert_array_equal(outputs["y"], samples.DENSE_RESULT)


@pytest.mark.parametrize(
    ("tree", "complaint"),
    [
        ({"model.espresso.net": "{}"}, "model.espresso.shape is missing"),
        ({"coremldata.bin": struct.pack("<I", 402)}, "TreeEnsembleClassifier .* compiled"),
        ({"m.mlmodel": message({1: 4, 2002: {}})}, "VisionFeaturePrint .* operating systems"),
        ({"m.mlmodel": message(samples.pipeline({1: 4, 555: {}}))}, "stage 0 .* CustomModel"),
        ({"m.mlmodel": DENSE_MODEL[:-9]}, "cut off"),
        ({"m.mlmodel": files.LFS_POINTER}, "Git LFS"),
        ({"Manifest.json": files.LFS_POINTER}, "Manifest.json is a Git LFS pointer"),
        ({"coremldata.bin": files.LFS_POINTER}, "coremldata.bin is a Git LFS pointer"),
        ({"Manifest.json": "[1"}, "does not say where"),
        ({"coremldata.bin": b"\0"}, "has no model.mil"),
        (
            {"model0/model.mil": samples.LOOP, "model1/coremldata.bin": struct.pack("<I", 610)},
            "model1 is a Core ML NonMaximumSuppression",
        ),
    ],
)
def test_refusals(tmp_path, tree, complaint):
    with pytest.raises(SourceError, match=complaint):
        load(write_tree(tmp_path, tree) / ("m.mlmodel" if "m.mlmodel" in tree else ""))


def test_a_manifest_stays_inside_the_package(tmp_path):
    with pytest.raises(SourceError, match="outside"):
        load(package(tmp_path, DENSE_MODEL, name="../../../m.mlmodel"))


def test_metadata_supplies_what_the_text_lacks(tmp_path):
    folder = compiled(tmp_path, samples.DENSE, samples.WEIGHTS)
    interface = load(write_tree(folder, {"metadata.json": samples.METADATA})).interface
    (x,) = interface.inputs
    assert (x.kind, x.color, x.description) == ("image", "BGR", "a photo")
    assert (interface.labels, interface.output_descriptions) == (("cat", "dog"), {"y": "scores"})
    assert interface.about == {"author": "Ada", "task": "pets"}
    diagnostics = Diagnostics()
    assert not load(write_tree(folder, {"metadata.json": "[" * 9999}), diagnostics).interface.labels
    assert "metadata.json" in diagnostics.warnings[0].message


def test_compiled_pipeline(tmp_path):
    first = samples.DENSE.replace("@model_path/", "@model_path/../")
    second = text(
        "tensor<fp16, [2, 4]> y, fp16 shift",
        "tensor<fp16, [2, 4]> a = square(x = y); tensor<fp16, [2, 4]> b = add(x = a, y = shift);",
        "b",
        "ios16",
    )
    tree = {"model0/model.mil": first, "model1/model0/model.mil": second}
    program = load(write_tree(tmp_path, tree | {"weights/weight.bin": samples.WEIGHTS}))
    assert [port.name for port in program.interface.inputs] == ["x", "shift"]
    expected = (samples.DENSE_RESULT**2 + 1).astype(np.float16)
    np.testing.assert_array_equal(
        interpret(program, x=samples.X, shift=1)["b"], expected, strict=True
    )
    write_tree(tmp_path, {"model1/model0/model.mil": second.replace("[2, 4]> y", "[8]> y")})
    with pytest.raises(SourceError, match="this stage takes `y`"):
        load(tmp_path)


def test_nested_protobuf_pipeline_with_suppression(tmp_path):
    inner = samples.pipeline(samples.dense_model(target="boxes"))
    outer = samples.pipeline(inner, samples.suppression(), outputs=["where", "boxes"])
    interface = load(package(tmp_path, message(outer), samples.WEIGHTS)).interface
    assert {port.name: port.default_value for port in interface.inputs} == {
        "x": None,
        "scores": None,
        "iou": 0.5,
    }
    assert (interface.outputs, interface.labels) == (("where", "boxes"), ("cat", "dog"))


@pytest.mark.parametrize(
    ("options", "iou", "kept", "zero_rows"),
    [
        ({}, 0.5, [1, 2], 0),
        ({}, 0.99, [1, 0, 2], 0),
        ({"per_class": 1}, 0.5, [1, 0, 2], 0),
        ({"rows": (0, 1)}, 0.5, [1], 0),
        ({"rows": (3, 3)}, 0.5, [1, 2], 1),
    ],
)
def test_compiled_suppression_stage(tmp_path, options, iou, kept, zero_rows):
    stage = struct.pack("<I32x4s32x", 610, b"spec") + message(samples.suppression(**options))
    program = load(write_tree(tmp_path, {"model0/coremldata.bin": stage}))
    outputs = interpret(program, scores=SCORES, boxes=BOXES, iou=[iou])
    assert outputs["kept"].tolist() == [SCORES[index] for index in kept] + [[0, 0]] * zero_rows
    np.testing.assert_allclose(outputs["where"][: len(kept)], np.array(BOXES)[kept])
