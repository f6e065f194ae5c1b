import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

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
    assert seen == [4, 9, 9, 9]


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failure_leaves_the_earlier_pair_and_nothing_else(path, failure):
    def fail():
        raise failure

    with pytest.raises(type(failure)):
        writer.write(adding(3, fail), path)
    assert result_of(path) == 4
    assert names(path) == ["m.onnx", "m.onnx.data"]


@pytest.mark.parametrize("renames", [0, 1, 2, 3])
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
    assert result_of(path) == (9 if renames >= 2 else 4)
    assert len(names(path)) == 2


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


def test_a_data_file_that_cannot_be_replaced_is_kept(path, monkeypatch):
    replace = Path.replace

    def as_on_windows(self, target):
        if target.name == "m.onnx.data":
            raise PermissionError(13, "Access is denied")
        replace(self, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    _, data = writer.write(adding(3), path)
    assert (result_of(path), data.is_file()) == (9, True)


@pytest.mark.parametrize("limit", [0, 1 << 20], ids=["large", "small"])
@pytest.mark.parametrize("keep", [shutil.move, shutil.copy, os.link])
@pytest.mark.parametrize("name", ["old.onnx", "m.onnx.bak"])
def test_weights_that_another_model_reads_are_kept(path, monkeypatch, limit, keep, name):
    monkeypatch.setattr(writer, "SINGLE_FILE_BYTES", limit)
    keep(path, old := path.with_name(name))
    for number in 3, 5:
        files = writer.write(adding(number), path)
        assert (result_of(old), result_of(path)) == (4, number**2)
        assert names(path) == sorted({name, "m.onnx.data", *(file.name for file in files)})


def test_a_copy_of_the_model_makes_no_second_file_of_the_same_weights(path):
    copy = shutil.copy(path, path.with_name("copy.onnx"))
    writer.write(adding(2), path)
    assert (result_of(copy), result_of(path)) == (4, 4)
    assert names(path) == ["copy.onnx", "m.onnx", "m.onnx.data"]


def test_a_link_to_the_model_or_a_similar_name_keeps_no_old_weights(path):
    writer.write(adding(7), other := path.with_name("am.onnx"))
    path.with_name("latest.onnx").symlink_to(path.name)
    assert writer.write(adding(3), path)[1].name == "m.onnx.data"
    assert (result_of(path), result_of(other)) == (9, 49)


def test_the_lock_of_a_killed_writer_does_not_block(path):
    lock = path.with_name(".ir2onnx.lock")
    take = f"(held := filelock.SoftFileLock({str(lock)!r})).acquire()"
    subprocess.run([sys.executable, "-c", f"import filelock, os; {take}; os._exit(0)"], check=True)
    assert lock.exists()
    writer.write(adding(3), path)
    assert (result_of(path), names(path)) == (9, ["m.onnx", "m.onnx.data"])


def test_a_data_file_goes_with_its_model_unless_that_was_moved_away(path, monkeypatch):
    monkeypatch.setattr(writer, "SINGLE_FILE_BYTES", 1 << 20)
    moved = path.rename(path.with_name("old.onnx"))
    writer.write(adding(3), path)
    assert result_of(moved) == 4
    moved.replace(path)
    writer.write(adding(3), path)
    assert names(path) == ["m.onnx"]


def test_each_file_reaches_the_disk_before_it_is_renamed(path, monkeypatch):
    synced, renamed, replace = [], [], Path.replace

    def watched(self, target):
        renamed.append(self.stat().st_ino)
        assert renamed == synced
        replace(self, target)

    monkeypatch.setattr(os, "fsync", lambda fd: synced.append(os.fstat(fd).st_ino))
    monkeypatch.setattr(Path, "replace", watched)
    files = writer.write(adding(3), path, sync=True)
    assert renamed[-2:] == [file.stat().st_ino for file in reversed(files)]
