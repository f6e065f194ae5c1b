"""The targets `web` and `compat`, through the command line and the Python functions."""

import hashlib
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime import InferenceSession

import ir2onnx
from onnxgen.output import publish, writer
from tests.support import classical as c
from tests.support import networks
from tests.support.front import COUNTER, EXAMPLES, bundle, colour_classifier, invoke, saved

CLASSIFIER = """\
program(1.3)
{
    func main<ios18>(tensor<fp16, [1, 3]> x) {
        tensor<fp16, [1, 3]> p = softmax(axis = int32(-1), x = x);
        tensor<string, [1]> label, tensor<fp16, [1, 3]> scores = classify(
            probabilities = p, classes = tensor<string, [3]>(["ant", "bee", "cat"]));
    } -> (label, scores);
}
"""
WIDE = """\
def @main(%ids: Tensor[(3), int64], %bytes: Tensor[(3), uint8]) {
  (minimum(%ids, 9i64), add(%bytes, %bytes))
}
"""
TARGETS = ["web", "compat"]


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("text", [CLASSIFIER, COUNTER, WIDE], ids=["labels", "state", "integers"])
def test_run_verify_and_bench_take_the_files(text, target):
    source = saved("model.txt", text)
    assert invoke("convert", source, "--target", target).status == 0
    for words in ["run"], ["bench", "--runs", "2"], ["verify", source]:
        result = invoke(*words, "model.onnx")
        assert (result.status, result.err) == (0, "")


@pytest.mark.parametrize(("target", "dtype"), [("web", np.int32), ("compat", np.int64)])
def test_a_classifier_gives_the_index_of_its_label(target, dtype):
    source, x = saved("m.mil", CLASSIFIER), np.float16([[0, 1, 5]])
    session = ir2onnx.load(source, target=target)
    np.testing.assert_array_equal(session(x)["label"], dtype([2]), strict=True)
    assert session.labels[2] == "cat"
    for label, is_right in ("cat", True), ("bee", False):
        expected = {"label": [label], "scores": np.exp(x) / np.exp(x).sum()}
        assert (
            ir2onnx.verify(source, target=target, inputs={"x": x}, expected=expected).ok == is_right
        )


@pytest.mark.parametrize("target", TARGETS)
def test_the_index_of_a_second_classifier_has_its_own_labels(target):
    second = """    tensor<string, [1]> size, tensor<fp16, [1, 3]> others = classify(
            probabilities = x, classes = tensor<string, [3]>(["S", "M", "L"]));
    } -> (label, size);"""
    source = saved("m.mil", CLASSIFIER.replace("} -> (label, scores);", second))
    ir2onnx.convert(source, "m.onnx", target=target)
    found = [(each["kind"], each.get("labels")) for each in ir2onnx.inspect("m.onnx")["outputs"]]
    assert found == [("label_index", None), ("label_index", ["S", "M", "L"])]
    expected = {"label": ["cat"], "size": ["L"]}
    assert ir2onnx.verify(source, "m.onnx", inputs={"x": [[0, 1, 5]]}, expected=expected).ok


@pytest.mark.parametrize("target", TARGETS)
def test_an_optional_input_can_be_fed_by_any_runtime(target):
    inputs = {"x": networks.array(2), "h": networks.array(2, optional=True)}
    source = networks.network([networks.layer("add", "x h", "y")], inputs, {"y": networks.array(2)})
    ir2onnx.convert(networks.saved(Path(), source), "m.onnx", target=target)
    assert [value.name for value in InferenceSession("m.onnx").get_inputs()] == ["x", "h"]
    assert ir2onnx.load("m.onnx")(x=[1, 2])["y"].tolist() == [1, 2]


def test_the_web_has_32_bits():
    result = invoke("convert", saved("m.relay", WIDE), "--target", "web", "--json")
    ports = result.document["inputs"] + result.document["outputs"]
    assert ([port["dtype"] for port in ports], result.err) == (["int32"] * 4, "")
    outputs = ir2onnx.load("m.onnx")([-5, 3, 99], [1, 127, 200])
    assert [array.tolist() for array in outputs.values()] == [[-5, 3, 9], [2, 254, 144]]


def test_an_output_that_may_not_fit_is_named():
    source = saved("m.relay", WIDE.replace("minimum", "multiply"))
    warning = "m.relay:2:4: warning: the int64 output `output_0` becomes int32"
    assert warning in invoke("convert", source, "--target", "web").err


def test_the_metadata_lies_beside_a_web_model():
    report = invoke("convert", colour_classifier(), "--target", "web", "--json").document
    assert report["files"] == ["colours.onnx", "colours.onnx.json"]
    document = json.loads(Path("colours.onnx.json").read_text())
    image = {
        "name": "x",
        "dtype": "float32",
        "shape": [1, 3, 2, 2],
        "kind": "image",
        "color": "BGR",
    }
    assert document["inputs"] == [image]
    assert document["labels"] == ["blue", "green", "red"]
    assert document["sha256"] == hashlib.sha256(Path("colours.onnx").read_bytes()).hexdigest()


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b""])
def test_the_metadata_of_a_replaced_model_goes_with_it(newline):
    ir2onnx.convert(bundle(), "m.onnx", target="web")
    saved("m.onnx.json", files()["m.onnx.json"].replace(b"\n", newline))
    ir2onnx.convert(bundle(), "m.onnx")
    assert list(files()) == ["m.onnx"]


def test_the_file_of_another_tool_is_kept():
    saved("m.onnx.json", '{"voice": 1}')
    assert "did not write" in invoke("convert", bundle(), "--target", "web").err
    assert invoke("convert", bundle()).status == 0
    assert files()["m.onnx.json"] == b'{"voice": 1}'


@pytest.mark.parametrize("target", ["web", "portable"])
@pytest.mark.parametrize("has_earlier", [True, False])
def test_a_failure_leaves_the_earlier_pair(monkeypatch, has_earlier, target):
    if has_earlier:
        ir2onnx.convert(colour_classifier(), "m.onnx", target="web")
    before, move = files(), publish._move

    def refuse_the_model(draft, path, sync):
        if path.suffix == ".onnx":
            raise PermissionError(13, "Permission denied")
        move(draft, path, sync)

    monkeypatch.setattr(publish, "_move", refuse_the_model)
    assert invoke("convert", bundle(), "--target", target).status == 2
    assert files() == before


def large_source():
    np.savez("w.npz", w=np.ones(1000, np.float32))
    text = (
        "def @main(%x: Tensor[(1000), float32], %w: Tensor[(1000), float32]) { subtract(%w, %x) }"
    )
    return saved("m.relay", text), "--weights", "w.npz"


@pytest.mark.parametrize("target", TARGETS)
def test_the_weights_stay_in_the_model(monkeypatch, target):
    monkeypatch.setattr(writer, "SINGLE_FILE_BYTES", 0)
    assert invoke("convert", *large_source(), "--target", target).status == 0
    assert "m.onnx.data" not in files()


def test_beyond_the_limit_of_protobuf_the_message_says_how_to_pass_the_data(monkeypatch):
    monkeypatch.setattr(writer, "PROTOBUF_BYTES", 4000)
    result = invoke("convert", *large_source(), "--target", "web")
    assert 'externalData: [{path: "m.onnx.data", data: "m.onnx.data"}]' in result.err
    assert {"m.onnx.data", "m.onnx.json"} < files().keys()
    assert ir2onnx.load("m.onnx")(np.zeros(1000))["output_0"].sum() == 1000


def test_each_function_is_one_file_for_the_web():
    main = COUNTER[COUNTER.index("    func") : COUNTER.rindex("}")]
    source = saved("m.mil", COUNTER.replace(main, main + main.replace("main", "other")))
    ir2onnx.convert(source, "m.onnx", target="web", function="main,other")
    assert sorted(files()) == [
        "m.mil",
        "m.onnx",
        "m.onnx.json",
        "m.other.onnx",
        "m.other.onnx.json",
    ]
    session = ir2onnx.load("m.onnx")
    session([1, 2])
    assert session.function("other")([1, 2])["y"].tolist() == [4, 8]


def test_opset_23_comes_with_the_names_of_the_other_targets():
    source = EXAMPLES / "attention.mil"
    assert "--target web for a browser, and --target compat" in invoke("convert", source).out
    for flags in ["--opset", "21"], ["--opset", "23"], ["--target", "cpu"]:
        assert "--target compat" not in invoke("convert", source, *flags).out


def test_compat_names_the_oldest_runtime():
    result = invoke("convert", EXAMPLES / "attention.mil", "--target", "compat")
    assert "needs   ONNX Runtime 1.15 or later\n" in result.out
    assert onnx.load("attention.onnx").ir_version == 7


def test_doubles_are_not_rounded_for_the_web():
    source = saved("m.relay", "def @main(%x: Tensor[(1), float64]) { greater(%x, 1f64) }")
    assert "to the CPU" in invoke("convert", source, "--target", "web").err
    assert ir2onnx.load("m.onnx")([1 + 1e-12])["output_0"].all()


def test_a_classical_model_keeps_timestamps_and_ids_on_the_web():
    source = c.classifier(400, c.linear([[1]], [-1.7e12]), [7, 5 * 10**9], {"x": c.INT})
    assert invoke("convert", networks.saved(Path(), source), "--target", "web").status == 0
    session = ir2onnx.load("m.onnx")
    assert [session(x)["y"].item() for x in (16 * 10**11, 18 * 10**11)] == [7, 5 * 10**9]


def test_verify_refuses_an_integer_that_the_web_cannot_take():
    flags = ["--target", "web", "--input", "ids=1,2,5000000000", "--input", "bytes=1,2,3"]
    result = invoke("verify", saved("m.relay", WIDE), *flags)
    assert (result.status, "`ids` must be int32" in result.err) == (2, True)
