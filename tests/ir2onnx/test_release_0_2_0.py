"""The files that release 0.2.0 wrote keep working."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ir2onnx
from tests.support.front import invoke, layout

STORED = Path(__file__).with_name("release_0_2_0")
COMMANDS = {
    "convert": "chat.mil.gz --function prefill,infer --split-states --target cpu",
    "run": "chat.onnx --inputs prefill.npz -o outputs.npz",
    "inspect": "dense.relay --weights dense.npz",
    "verify": "dense.relay int8.onnx --weights dense.npz",
}


@pytest.fixture(autouse=True)
def stored_files(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize("command", COMMANDS)
def test_json_documents_keep_their_keys_and_types(command):
    document = invoke(command, *COMMANDS[command].split(), "--json").document
    released = json.loads((STORED / f"{command}.json").read_text())
    assert (document["version"], document["ok"]) == (1, True)
    assert layout(released) - layout(document) == set()


def test_functions_share_their_split_states_and_their_data_file():
    reference = ir2onnx.load("chat.mil.gz", "reference", function="prefill,infer")
    with ir2onnx.load("chat.onnx") as session:
        for name in "prefill", "infer":
            inputs = dict(np.load(f"{name}.npz"))
            got, want = (each.function(name)(inputs)["logits"] for each in (session, reference))
            np.testing.assert_allclose(got, want, atol=1e-4)
        np.testing.assert_allclose(session.state["keys"], reference.state["keys"], atol=1e-4)


def test_stored_functions_and_recordings_pass_verify():
    assert ir2onnx.verify("chat.mil.gz", "chat.onnx", inputs="prefill.npz", expected="outputs.npz")
    assert ir2onnx.verify("chat.mil.gz", "chat.infer.onnx")


def test_an_int8_model_runs_with_its_dynamic_batch():
    x, weight = np.random.default_rng(0).uniform(-1, 1, (3, 128)), np.load("dense.npz")["w"]
    got = ir2onnx.load("int8.onnx")(x)["output_0"]
    np.testing.assert_allclose(got, np.maximum(x @ weight.T, 0), atol=0.15)


def test_verify_blames_int8_and_not_the_file_though_the_flag_is_not_recorded():
    report = ir2onnx.verify("dense.relay", "int8.onnx", weights="dense.npz", min_snr=80)
    assert report.to_dict()["divergence"]["blame"] == "precision"
