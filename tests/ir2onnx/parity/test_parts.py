"""An output that mixes scales is judged part by part."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ir2onnx
from ir2onnx.parity.parts import weak_parts
from ir2onnx.parity.tolerances import FP32, agrees
from tests.support.front import saved
from tests.support.graphs import normal
from tests.support.parity import relay

RANDOM = np.random.default_rng(0)
PRECISIONS = [{"precision": "fp16"}, {"quantize": "int8"}]
# Each gives the detections, which are [rows, 4 box coordinates + 124 scores], another layout.
LAYOUTS = {
    "last axis": "copy(%4)",
    "first axis": "transpose(%4)",
    "middle axis": "reshape(%4, newshape=[-1, 128, 1])",
}


def detector(layout, rows):
    """Return the source, its weights and its inputs, as keywords of `verify`."""
    scales = np.float32([640] * 4 + [1] * 124)
    np.savez("w.npz", w=normal(128, 128) / 8, scales=scales)
    parameters = (
        f"%x: Tensor[({rows}, 128), float32], %w: Tensor[(128, 128), float32], "
        "%scales: Tensor[(128), float32]"
    )
    calls = "copy(%x)", "nn.dense(%0, %w)", "sigmoid(%1)", "multiply(%2, %scales)", "copy(%3)"
    source = saved("detector.relay", relay(parameters, *calls, LAYOUTS[layout]))
    return {"source": source, "weights": "w.npz", "inputs": {"x": normal(rows, 128)}}


def recording(rows):
    logits = normal(rows, 128).astype(float) @ normal(128, 128).T / 8
    return np.float32([640] * 4 + [1] * 124) / (1 + np.exp(-logits))


def laid_out(layout, table):
    return {"last axis": table, "first axis": table.T, "middle axis": table[..., None]}[layout]


DAMAGE = {
    "none": lambda scores: scores,
    "zeroed": lambda scores: 0 * scores,
    "swapped": lambda scores: scores[:, ::-1],
    "halved": lambda scores: scores / 2,
}


@pytest.mark.parametrize("flags", PRECISIONS)
@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(("layout", "rows"), [*((name, 50) for name in LAYOUTS), ("last axis", 1)])
def test_damaged_scores_in_a_recording(layout, rows, damage, flags):
    table = recording(rows)
    table[:, 4:] = DAMAGE[damage](table[:, 4:])
    expected = {"output_0": laid_out(layout, table)}
    report = ir2onnx.verify(**detector(layout, rows), expected=expected, **flags)
    assert report.ok == (damage == "none")


@pytest.mark.parametrize(("factor", "passes"), [(0.999, True), (0.99, False)])
def test_scores_in_fp32_are_judged_more_finely_than_their_boxes(factor, passes):
    want = np.float32(recording(50)[:, :5])
    assert agrees("y", want * np.float32([1, 1, 1, 1, factor]), want, FP32) == passes


@pytest.mark.parametrize("flags", PRECISIONS)
def test_one_zeroed_class_in_a_model(flags):
    arguments = detector("last axis", 50)
    model = ir2onnx.convert(arguments["source"], "m.onnx", weights="w.npz", **flags)
    assert ir2onnx.verify(model="m.onnx", **arguments)
    next(node for node in model.graph.node if node.output == ["output_0"]).output[0] = "whole"
    kept = numpy_helper.from_array(np.float32(np.arange(128) != 7))
    model.graph.node.append(helper.make_node("Constant", [], ["kept"], value=kept))
    model.graph.node.append(helper.make_node("Mul", ["whole", "kept"], ["output_0"]))
    onnx.save(model, "m.onnx")
    report = ir2onnx.verify(model="m.onnx", **arguments)
    assert "FAILED: the SNR is 0.0 dB at index 7 of axis 1" in str(report)
    assert report.to_dict()["divergence"]["blame"] == "model"
    assert ir2onnx.verify(model="m.onnx", min_snr=20, **arguments).to_dict()["runs"][0]["ok"]


@pytest.mark.parametrize("flags", PRECISIONS)
@pytest.mark.parametrize("last", ["nn.softmax(%1)", "nn.relu(%1)", "sigmoid(%1)"])
def test_parts_that_are_weak_by_nature_pass(last, flags):
    """A bias makes some channels tiny, and leaves others nearly dead."""
    np.savez("w.npz", w=normal(128, 128) / 11, bias=np.linspace(-12, 1, 128, dtype=np.float32))
    parameters = (
        "%x: Tensor[(64, 128), float32], %w: Tensor[(128, 128), float32], "
        "%bias: Tensor[(128), float32]"
    )
    source = saved("weak.relay", relay(parameters, "nn.dense(%x, %w)", "add(%0, %bias)", last))
    x = normal(64, 128).astype(np.float16)
    assert ir2onnx.verify(source, weights="w.npz", inputs={"x": x}, **flags)


@pytest.mark.parametrize(
    ("want", "is_score"),
    [
        ([310, 20, 95, 400, 0.9], [4]),
        ([[310, 20, 95, 400, 0.9], [0, 0, 0, 0, 0]], (0, [4])),
        ([310, 20, 95, 400, 0.9] * 30, slice(4, None, 5)),
        (RANDOM.uniform(0, [640, 640, 640, 640, 1], (999, 5)).ravel(), slice(4, None, 5)),
        (RANDOM.uniform(0, [640, 640, 1] * 17, (99, 51)).ravel(), slice(2, None, 51)),
        (RANDOM.uniform(0, 1, (50, 1000)), (..., 7)),
        ([*RANDOM.uniform(0, 640, 400), *RANDOM.uniform(0, 1, 100)], slice(400, None)),
    ],
)
def test_scores_are_found_in_small_flat_and_wide_outputs(want, is_score):
    want = np.float32(want)
    got = want * 1.001
    assert not weak_parts(got, want, 25)
    got[is_score] = 0
    assert weak_parts(got, want, 25)[0].worst_snr == pytest.approx(0, abs=0.1)


def test_logits_that_are_near_zero_by_chance_are_no_part():
    for seed in range(50):
        want = normal(1, 1000, seed=seed)
        assert not weak_parts(want + 0.05 * normal(1, 1000, seed=seed + 50), want, 10)
