"""What is public is kept for good. These tables may grow; nothing in them may change."""

import inspect
import os
import re
import sys
import tomllib

import pytest

import ir2onnx
from ir2onnx import testing
from ir2onnx.commands import group
from ir2onnx.options import ConvertKeywords, Keywords, flag_of
from ir2onnx.parity.report import Report
from ir2onnx.sessions.session import Session
from irsource.frontend import ReadOptions
from onnxgen.options import CompileOptions
from tests.support.front import EXAMPLES, ROOT, invoke

SOURCE_FLAGS = """--weights --missing-weights --input-shape --function --outputs --partial --target
    --precision --io-precision --opset --quantize --no-optimize --explain --json
    --split-states --expand-weights --cut-inputs --free --calibrate --rename --last-logits"""
FLAGS = {
    "convert": "-o --output --min-snr",
    "run": "--inputs --input -o --output --provider --threads --min-snr",
    "verify": "--inputs --input --expected --provider --rtol --atol --min-snr --junit --html",
    "inspect": "--save-weights --values",
    "bench": "--inputs --input --provider --threads --runs --min-snr",
}
POSITIONAL = {
    "convert": ["source", "output"],
    "load": ["source_or_onnx", "provider"],
    "verify": ["source", "model"],
    "inspect": ["source"],
}
JSON_KEYS = {
    "convert": """format function files bytes target precision opset nodes random_weights inputs
        outputs sizes fusions weights accuracy hints runtime seconds""",
    "run": "provider sampled inputs outputs top file",
    "inspect": """format function functions inputs outputs states labels about operators weights
        model_type freeable unsupported unchecked""",
    "bench": """provider threads input_shapes runs milliseconds literal_milliseconds speedup
        peak_memory_bytes costliest""",
}
INNER_KEYS = {
    "convert": {
        "inputs": "name dtype shape",
        "runtime": "oldest flags oldest_with_flags",
        "decisions": "fusion made reason value file line column",
    },
    "run": {"outputs": "name dtype shape values min mean max nan inf"},
    "inspect": {
        "inputs": "name kind default_shape ranges dtype shape",
        "weights": "count bytes forms missing",
    },
    "bench": {
        "milliseconds": "min p10 median p90 max",
        "costliest": "line value operators milliseconds share",
    },
}


def test_commands_and_flags():
    found = {
        name: {flag for option in command.params for flag in option.opts if flag.startswith("-")}
        for name, command in group.commands.items()
    }
    assert found == {name: {*flags.split(), *SOURCE_FLAGS.split()} for name, flags in FLAGS.items()}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(project["scripts"]) == {"ir2onnx", "mil2onnx", "relay2onnx"}


def test_python_names():
    assert set(ir2onnx.__all__) == {
        *["Error", "ModelWarning", "Port", "Report", "Session", "__version__"],
        *["Inspection", "ParityReport", *POSITIONAL],
    }
    assert (ir2onnx.Session, ir2onnx.Report) == (Session, Report)
    members = {name for name in vars(Session) if not name.startswith("_")}
    assert members == {"inputs", "outputs", "labels", "state", "reset", "close", "function"}
    assert {name for name in vars(Report) if not name.startswith("_")} == {"ok", "to_dict"}
    assert testing.__all__ == ["assert_parity"]


@pytest.mark.parametrize("name", POSITIONAL)
def test_python_signatures(name):
    function = getattr(ir2onnx, name)
    parameters = inspect.signature(function).parameters.values()
    assert [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD] == POSITIONAL[name]
    with pytest.raises(TypeError, match="'optimise'"):
        function(EXAMPLES / "attention.mil", optimise=False)


def test_each_flag_has_a_keyword_and_a_field():
    flags = set(SOURCE_FLAGS.split()) - {"--explain", "--json"}
    assert set(map(flag_of, Keywords.__annotations__)) == flags
    assert set(Keywords.__annotations__) <= {*vars(ReadOptions()), *vars(CompileOptions())}


def test_a_keyword_without_a_field_cannot_be_ignored(monkeypatch):
    monkeypatch.setitem(ConvertKeywords.__annotations__, "trial", bool)
    with pytest.raises(AssertionError, match="trial"):
        ir2onnx.convert(EXAMPLES / "attention.mil", trial=True)


def test_inspect_refuses_what_it_would_ignore():
    with pytest.raises(TypeError, match="'quantize'"):
        ir2onnx.inspect(EXAMPLES / "attention.mil", quantize="int8")
    assert ir2onnx.inspect(EXAMPLES / "attention.mil", missing_weights="random")["format"] == "mil"


@pytest.mark.parametrize(("given", "seen"), [(None, "1"), ("0", "0")])
def test_telemetry_is_off_unless_the_user_has_chosen(given, seen, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", given or "")
    if given is None:
        monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    monkeypatch.delitem(sys.modules, "onnxruntime", raising=False)
    with pytest.raises(ir2onnx.Error, match="absent"):
        ir2onnx.load("absent.onnx")
    assert os.environ["ORT_DISABLE_TELEMETRY"] == seen


@pytest.mark.parametrize("command", JSON_KEYS)
def test_json_keys(command):
    quick = ["--runs", 1] if command == "bench" else []
    document = invoke(command, EXAMPLES / "attention.mil", "--json", "--explain", *quick).document
    assert (document["version"], document["ok"]) == (1, True)
    assert set(document) == {*f"version ok warnings errors decisions {JSON_KEYS[command]}".split()}
    for key, inner in INNER_KEYS[command].items():
        entry = document[key][0] if isinstance(document[key], list) else document[key]
        assert set(entry) == set(inner.split())


def test_json_keys_of_a_failure():
    document = invoke("convert", "absent", "--json").document
    assert list(document) == ["version", "ok", "warnings", "errors"]
    assert list(document["errors"][0]) == ["message", "hint", "file", "line", "column"]


def test_the_reference_names_every_flag_and_key():
    pages = [ROOT / "docs" / name for name in ("commands.md", "parity.md", "json.md")]
    documented = set(re.findall(r"[\w-]+", " ".join(page.read_text("utf-8") for page in pages)))
    inner = [keys for table in INNER_KEYS.values() for keys in table.values()]
    words = " ".join([SOURCE_FLAGS, *FLAGS.values(), *JSON_KEYS.values(), *inner]).split()
    assert set(words) - documented == set()
