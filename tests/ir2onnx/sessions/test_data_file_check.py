import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import ir2onnx
from onnxgen.output import writer
from tests.support.front import ROOT, invoke, saved

SOURCE = "def @main(%x: Tensor[(1024), float32], %w: Tensor[(1024), float32]) { add(%x, %w) }"


@pytest.fixture(autouse=True)
def always_a_data_file(monkeypatch):
    monkeypatch.setattr(writer, "SINGLE_FILE_BYTES", 0)


def convert(number, output="m.onnx"):
    np.savez(f"{number}.npz", w=np.arange(1024, dtype="f") + number)
    ir2onnx.convert(saved("m.relay", SOURCE), output, weights=f"{number}.npz")


def result_of(model):
    with ir2onnx.load(model) as session:
        return session(np.zeros(1024))["output_0"][0]


def test_a_renamed_model_works_until_its_data_file_is_replaced():
    convert(1)
    Path("m.onnx").rename("old.onnx")
    assert result_of("old.onnx") == 1
    with pytest.warns(match=r"m.onnx.data is in use .* the new weights are in m.onnx.\w+.data"):
        convert(2)
    assert (result_of("old.onnx"), result_of("m.onnx")) == (1, 2)
    convert(2, "other.onnx")
    Path("other.onnx.data").replace("m.onnx.data")
    with pytest.raises(ir2onnx.Error, match=r"m.onnx.data does not hold the weights of old.onnx"):
        ir2onnx.load("old.onnx")
    for words in ["run", "old.onnx"], ["verify", "m.relay", "old.onnx", "--weights", "2.npz"]:
        result = invoke(*words)
        assert (result.status, "does not hold the weights" in result.err) == (2, True)


def test_the_files_of_release_0_1_0_are_not_mixed_with_new_ones():
    stored = ROOT / "tests/ir2onnx/release_0_1_0"
    convert(1, "external.onnx")
    shutil.copyfile(stored / "external.onnx", "old.onnx")
    with pytest.raises(ir2onnx.Error, match="does not hold the weights"):
        ir2onnx.load("old.onnx")
    saved("external.onnx.data", (stored / "external.onnx.data").read_bytes() + bytes(64))
    with pytest.raises(ir2onnx.Error, match="does not hold the weights"):
        ir2onnx.load("external.onnx")


def test_a_missing_or_short_data_file_is_named():
    convert(1)
    data = Path("m.onnx.data")
    data.write_bytes(data.read_bytes()[:-8])
    assert "m.onnx.data is cut off" in invoke("run", "m.onnx").err
    data.unlink()
    assert "m.onnx.data, which is missing" in invoke("run", "m.onnx").err


@pytest.mark.parametrize("external", [False, True])
def test_a_model_that_another_tool_saved_again_still_loads(external):
    convert(1)
    Path("copy").mkdir()
    model = onnx.load("m.onnx")
    Path("m.onnx.data").unlink()
    onnx.save(model, "copy/m.onnx", save_as_external_data=external, location="m.onnx.data")
    assert result_of("copy/m.onnx") == 1
