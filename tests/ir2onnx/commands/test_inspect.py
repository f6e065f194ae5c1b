"""What `inspect` says of values, of output shapes and of converted models."""

import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

import ir2onnx
from onnxgen.output import writer
from tests.support import networks, relay_json
from tests.support.front import (
    EXAMPLES,
    FLEXIBLE,
    MIL,
    RELAY,
    ROOT,
    bundle,
    colour_classifier,
    invoke,
    onnx_file,
    saved,
)
from tests.support.parity import relay


def listed(source):
    values = ir2onnx.inspect(source, values=True)["values"]
    return [(value["name"], value["op"], value["shape"], value["line"]) for value in values]


def output_shapes(source, **options):
    return [output["shape"] for output in ir2onnx.inspect(source, **options)["outputs"]]


def two_layers(folder):
    layers = [networks.layer("sin", "x", "a"), networks.layer("cos", "a", "y")]
    return networks.saved(folder, networks.network(layers, {"x": networks.array(2, 3)}))


def test_values_have_their_operator_shape_and_line_even_without_weights():
    source = bundle(blob=None)
    assert listed(source) == [
        ("w", "const", [2, 3], 4),
        ("a", "linear", [2, 2], 5),
        ("y", "relu", [2, 2], 6),
    ]
    last = invoke("inspect", source, "--values").out.splitlines()[-1]
    assert last.split() == ["6:34", "y", "relu", "float32", "[2,", "2]"]
    assert "values" not in ir2onnx.inspect(source)


@pytest.mark.parametrize("example", ["attention.mil", "attention.relay"])
def test_each_listed_value_can_be_an_output_of_that_type(example):
    source = EXAMPLES / example
    *values, _ = (v for v in ir2onnx.inspect(source, values=True)["values"] if v["op"] != "const")
    flags = ["--outputs", ",".join(value["name"] for value in values), "--provider", "reference"]
    outputs = invoke("run", source, *flags, "--json").document["outputs"]
    assert len(outputs) == len(values) > 10
    for value, output in zip(values, outputs, strict=True):
        sizes = zip(value["shape"], output["shape"], strict=True)
        assert value["dtype"] == output["dtype"]
        assert all(size in (None, found) for size, found in sizes)


def test_after_an_unsupported_operator_only_declared_shapes_are_known():
    text = relay("%x: Tensor[(2, 3), float32]", "transpose(%x)", "odd(%0)", "nn.relu(%1)")
    assert [row[1:3] for row in listed(saved("m.relay", text))] == [
        ("transpose", [3, 2]),
        ("odd", None),
        ("nn.relu", None),
    ]
    assert output_shapes("m.relay") == [None]
    source = bundle(text=MIL.replace("linear", "odd"))
    assert listed(source)[1:] == [("a", "odd", [2, 2], 5), ("y", "relu", [2, 2], 6)]
    assert output_shapes(source) == [[2, 2]]


def test_a_binary_file_shows_its_lines_and_a_network_its_kind(tmp_path):
    report = ir2onnx.inspect(two_layers(tmp_path), values=True)
    second = next(value for value in report["values"] if value["op"] == "cos")
    assert (second["line"], second["text"]) == (2, "layer 1 `y`: y = cos(a)")
    printed = invoke("inspect", two_layers(tmp_path), "--values").out
    assert printed.startswith("Core ML NeuralNetwork, function main\n")
    assert "layer 1 `y`: y = cos(a)" in printed
    assert ir2onnx.inspect(bundle(), values=True)["values"][0]["text"] is None


def test_saved_json_shows_its_nodes():
    x = relay_json.var("x", (3,))
    module = relay_json.module(main=relay_json.function([x], relay_json.call("cos", x)))
    (value,) = ir2onnx.inspect(saved("m.json", relay_json.saved(module)), values=True)["values"]
    assert (value["shape"], value["text"]) == ([3], f"%{value['line']} = cos(%x)")


def test_output_shapes_are_inferred_and_follow_the_flags():
    assert "  output_0  float32 [2, 2]\n" in invoke("inspect", saved("m.relay", RELAY)).out
    assert output_shapes(saved("m.mil", FLEXIBLE)) == [[None]]
    assert output_shapes("m.mil", input_shape={"x": [5]}) == [[5]]
    assert output_shapes(bundle(), free="batch") == [[None, 2]]


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--target cpu --opset 18 --free batch --quantize int8",
        "--precision fp16 --io-precision fp32 --no-optimize --expand-weights",
    ],
)
def test_the_flags_shown_for_a_model_make_it_again(flags):
    assert invoke("convert", colour_classifier(), "-o", "a.onnx", *flags.split()).status == 0
    lines = invoke("inspect", "a.onnx").out.splitlines()
    (shown,) = (shlex.split(line)[1:] for line in lines if line.startswith("  with "))
    assert invoke("convert", "colours.mlmodelc", "-o", "b.onnx", *shown).status == 0
    first, second = (onnx.load(name) for name in ("a.onnx", "b.onnx"))
    assert (first.graph, first.opset_import) == (second.graph, second.opset_import)
    assert set(flags.replace("--free batch", "").split()) <= set(shown)


def test_a_model_shows_its_inputs_outputs_and_labels():
    ir2onnx.convert(colour_classifier(), "m.onnx", free="batch")
    report = ir2onnx.inspect("m.onnx")
    (image,) = report["inputs"]
    assert (image["kind"], image["color"], image["shape"]) == ("image", "BGR", ["batch", 3, 2, 2])
    assert report["outputs"] == [{"name": "y", "dtype": "float32", "shape": ["batch", 3]}]
    assert (report["format"], report["labels"]) == ("onnx", ["blue", "green", "red"])


def test_a_model_of_an_earlier_release_says_that_it_may_lack_options():
    result = invoke("inspect", ROOT / "tests/ir2onnx/release_0_2_0/chat.onnx")
    assert "with --split-states --function prefill --target cpu --precision fp32\n" in result.out
    assert "did not record" in result.out
    assert "  keys_0    float32 [1, 1, 12, 16]  state\n" in result.out


def test_a_model_of_another_tool_has_no_options():
    graph = """g (float[N] x, float[1] w) => (seq(float[N]) y) <float[1] w = {2}>
        {z = Mul(x, w) y = SequenceConstruct(z)}"""
    report = ir2onnx.inspect(onnx_file(graph))
    assert [(port["name"], port["shape"]) for port in report["inputs"]] == [("x", ["N"])]
    assert (report["outputs"][0]["dtype"], report["made"]["options"]) == ("sequence", None)
    assert invoke("inspect", "plain.onnx").status == 0


def test_a_missing_data_file_is_a_warning(monkeypatch):
    monkeypatch.setattr(writer, "SINGLE_FILE_BYTES", 0)
    np.savez("w.npz", w=np.arange(3000, dtype=np.float32).reshape(1000, 3))
    source = saved("m.relay", RELAY.replace("%w: Tensor[(2,", "%w: Tensor[(1000,"))
    ir2onnx.convert(source, "m.onnx", weights="w.npz")
    Path("m.onnx.data").unlink()
    with pytest.warns(ir2onnx.ModelWarning, match="which is missing"):
        assert ir2onnx.inspect("m.onnx")["weights"]["bytes"] == 12000


@pytest.mark.parametrize(
    "flags",
    ["--values", "--explain", "--save-weights w.npz", "--input-shape x=2,3", "--target cpu"],
)
def test_flags_for_sources_are_refused_for_a_model(flags):
    ir2onnx.convert(bundle(), "m.onnx")
    result = invoke("inspect", "m.onnx", *flags.split())
    assert (result.status, f"{flags.split()[0]} cannot apply" in result.err) == (2, True)
