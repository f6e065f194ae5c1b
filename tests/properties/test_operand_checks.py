"""Wrong operands are the user's error, and any other exception in a lowering is ours."""

from itertools import islice

import numpy as np
import pytest

from ir2onnx.commands import main
from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from tests.support.front import ROOT
from tests.support.relay_programs import run
from tools.fuzz_operators import calls_of, fault_of, mutants, random_programs

TENSORS = {
    "s": np.array(1, np.int32),
    "v": np.array([1, 0], np.int32),
    "m": np.ones((2, 2), np.int32),
    "f": np.ones((2, 2), np.float32),
    "q": np.ones((2, 2), np.int8),
    "yes": np.ones((1, 1, 2, 2), bool),
    "empty": np.ones((1, 1, 0), np.float32),
}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("invert_permutation(%m)", r"`data` must have rank 1, but its shape is \[2, 2\]"),
        ("unique(%m)", "`data` must have rank 1"),
        ("matrix_set_diag(%v, %v)", "`data` must have rank 2 or more"),
        ("dyn.tile(%m, %m)", "`reps` must have rank 1"),
        ("dyn.reshape(%m, %s)", "`newshape` must have rank 1"),
        ("strided_set(%m, %m, %s, %v, %v)", "`begin` must have rank 1"),
        ("adv_index((%m,))", "at least one index"),
        ("image.affine_grid(%f, target_shape=[2, 2])", "`data` must have rank 3"),
        ('qnn.quantize(%f, 1f, 0, out_dtype="float16")', "must have an integer type"),
        ('qnn.dequantize(%q, 1f, 0, out_dtype="int8")', "must be a float type"),
        ("nn.max_pool2d(%yes, pool_size=[2, 2])", "cannot pool a tensor of bool"),
        ("nn.adaptive_max_pool1d(%empty)", "the empty image"),
    ],
)
def test_a_wrong_operand_is_named(call, message):
    with pytest.raises(SourceError, match=message):
        run(call, **TENSORS)


def test_mutated_calls_raise_only_our_errors(tmp_path):
    calls = islice(mutants(calls_of(random_programs(tmp_path, 4)), seed=0), 200)
    assert {fault_of(call) for call in calls} == {None}


@pytest.mark.parametrize("example", ["attention.mil", "attention.relay"])
@pytest.mark.parametrize("slip", [IndexError, ValueError, ZeroDivisionError])
def test_a_slip_in_a_lowering_is_our_bug(example, slip, tmp_path, monkeypatch, capsys):
    def transpose(*_):
        raise slip("planted")

    monkeypatch.setattr(Builder, "transpose", transpose)
    monkeypatch.setenv("IR2ONNX_DEBUG", "1")
    status = main(["convert", str(ROOT / "examples" / example), "-o", str(tmp_path / "m.onnx")])
    printed = capsys.readouterr().err
    assert status == 3
    assert "Traceback" in printed
    assert f"this is a bug in ir2onnx: {slip.__name__}" in printed
