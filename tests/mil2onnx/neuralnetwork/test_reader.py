from pathlib import Path

import numpy as np
import onnx
import pytest

import ir2onnx
from irsource.errors import SourceError
from tests.support import network_samples as samples
from tests.support.mil_files import load, message, package
from tests.support.networks import (
    array,
    assert_close,
    block,
    description,
    image,
    layer,
    network,
    pipeline,
    run,
    saved,
)  # fmt: skip

RELU = {"ReLU": {}}
DOUBLE = layer("multiply", alpha=2)


def test_a_classifier_of_bgr_images(tmp_path):
    path = package(tmp_path, message(samples.classifier()))
    outputs = run(path, x=np.broadcast_to(np.reshape([10, 99, 2], (3, 1, 1)), (1, 3, 2, 2)))
    difference = (0.5 * 2 + 1) - (0.5 * 10 - 2)
    assert_close(outputs["scores"], [1 / (1 + np.exp([-2 * difference, 2 * difference]))])
    assert outputs["label"].tolist() == ["cold"]
    interface = load(path).interface
    assert (interface.labels, interface.inputs[0].color) == (("warm", "cold"), "BGR")


def test_a_mean_image_is_subtracted(tmp_path):
    mean = np.arange(6.0).reshape(1, 3, 1, 2)
    model = network([DOUBLE], {"x": image(1, 2)}, preprocessing=[{"meanImage": mean}])
    assert_close(run(saved(tmp_path, model), x=mean + 1)["y"], np.full(mean.shape, 2))


@pytest.mark.parametrize(
    ("declared", "given", "output", "expected"),
    [
        ((4,), (4,), (4,), (4,)),
        ((4,), (4,), (), (4, 1, 1)),
        ((4,), (5, 4), (4,), (5, 4)),
        ((4,), (6, 1, 4), (4,), (6, 1, 4, 1, 1)),
        ((4, 3, 1), (4, 3, 1), (4, 3), (4, 3)),
        ((4, 3, 2), (4, 3, 2), (9,), (4, 3, 2)),
    ],
)
def test_the_rank_5_mapping(tmp_path, declared, given, output, expected):
    path = saved(
        tmp_path, network([DOUBLE], {"x": array(*declared)}, {"y": array(*output)}, exact=False)
    )
    assert run(path, {"input_shape": {"x": given}}, x=np.ones(given))["y"].shape == expected


def test_flexible_sizes_stay_symbolic(tmp_path):
    path, x = saved(tmp_path, samples.reshaping()), np.arange(6.0).reshape(2, 3)
    assert_close(run(path, x=x)["y"], x.reshape(3, 2) @ [[1], [6]])
    graph = ir2onnx.convert(path).graph
    assert graph.output[0].type.tensor_type.shape.dim[0].dim_param == "x_1"


def test_integer_arrays_keep_their_type(tmp_path):
    whole = array(2, element=131104)
    graph = ir2onnx.convert(saved(tmp_path, network([DOUBLE], {"x": whole}, {"y": whole}))).graph
    assert {port.type.tensor_type.elem_type for port in (*graph.input, *graph.output)} == {
        onnx.TensorProto.INT32
    }


def test_relu6_becomes_one_clip(tmp_path):
    negation = {"linear": {"alpha": -1}}
    layers = [
        layer("activation", "x", "a", **RELU),
        layer("activation", "a", "b", **negation),
        layer("unary", "b", "c", type="threshold", alpha=-6),
        layer("activation", "c", "y", **negation),
    ]
    path = saved(tmp_path, network(layers, {"x": array(3)}))
    assert run(path, x=[-1, 2, 9])["y"].tolist() == [0, 2, 6]
    assert [node.op_type for node in ir2onnx.convert(path).graph.node] == ["Clip"]


def test_every_fault_is_listed_and_can_be_cut_off(tmp_path):
    layers = [
        layer("activation", "x", "a", **RELU),
        layer("custom", "a", "b", className="Swish"),
        layer("gelu", "b", "c", mode=7, **{"9": 1}),
        {1: "new", 2: "c", 3: "y", 2222: {}},
        layer("softmax", "x", "z"),
    ]
    path = saved(tmp_path, network(layers, {"x": array(2)}, "y z"))
    with pytest.raises(SourceError) as caught:
        load(path)
    assert [found.message for found in caught.value.diagnostics] == [
        "layer 1 `b` (custom): its code is the app's class `Swish`, which is not in the file",
        "layer 2 `c` (gelu): unknown value 7 of `mode`",
        "layer 2 `c` (gelu): unknown field 9",
        "layer 3 `new` (unknown): unknown field or layer type 2222",
        "layer 4 `z` (softmax): a tensor of shape [2] has no axis -3",
    ]
    assert run(path, {"outputs": ["a"]}, x=[-1, 2])["a"].tolist() == [0, 2]


def nested(depth):
    return layer("branch", "x", "", ifBranch=block(nested(depth - 1))) if depth else DOUBLE


@pytest.mark.parametrize(
    ("layers", "complaint"),
    [
        ([layer("add", "x w")], "nothing gives its input `w`"),
        ([layer("add", "x", "z")], "no layer gives `y`"),
        ([layer("clip", "x x")], "cannot have 2 input"),
        ([layer("innerProduct", inputChannels=2, outputChannels=2, weights=[1])], "has 1 values"),
        ([layer("reshapeStatic", targetShape=[3])], r"cannot reshape \[2\] to \[3\]"),
        ([layer("fillStatic", "", targetShape=[1] * 40)], "rank of 40"),
        ([nested(101)], "nested deeper"),
    ],
)
def test_broken_networks(tmp_path, layers, complaint):
    with pytest.raises(SourceError, match=complaint):
        load(saved(tmp_path, network(layers, {"x": array(2)})))


def test_a_pipeline_is_cut_before_a_stage_that_is_refused(tmp_path):
    inputs = {"x": array(2)}
    path = saved(
        tmp_path,
        pipeline(
            [network([DOUBLE], inputs), {1: 4, 2: description({"y": array(2)}, "label"), 404: {}}],
            inputs,
            "label",
        ),
    )
    with pytest.raises(SourceError, match=r"(?s)KNearest.*no examples.*--outputs y"):
        load(path)
    assert run(path, {"outputs": ["y"]}, x=[1, 2])["y"].tolist() == [2, 4]


def test_a_sequence_passes_through_a_pipeline(tmp_path):
    first = network([DOUBLE], {"x": array(2)}, {"y": array(2)}, exact=False)
    second = network([layer("add", "y", "z", alpha=1)], {"y": array(2)}, "z", exact=False)
    path = saved(tmp_path, pipeline([first, second], {"x": array(2)}, "z"))
    outputs = run(path, {"input_shape": {"x": [3, 1, 2]}}, x=np.ones((3, 1, 2)))
    assert_close(outputs["z"], np.full((3, 1, 2, 1, 1), 3))


@pytest.mark.parametrize(
    "folder", sorted(Path(__file__).with_name("models").iterdir()), ids=lambda f: f.name
)
def test_files_that_coremltools_wrote(folder):
    """The networks have random weights, and their expected values come from PyTorch."""
    outputs = run(folder / "model.mlmodel", **np.load(folder / "inputs.npz"))
    for name, expected in np.load(folder / "expected.npz").items():
        np.testing.assert_allclose(outputs[name], expected, 1e-3, 1e-4)
