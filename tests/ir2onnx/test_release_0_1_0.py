"""Programs written against release 0.1.0, and the files that it wrote, keep working."""

import ast
import inspect
import json
import pkgutil
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import ir2onnx
from ir2onnx.commands import group
from tests.support.front import invoke, layout

STORED = Path(__file__).with_name("release_0_1_0")
SURFACE = json.loads((STORED / "surface.json").read_text())
COMMANDS = {
    "convert": "model.mil -o external.onnx",
    "run": "model.onnx --inputs inputs.npz -o outputs.npz",
    "inspect": "model.mil",
    "verify": "model.mil model.onnx --inputs inputs.npz --expected outputs.npz",
}
WEIGHT = (np.arange(1024).reshape(32, 32) % 7 - 3) / 4


@pytest.fixture(autouse=True)
def stored_files(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize("name", SURFACE["functions"])
def test_functions_keep_their_parameters(name):
    found = [
        str(one.replace(annotation=one.empty)) + " (keyword)" * (one.kind == one.KEYWORD_ONLY)
        for one in inspect.signature(pkgutil.resolve_name(name)).parameters.values()
    ]
    released = SURFACE["functions"][name]
    positional = [one for one in released if "(keyword)" not in one and "**" not in one]
    assert found[: len(positional)] == positional
    for keyword in (one for one in set(released) - set(found) if "(keyword)" in one):
        key, default = keyword.removesuffix(" (keyword)").split("=")
        with pytest.raises(ir2onnx.Error, match="absent"):  # Rather than a TypeError.
            pkgutil.resolve_name(name)("absent", **{key: ast.literal_eval(default)})
    assert all("=" in one or "**" in one for one in set(found) - set(released))


@pytest.mark.parametrize("command", SURFACE["flags"])
def test_commands_keep_their_flags_and_choices(command):
    options = {flag: option for option in group.commands[command].params for flag in option.opts}
    for flag, *choices in map(str.split, SURFACE["flags"][command]):
        assert set(choices) <= set(getattr(options[flag].type, "choices", ()))


def test_returned_classes_and_entry_points_keep_their_paths():
    with ir2onnx.load("model.onnx") as session:
        assert type(session) is pkgutil.resolve_name("ir2onnx.sessions.session:Session")
    assert type(ir2onnx.verify("model.mil")) is pkgutil.resolve_name("ir2onnx.parity.report:Report")
    for entry in "main", "mil_main", "relay_main":
        assert invoke("--help", entry=pkgutil.resolve_name(f"ir2onnx.commands:{entry}")).status == 0


@pytest.mark.parametrize("command", COMMANDS)
def test_json_documents_keep_their_keys_and_types(command):
    document = invoke(command, *COMMANDS[command].split(), "--json").document
    released = json.loads((STORED / f"{command}.json").read_text())
    assert (document["version"], document["ok"]) == (1, True)
    assert layout(released) - layout(document) == set()


def test_a_new_model_has_the_same_inputs_outputs_and_metadata():
    old, new = onnx.load("model.onnx"), ir2onnx.convert("model.mil")
    assert (new.graph.input, new.graph.output) == (old.graph.input, old.graph.output)
    released, written = (
        json.loads({entry.key: entry.value for entry in model.metadata_props}["ir2onnx"])
        for model in (old, new)
    )
    assert {key: written[key] for key in released} == released


@pytest.mark.parametrize("model", ["model.onnx", "external.onnx"])
def test_a_stored_model_runs_with_its_state_default_and_range(model):
    inputs, recorded = dict(np.load("inputs.npz")), np.load("outputs.npz")
    step = (inputs["x"] @ WEIGHT.T).sum(0)
    with ir2onnx.load(model) as session:
        assert session(inputs)["y"].tolist() == recorded["y"].tolist() == list(2 * (1 + step))
        assert session.state["total"].tolist() == recorded["total_out"].tolist()
        assert session(x=inputs["x"], gain=[1])["y"].tolist() == list(1 + 2 * step)
        with pytest.raises(ir2onnx.Error, match="from 1 to 8"):
            session(x=np.zeros((9, 32)))


@pytest.mark.parametrize("model", ["model.onnx", "external.onnx", None])
def test_stored_models_and_recordings_pass_verify(model):
    assert ir2onnx.verify("model.mil", model, inputs="inputs.npz", expected="outputs.npz")
