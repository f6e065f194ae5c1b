"""A model may break near ties in its own way, and nothing more."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ir2onnx
from tests.support.front import saved
from tests.support.graphs import normal
from tests.support.parity import relay

HEADS = {
    "argmax": ["reshape(%2, newshape=[-1, 17, 144])", "argmax(%3, axis=[2])"],
    "peaks": [
        "nn.max_pool2d(%2, pool_size=[3, 3], padding=[1, 1, 1, 1])",
        "equal(%2, %3)",
        'cast(%4, dtype="float32")',
        "multiply(%5, %2)",
    ],
    "top-k": ["reshape(%2, newshape=[-1, 17, 144])", 'topk(%3, k=5, ret_type="indices")'],
}


def pose_model(head):
    """Return a network whose heatmaps are flat but for a few rounding errors."""
    np.savez("w.npz", w=normal(17, 32, 3, 3) / 17, level=np.float32(3))
    parameters = (
        "%x: Tensor[(1, 32, 14, 14), float32], %w: Tensor[(17, 32, 3, 3), float32], "
        "%level: Tensor[(), float32]"
    )
    calls = "add(%x, %level)", "nn.conv2d(%0, %w, kernel_size=[3, 3])", "abs(%1)"
    return saved("pose.relay", relay(parameters, *calls, *HEADS[head]))


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize(
    ("batch", "flags"),
    [(1, {}), (1, {"target": "cpu"}), (3, {"input_shape": {"x": ["batch", 32, 14, 14]}})],
)
def test_flat_heatmaps_pass(head, batch, flags):
    x = 1e-6 * normal(batch, 32, 14, 14)
    report = ir2onnx.verify(pose_model(head), weights="w.npz", inputs={"x": x}, **flags)
    assert report.ok
    assert "within rounding" in str(report)


@pytest.mark.parametrize("head", HEADS)
def test_wrong_heatmaps_fail(head):
    model = ir2onnx.convert(pose_model(head), weights="w.npz")
    kernel = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    kernel.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(kernel)[::-1], kernel.name))
    onnx.save(model, "m.onnx")
    report = ir2onnx.verify("pose.relay", "m.onnx", weights="w.npz")
    assert not report.to_dict()["runs"][0]["ok"]


def test_a_wrong_choice_from_right_heatmaps_fails():
    model = ir2onnx.convert(pose_model("argmax"), weights="w.npz")
    next(node for node in model.graph.node if node.op_type == "ArgMax").op_type = "ArgMin"
    onnx.save(model, "m.onnx")
    x = 1e-6 * normal(1, 32, 14, 14)
    report = ir2onnx.verify("pose.relay", "m.onnx", weights="w.npz", inputs={"x": x})
    assert not report.to_dict()["runs"][0]["ok"]


def classifier(level, *head):
    """Return a source with 4,096 logits around `level`, as keywords of `verify`."""
    np.savez("w.npz", w=normal(4096, 128, seed=1) / 11, bias=np.full(4096, level, np.float32))
    parameters = (
        "%x: Tensor[(32, 128), float32], %w: Tensor[(4096, 128), float32], "
        "%bias: Tensor[(4096), float32]"
    )
    text = relay(parameters, "nn.dense(%x, %w)", "add(%0, %bias)", *head)
    return {"source": saved("m.relay", text), "weights": "w.npz", "inputs": {"x": normal(32, 128)}}


def passes_with_shifted_logits(arguments, shift, flags):
    """Verify a conversion in which `shift` is added to what the argmax or the top-k reads."""
    model = ir2onnx.convert(arguments["source"], weights="w.npz", **flags)
    nodes = model.graph.node
    logits = next(node for node in nodes if node.op_type in ("ArgMax", "TopK")).input[0]
    index = next(index for index, node in enumerate(nodes) if logits in node.output)
    nodes[index].output[0] = "right"
    value = numpy_helper.from_array(np.float32(shift))
    nodes.insert(index + 1, helper.make_node("Constant", [], ["wide"], value=value))
    nodes.insert(index + 2, helper.make_node("CastLike", ["wide", "right"], ["shift"]))
    nodes.insert(index + 3, helper.make_node("Add", ["right", "shift"], [logits]))
    onnx.save(model, "m.onnx")
    return ir2onnx.verify(model="m.onnx", **arguments).to_dict()["runs"][0]["ok"]


@pytest.mark.parametrize("head", ["argmax(%1, axis=[1])", 'topk(%1, k=5, ret_type="indices")'])
@pytest.mark.parametrize(
    ("level", "shift", "flags"),
    [
        (0, 5 * (np.arange(4096) == 7), {"quantize": "int8"}),
        (-100, 5 * normal(4096), {"quantize": "int8"}),
        (-100, 0.8 * normal(4096), {"precision": "fp16"}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*to fp16 may spoil")
def test_errors_that_hide_in_the_snr_of_the_logits_are_no_ties(head, level, shift, flags):
    arguments = classifier(level, head)
    assert passes_with_shifted_logits(arguments, 0 * shift, flags)
    assert not passes_with_shifted_logits(arguments, shift, flags)


def test_a_choice_does_not_excuse_another_output_of_its_operand():
    arguments = classifier(0, "argmax(%1, axis=[1])", "add(%1, %1)", "exp(%3)", "(%2, %4)")
    assert not passes_with_shifted_logits(arguments, np.full(4096, 0.08), {"quantize": "int8"})
