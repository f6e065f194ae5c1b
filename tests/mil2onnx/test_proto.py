import struct

import numpy as np
import pytest

from irsource.errors import SourceError
from irsource.protobuf import Message, as_array
from tests.support import mil_files as files
from tests.support import mil_samples as samples
from tests.support.mil_files import immediate, interpret, message, operation, tensor


def load(folder, model, **options):
    return files.load(files.package(folder, message(model), samples.WEIGHTS), **options)


def constant_function(value, opset="CoreML8"):
    statement = operation("const", {"y": value[2]}, attributes={"val": value})
    return files.function({}, [statement], ["y"], opset)


def test_wire_numbers_may_be_packed_or_not():
    data = message({1: [-2, 300]}) + message({1: b"\x01\xac\x02", 2: 0.5})
    assert Message(data).integers(1) == [-2, 300, 1, 300]
    assert (as_array(Message(data).data(2), "<f8"), Message(data).strings(3)) == (0.5, [])


@pytest.mark.parametrize(
    "data", [b"\x08", b"\x08" + b"\xff" * 11, b"\x0a\x05ab", b"\x0b", b"\x00\x00"]
)
def test_wire_bounds(data):
    with pytest.raises(SourceError, match="damaged"):
        Message(data)


@pytest.mark.parametrize(
    ("element", "values"),
    [
        ("fp32", np.float32([[1.5], [-2]])),
        ("fp16", np.float16([1.5, -2])),
        ("int32", np.int32([-1, 2**31 - 1])),
        ("uint32", np.uint32([2**32 - 1])),
        ("int8", np.int8([-3])),
        ("bool", np.array([True, False])),
        ("int32", np.int32([])),
    ],
)
def test_immediate_values(tmp_path, element, values):
    program = load(tmp_path, files.model(main=constant_function(immediate(element, values))))
    np.testing.assert_array_equal(interpret(program)["y"], values, strict=True)


@pytest.mark.parametrize(("name", "opset"), [("CoreML5", 15), ("CoreML8", 18), ("CoreML9", 26)])
def test_opsets(tmp_path, name, opset):
    model = files.model(main=constant_function(immediate("int32", 1), name))
    assert load(tmp_path, model).body.statements[0].opset == opset


def test_each_operation_has_a_line_of_a_listing(tmp_path):
    sites = load(tmp_path, samples.dense_model()).sites()
    assert [site.span.line for site in sites] == [3, 4, 5]
    assert sites[2].span.excerpt()[0] == "tensor<fp32, [?, 4]> y = mul(x = b, y = 1.5)"


def test_errors_point_into_the_listing(tmp_path):
    value = immediate("int32", [1, 2]) | {2: tensor("int32", 3)}
    with pytest.raises(SourceError, match=r"model\.mlmodel:2:\d+: error: .* has 2 elements"):
        load(tmp_path, files.model(main=constant_function(value)))


def test_default_function(tmp_path):
    one, two = (constant_function(immediate("int32", value)) for value in (1, 2))
    model = files.model({20: {1: "two", 3: {1: "y", 2: "a pair"}}, 21: "two"}, main=one, two=two)
    program = load(tmp_path, model)
    assert (interpret(program), program.interface.output_descriptions) == (
        {"y": 2},
        {"y": "a pair"},
    )
    assert interpret(load(tmp_path, model, function="main")) == {"y": 1}


@pytest.mark.parametrize(
    ("array", "field", "expected"),
    [
        ({1: [2, 3]}, "default_shape", (2, 3)),
        ({31: {1: [{1: 1, 2: -1}, {1: 3, 2: 3}]}}, "ranges", ((1, None), (3, 3))),
        ({21: {1: [{1: [1, 3]}, {1: [4, 3]}]}}, "enumerated", ((1, 3), (4, 3))),
        ({21: {1: [{1: [1]}]}}, "enumerated", None),
        ({51: struct.pack("<f", 2.5)}, "default_value", 2.5),
        ({}, "default_value", 0),
    ],
)
def test_input_descriptions(tmp_path, array, field, expected):
    model = samples.dense_model(description={1: {1: "x", 3: {5: array, 1000: 1}}})
    assert getattr(load(tmp_path, model).interface.inputs[0], field) == expected


def test_classifier_on_an_image(tmp_path):
    program = load(tmp_path, samples.classifier())
    interface = program.interface
    assert (interface.inputs[0].kind, interface.inputs[0].color) == ("image", "BGR")
    assert interface.labels == ("cat", "dog", "eel")
    assert interface.about == {"author": "Ada", "task": "pets"}
    outputs = interpret(program, x=np.reshape([1, 5, 2], (1, 3, 1, 1)))
    assert (outputs["label"].tolist(), outputs["odds"].tolist()) == (["dog"], [[1, 5, 2]])


@pytest.mark.parametrize(("flag", "expected"), [(True, [7, 8]), (False, [3, 4])])
def test_blocks_and_states(tmp_path, flag, expected):
    outputs = interpret(load(tmp_path, samples.branching()), x=[3, 4], flag=flag, memory=[7, 8])
    assert (outputs["y"].tolist(), outputs["memory_out"].tolist()) == (expected, [1, 2])


def test_deep_pipelines_are_refused(tmp_path):
    model = message(samples.dense_model())
    for _ in range(300):
        model = message(samples.pipeline(model))
    with pytest.raises(SourceError, match="nested deeper"):
        files.load(files.package(tmp_path, model))
