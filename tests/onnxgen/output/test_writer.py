import os
import threading
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from irsource.errors import SourceError
from irsource.weights import Weight
from onnxgen.building.builder import Builder
from onnxgen.compiler import compile_graph
from onnxgen.ir.dtypes import F32
from onnxgen.options import CompileOptions
from onnxgen.output import data_file, writer

ZEROS = np.zeros(1000, np.float32)


def adding(number, load=None):
    b = Builder()
    weight = Weight(F32, ZEROS.shape, load or (lambda: ZEROS + number))
    y = b.Add(b.input("x", F32, ZEROS.shape), b.weight(weight))
    return compile_graph(b, {"y": b.Mul(y, number)}, CompileOptions(optimize=False))


def result_of(path):
    return onnxruntime.InferenceSession(path).run(None, {"x": ZEROS})[0][0]


@pytest.fixture
def path(tmp_path, monkeypatch):
    """An earlier model with a data file. It yields 4; a mixed pair would yield 6."""
    monkeypatch.setattr(writer, "SINGLE_FILE_BYTES", 0)
    monkeypatch.setattr(data_file, "CHUNK_BYTES", 700)
    writer.write(adding(2), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def names(path):
    return sorted(file.name for file in path.parent.iterdir())


def test_a_pair_is_replaced_by_the_same_bytes_as_a_fresh_one(path, tmp_path_factory):
    fresh = tmp_path_factory.mktemp("fresh") / "m.onnx"
    for old, new in zip(writer.write(adding(3), path), writer.write(adding(3), fresh), strict=True):
        assert old.read_bytes() == new.read_bytes()
    assert result_of(path) == 9
    assert names(path) == ["m.onnx", "m.onnx.data"]


def test_the_pair_is_whole_after_every_rename(path, monkeypatch):
    seen, replace = [], Path.replace

    def watched(self, target):
        replace(self, target)
        seen.append(result_of(path))

    monkeypatch.setattr(Path, "replace", watched)
    writer.write(adding(3), path)
    assert set(seen) == {9}


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failure_leaves_the_earlier_pair_and_nothing_else(path, failure):
    def fail():
        raise failure

    with pytest.raises(type(failure)):
        writer.write(adding(3, fail), path)
    assert result_of(path) == 4
    assert names(path) == ["m.onnx", "m.onnx.data"]


@pytest.mark.parametrize("renames", [0, 1, 2])
def test_an_interrupt_while_renaming_leaves_one_whole_pair(path, monkeypatch, renames):
    left, replace = [renames], Path.replace

    def interrupted(self, target):
        left[0] -= 1
        if left[0] == -1:
            raise KeyboardInterrupt
        replace(self, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        writer.write(adding(3), path)
    assert result_of(path) == (9 if renames == 2 else 4)
    assert names(path) == ["m.onnx", "m.onnx.data"]


def test_a_second_writer_waits_until_the_first_has_renamed_both_files(path, monkeypatch):
    second, replace = threading.Thread(target=writer.write, args=(adding(5), path)), Path.replace

    def with_a_rival(self, target):
        replace(self, target)
        if target.suffix == ".data" and second.ident is None:
            second.start()
            second.join(0.3)

    monkeypatch.setattr(Path, "replace", with_a_rival)
    writer.write(adding(3), path)
    second.join()
    assert result_of(path) == 25
    assert names(path) == ["m.onnx", "m.onnx.data"]


def test_a_data_file_that_is_in_use_leaves_the_earlier_model(path, monkeypatch):
    before, replace = path.read_bytes(), Path.replace

    def as_on_windows(self, target):
        if target.suffix == ".data":
            raise PermissionError(13, "Access is denied")
        replace(self, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    with pytest.raises(SourceError, match="close any program"):
        writer.write(adding(3), path)
    assert (path.read_bytes(), result_of(path)) == (before, 4)
    assert names(path) == ["m.onnx", "m.onnx.data"]


def test_a_data_file_goes_with_its_model_unless_that_was_moved_away(path, monkeypatch):
    monkeypatch.setattr(writer, "SINGLE_FILE_BYTES", 1 << 20)
    moved = path.rename(path.with_name("old.onnx"))
    writer.write(adding(3), path)
    assert result_of(moved) == 4
    moved.replace(path)
    writer.write(adding(3), path)
    assert names(path) == ["m.onnx"]


def test_both_files_reach_the_disk_before_the_first_rename(path, monkeypatch):
    synced = {}
    monkeypatch.setattr(
        os, "fsync", lambda fd: synced.update({os.fstat(fd).st_ino: result_of(path)})
    )
    files = writer.write(adding(3), path, sync=True)
    assert synced == {file.stat().st_ino: 4 for file in files}
