"""--rename, and the names of weights and inner values."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import ir2onnx
from tests.support.front import COUNTER, FLEXIBLE, X, Y, bundle, colour_classifier, invoke, saved

RENAME = {"x": "features", "y": "scores"}
FOLDED = """\
def @main(%x: Tensor[(2, 20), float32], %fc.weight: Tensor[(20, 20), float32],
          %gain: Tensor[(20), float32]) {
  %0 = nn.dense(%x, %fc.weight, units=None);
  %1 = multiply(%0, %gain);
  %2 = reshape(%1, newshape=[4, 10]);
  nn.softmax(%2)
}
"""


@pytest.mark.parametrize("provider", ["cpu", "reference"])
@pytest.mark.parametrize("names", [RENAME, {"x": "y", "y": "x"}, {"x": "a", "y": "w"}], ids=str)
def test_a_session_has_the_new_names(provider, names):
    session = ir2onnx.load(bundle(), provider, rename=names)
    np.testing.assert_array_equal(session({names["x"]: X})[names["y"]], Y)
    assert ir2onnx.verify(bundle(), rename=names).ok


@pytest.mark.parametrize("flags", [[], ["--split-states"]])
def test_a_state_takes_its_output_along(flags):
    source = saved("m.mil", COUNTER)
    report = invoke("convert", source, "--rename", "total=sum", *flags, "--json").document
    assert [port["name"] for port in report["outputs"]] == ["y", "sum_out"]
    session = ir2onnx.load("m.onnx")
    assert [session([1, 2])["y"].tolist() for _ in range(2)] == [[2, 4], [4, 8]]
    assert session.state["sum"].tolist() == [2, 4]
    assert ir2onnx.verify(source, "m.onnx").ok


def test_the_metadata_follows():
    ir2onnx.convert(colour_classifier(), "m.onnx", target="web", rename=RENAME)
    document = json.loads(Path("m.onnx.json").read_text())
    assert (document["inputs"][0]["name"], document["inputs"][0]["color"]) == ("features", "BGR")
    assert (document["outputs"][0]["name"], document["renamed"]) == ("scores", RENAME)


def test_an_optional_input_keeps_its_default():
    session = ir2onnx.load(saved("m.mil", FLEXIBLE), rename={"gain": "volume", "x": "sound"})
    assert session(sound=[2, 4])["y"].tolist() == [3, 6]


@pytest.mark.parametrize("name", ["x", "features"])
def test_a_dynamic_dimension_is_asked_for_by_either_name(name):
    flags = ["--rename", "x=features", "--input-shape", f"{name}=batch,3", "--json"]
    (size,) = invoke("convert", bundle(), *flags).document["sizes"]
    assert size["axes"] == [{"input": "features", "axis": 0}]
    assert ir2onnx.verify(bundle(), "m.onnx").ok


@pytest.mark.parametrize(("x", "y"), [RENAME.keys(), RENAME.values()])
def test_verify_takes_recordings_under_either_name(x, y):
    ir2onnx.convert(bundle(), "m.onnx", rename=RENAME)
    np.savez("in.npz", **{x: X})
    for factor, status in (1, 0), (2, 1):
        np.savez("out.npz", **{y: factor * Y})
        result = invoke("verify", bundle(), "m.onnx", "--inputs", "in.npz", "--expected", "out.npz")
        assert result.status == status
    assert ir2onnx.verify(bundle(), "m.onnx", inputs={x: X}).ok


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("totl=sum", "no input or output `totl` to rename"),
        ("x=y", "`x` and `y` would both be named `y`"),
        ("y=total_out", "would both be named `total_out`"),
        ("total_out=last", "--rename total=NEW"),
        ("x=", "cannot be the name"),
        ("x=a\nb", "cannot be the name"),
        ("x", "write OLD=NEW"),
    ],
)
def test_bad_names_are_refused(word, message):
    result = invoke("convert", saved("m.mil", COUNTER), "--rename", word)
    assert result.status == 2
    assert message in result.err


def folded_source():
    random = np.random.default_rng(0)
    weights = {"fc.weight": random.normal(size=(20, 20)), "gain": random.normal(size=20)}
    np.savez("w.npz", **{name: array.astype(np.float32) for name, array in weights.items()})
    return saved("m.relay", FOLDED), "--weights", "w.npz"


def test_a_relay_input_may_keep_its_percent_sign():
    report = invoke("convert", *folded_source(), "--rename", "%x=rows", "--json").document
    assert report["inputs"][0]["name"] == "rows"


def test_a_derived_weight_has_the_name_of_its_source():
    invoke("convert", *folded_source())
    names = [tensor.name for tensor in onnx.load("m.onnx").graph.initializer]
    assert names == ["fc.weight~stored", "%2~shape"]


def test_verify_matches_weights_whatever_names_a_release_made_up():
    source, *flags = folded_source()
    invoke("convert", source, *flags)
    model = onnx.load("m.onnx")
    for index, tensor in enumerate(model.graph.initializer):
        for node in model.graph.node:
            node.input[:] = [f"~~{index}" if name == tensor.name else name for name in node.input]
        tensor.name = f"~~{index}"
    onnx.save(model, "m.onnx")
    assert invoke("verify", source, "m.onnx", *flags).status == 0
    weight = model.graph.initializer[0]
    weight.raw_data = np.float32(50).tobytes() + weight.raw_data[4:]
    onnx.save(model, "m.onnx")
    result = invoke("verify", source, "m.onnx", *flags)
    assert result.status == 1
    assert "in 1 of 400 values" in result.out + result.err


@pytest.mark.parametrize("names", [{"x": "y", "y": "x"}, {"x": "y", "y": "z"}], ids=str)
def test_a_recording_of_the_source_may_have_names_that_are_given_to_others(names):
    for factor in 1, 2:
        report = ir2onnx.verify(bundle(), rename=names, inputs={"x": X}, expected={"y": factor * Y})
        assert report.ok == (factor == 1)
