import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import ir2onnx
from ir2onnx import conversion
from ir2onnx.commands import mil_main, relay_main
from ir2onnx.commands.output_names import stem_of
from onnxgen.output import writer
from tests.support.front import COUNTER, MIL, RELAY, ROOT, W, X, Y, bundle, invoke, saved


def result_of(model, x=X):
    return onnxruntime.InferenceSession(model).run(None, {"x": x})[0]


def test_a_conversion_ends_with_a_summary():
    result = invoke("convert", bundle())
    first, *rest = result.out.splitlines()
    assert (result.status, result.err) == (0, "")
    assert first.startswith("wrote m.onnx: ")
    assert rest[:3] == [
        "  input   x  float32 [2, 3]",
        "  output  y  float32 [2, 2]",
        "  fused   nothing",
    ]
    np.testing.assert_array_equal(result_of("m.onnx"), Y)


def test_the_commands_named_after_the_formats():
    np.savez("w.npz", w=W)
    assert invoke(bundle(), "-o", "a.onnx", entry=mil_main).status == 0
    assert invoke(saved("b.txt", RELAY), "--weights", "w.npz", entry=relay_main).status == 0
    np.testing.assert_array_equal([result_of("a.onnx"), result_of("b.onnx")], [Y, Y])


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("a/net.v2.mlmodelc/", "net.v2.onnx"),
        ("net.mlmodelc/model.mil", "net.onnx"),
        ("net.mlpackage.zip", "net.onnx"),
        ("net.relay.TXT", "net.onnx"),
        ("net.tar.gz", "net.onnx"),
        (".mil", "model.onnx"),
    ],
)
def test_default_output(source, name):
    assert f"{stem_of(Path(source))}.onnx" == name


def test_flags_reach_the_reader_and_the_compiler():
    flags = ["--outputs", "new", "--io-precision", "fp32", "--target", "cpu", "--opset", "18"]
    report = invoke("convert", saved("c.mil", COUNTER), *flags, "--json").document
    assert report["outputs"][0] == {"name": "new", "dtype": "float32", "shape": [2]}
    assert (report["target"], report["opset"]) == ("cpu", 18)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-o", "m.mlmodelc/model.mil"], "would overwrite"),
        (["-o", "m.mlmodelc/weights/weight.bin"], "would overwrite"),
        (["-o", "w", "--weights", "w.data"], "would overwrite"),
        (["-o", "m.mlmodelc"], "is a folder"),
        (["-o", "absent/m.onnx"], "no folder absent"),
        (["-o", ""], "must be a path"),
        (["--weights", "absent.bin"], "absent.bin do not exist"),
        (["--input-shape", "x"], "NAME=1x80x3000"),
        (["--input-shape", "x=2x-3"], "is not a shape"),
        (["--input-shape", "x=1", "--input-shape", "x=2"], "given twice"),
        (["--opset", "9"], "11<=x<=24"),
        (["--target", "tpu"], "portable"),
        (["--targte", "cpu"], "--target"),
    ],
)
def test_bad_usage_changes_nothing(words, cause):
    saved("w.data", (bundle() / "weights/weight.bin").read_bytes())
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    result = invoke("convert", "m.mlmodelc", *words, "--json")
    assert (result.status, result.document["ok"]) == (2, False)
    assert cause in result.document["errors"][0]["message"]
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_errors_and_warnings_are_in_the_json_document():
    source = bundle(text=MIL.replace("relu", "frob"), blob=None)
    result = invoke("convert", source, "--missing-weights", "random", "--json")
    (error,), (warning,) = result.document["errors"], result.document["warnings"]
    assert (error["line"], "frob" in error["message"]) == (6, True)
    assert warning["message"] in result.err


def raising(error):
    def fail(*arguments):
        raise error

    return fail


@pytest.mark.parametrize(
    ("failure", "status", "said"),
    [
        (raising(OSError(errno.ENOSPC, "No space left")), 2, "m.onnx: No space left\nhint: free"),
        (raising(MemoryError()), 2, "out of memory"),
        (raising(KeyboardInterrupt()), 130, "stopped"),
        (lambda path: signal.raise_signal(signal.SIGTERM), 143, "stopped"),
        (raising(KeyError("k")), 3, "a bug in ir2onnx: KeyError"),
    ],
)
def test_a_failure_leaves_the_earlier_output_and_nothing_else(monkeypatch, failure, status, said):
    monkeypatch.setattr(writer.onnx.checker, "check_model", lambda path, **_: failure(path))
    earlier = saved("m.onnx", b"earlier")
    result = invoke("convert", bundle())
    assert (result.status, said in result.err, "Traceback" in result.err) == (status, True, False)
    assert earlier.read_bytes() == b"earlier"
    assert sorted(path.name for path in Path().iterdir()) == ["m.mlmodelc", "m.onnx"]


def test_a_traceback_on_request(monkeypatch):
    monkeypatch.setattr(conversion, "compile_graph", raising(KeyError("k")))
    monkeypatch.setenv("IR2ONNX_DEBUG", "1")
    assert "Traceback" in invoke("convert", bundle()).err


def test_names_are_never_markup_or_escapes():
    about = '[{"author": "[bold]\\u001b[2J", "inputSchema": []}]'
    saved(bundle() / "metadata.json", about)
    assert "author  [bold]?[2J" in invoke("inspect", "m.mlmodelc").out


def test_output_survives_an_ascii_console():
    command = [
        sys.executable,
        ROOT / "cli.py",
        "inspect",
        bundle("\u6a21", MIL.replace("relu", "f")),
    ]
    done = subprocess.run(
        command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp437"}
    )
    assert (done.returncode, b"\\u6a21" in done.stdout) == (0, True)


def test_the_same_input_gives_the_same_bytes_anywhere():
    ir2onnx.convert(bundle("here"), "a.onnx")
    ir2onnx.convert(bundle("far/away").resolve(), "b.onnx")
    assert Path("a.onnx").read_bytes() == Path("b.onnx").read_bytes()


def test_without_an_output_the_model_is_returned_whole(monkeypatch, scratch):
    monkeypatch.setattr(writer, "SINGLE_FILE_BYTES", 0)
    w = np.arange(3000, dtype=np.float32).reshape(1000, 3)
    np.savez("w.npz", w=w)
    source = saved("m.relay", RELAY.replace("%w: Tensor[(2,", "%w: Tensor[(1000,"))
    model = ir2onnx.convert(source, weights="w.npz")
    assert isinstance(model, onnx.ModelProto)
    np.testing.assert_allclose(result_of(model.SerializeToString()), np.maximum(X @ w.T, 0))
    assert not [*scratch.iterdir(), *Path().glob("*.onnx*")]


def test_python_warnings_point_at_the_caller():
    with pytest.warns(UserWarning, match="random") as caught:
        ir2onnx.convert(bundle(blob=None), missing_weights="random")
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "keywords",
    [
        {"output": 3},
        {"target": "tpu"},
        {"target": ""},
        {"missing_weights": "keep"},
        {"opset": "21"},
        {"partial": "no"},
        {"function": 1},
        {"outputs": 1},
        {"input_shape": "x=2x3"},
        {"input_shape": {"x": (2.5, 3)}},
        {"input_shape": {"x": 6}},
    ],
    ids=str,
)
def test_python_keywords_are_checked(keywords):
    with pytest.raises(ir2onnx.Error, match=f"{next(iter(keywords))}|shape"):
        ir2onnx.convert(bundle(), **keywords)
