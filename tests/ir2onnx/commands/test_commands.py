import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy

import ir2onnx
from ir2onnx.benchmark.profile import costliest_lines
from ir2onnx.benchmark.timing import time_in_turns
from ir2onnx.commands import progress_bar
from ir2onnx.progress import silent
from tests.support.front import COUNTER, FLEXIBLE, MIL, ROOT, W, X, Y, bundle, invoke, saved


@pytest.mark.parametrize("provider", ["cpu", "reference"])
def test_run_saves_outputs_and_states(provider):
    np.savez("in.npz", total=[1, 1], x=[0, 0], extra=0)
    np.save("x.npy", [2, 3])
    words = ["--inputs", "in.npz", "--input", "x=x.npy", "-o", "out", "--provider", provider]
    result = invoke("run", saved("c.mil", COUNTER), *words)
    outputs = {name: array.tolist() for name, array in np.load("out").items()}
    assert outputs == {"y": [6, 8], "total_out": [3, 4]}
    assert "  output  y          float16 [2]  6 8\n" in result.out
    assert "`extra`, which the model does not take" in result.err


def test_run_without_inputs_samples_them():
    ir2onnx.convert(saved("f.mil", FLEXIBLE), "f.onnx")
    report = invoke("run", "f.onnx", "--input-shape", "x=5", "--json").document
    (gain, x), (y,) = report["inputs"], report["outputs"]
    assert (report["sampled"], y["shape"]) == (True, [5])
    np.testing.assert_allclose(y["values"], np.multiply(x["values"], gain["values"]), rtol=1e-6)


@pytest.mark.parametrize("kept", ["in.npz", "m.mlmodelc/weights/weight.bin"])
def test_run_overwrites_no_input(kept):
    np.savez("in.npz", x=X)
    assert "would overwrite" in invoke("run", bundle(), "--inputs", "in.npz", "-o", kept).err


def test_run_ranks_labels_and_keeps_json_valid():
    saved(bundle(text=FLEXIBLE) / "metadata.json", '[{"classLabels": ["ant", "bee", "cat"]}]')
    result = invoke("run", "m.mlmodelc", "--input", "x=2,3e38,4", "--json")
    assert [top["label"] for top in result.document["top"]] == ["bee", "cat", "ant"]
    (y,) = json.loads(result.out, parse_constant=pytest.fail)["outputs"]
    assert (y["values"], y["inf"], y["max"]) == ([3, "inf", 6], 1, 6)


def test_the_interpreter_rounds_to_half_on_request():
    text = COUNTER.replace("add(x = new, y = new)", "sub(x = new, y = old)")
    words = ["run", saved("c.mil", text), "--provider", "reference", "--json"]
    words += ["--input", "total=2048,0", "--input", "x=1,1"]
    assert invoke(*words).document["outputs"][0]["values"] == [1, 1]
    assert invoke(*words, "--precision", "source").document["outputs"][0]["values"] == [0, 1]
    assert "ignores --quantize" in invoke(*words, "--quantize", "int8").err


def test_inspect_needs_no_weights_and_writes_nothing():
    source = bundle(text=MIL.replace("relu", "frob"), blob=None)
    report = ir2onnx.inspect(source)
    assert report["inputs"] == [
        {"name": "x", "kind": "tensor", "dtype": "float32", "shape": [2, 3]}
    ]
    assert report["operators"] == {"frob": 1, "linear": 1}
    assert (report["weights"]["bytes"], report["weights"]["missing"]) == (24, ["w"])
    assert [(site["op"], site["line"]) for site in report["unsupported"]] == [("frob", 6)]
    assert "unsupported operators\n  frob  m.mlmodelc" in invoke("inspect", source).out
    assert [path.name for path in Path().rglob("*")] == ["m.mlmodelc", "model.mil"]


def test_inspect_shows_ranges_and_defaults():
    shown = invoke("inspect", saved("f.mil", FLEXIBLE)).out
    assert "gain  float32 [1]     optional (1.5)\n  x     float32 [2..8]  default [3]" in shown


@pytest.mark.parametrize(
    ("file", "load"), [("w.npz", np.load), ("w.safetensors", safetensors.numpy.load_file)]
)
def test_weights_are_exported_by_name(file, load):
    assert invoke("inspect", bundle(), "--save-weights", file).status == 0
    assert {name: array.tolist() for name, array in load(file).items()} == {"w": W.tolist()}


def test_exports_that_cannot_be_made():
    assert ".npz or .safetensors" in invoke("inspect", bundle(), "--save-weights", "w.pt").err
    assert "no weights" in invoke("inspect", bundle("n", blob=None), "--save-weights", "w.npz").err


def test_bench_reports_time_memory_and_lines():
    report = invoke("bench", bundle(), "--runs", 3, "--threads", 1, "--json").document
    ours, literal = report["milliseconds"], report["literal_milliseconds"]
    assert (report["runs"], report["speedup"]) == (3, literal["median"] / ours["median"])
    assert list(ours.values()) == sorted(ours.values())
    assert report["peak_memory_bytes"] > Y.nbytes
    assert {cost["line"] for cost in report["costliest"]} in ({5}, {6}, {5, 6})


def test_models_are_timed_in_turns():
    order = []
    times = time_in_turns([lambda: order.append("a"), lambda: order.append("b")], 3, silent)
    assert ("".join(order[4:]), [len(found) for found in times]) == ("abbaab", [3, 3])


def test_time_is_charged_to_lines_through_the_runtimes_renaming():
    def event(name, duration, op="Conv", at=20):
        return {"name": f"{name}_kernel_time", "dur": duration, "ts": at, "args": {"op_name": op}}

    named = {"a_b:4": "t1", "a_b:4#2": "a_b", "b:9": "b"}
    nodes = [onnx.helper.make_node("Conv", [], [out], name) for name, out in named.items()]
    events = [
        *({"name": "model_run", "ts": at, "args": {}} for at in (0, 10)),
        event("b:9", 9000, at=5),
        event("a_b:4/MatMulAddFusion", 3000, "Gemm"),
        event("a_b_nchwc", 2000),
        event("fused b:9", 4000),
        event("ReorderInput_token_3", 1000, "ReorderInput"),
        event("loop:7", 9000, "Loop"),
    ]
    found = [(c["value"], c["line"], c["share"]) for c in costliest_lines(events, nodes)]
    assert found == [("a_b", 4, 0.5), ("b", 9, 0.4), ("ReorderInput", None, 0.1)]


@pytest.mark.parametrize("terminal", [True, False])
def test_bars_are_drawn_on_a_terminal_only(monkeypatch, capsys, terminal):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    patience = iter([False, True])
    progress = progress_bar.ProgressBars()
    monkeypatch.setattr(progress._finished, "wait", lambda seconds: next(patience))
    progress("writing [bold]", 1, 4)
    with progress:
        pass
    shown = capsys.readouterr().err
    assert ("writing [bold]" in shown and "25%" in shown) if terminal else not shown


@pytest.mark.parametrize(
    ("words", "unwanted"),
    [
        (["--help"], {"numpy", "onnx", "onnxruntime", "rich"}),
        (["convert", "m.mlmodelc"], {"onnxruntime", "rich", "relay2onnx"}),
        (["inspect", "m.mlmodelc"], {"onnxruntime", "onnxgen.pipeline"}),
        (["run", "m.mlmodelc", "--provider", "reference"], {"onnx", "onnxruntime"}),
    ],
)
def test_only_what_is_needed_is_imported(words, unwanted):
    bundle()
    script = f"""import sys; sys.path.insert(0, {str(ROOT)!r})
from ir2onnx.commands import main
assert main({words}) == 0
print(*sys.modules)"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert not unwanted & set(done.stdout.splitlines()[-1].split())
