"""The reader returns a finished program, which neither driver changes."""

import numpy as np
import pytest

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from relay2onnx.lower import lower
from relay2onnx.program import calls_in
from tests.support.relay_files import interpret, read

UNTYPED = """def @main(%x: Tensor[(1, 3), float32], %w, %b) {
  %0 = nn.dense(%x, %w, units=2);
  %1 = nn.bias_add(%0, %b);
  add(shape_of(%1, dtype="int64"), 1)
}"""


def test_parameters_and_literals_are_typed_by_reading():
    program = read(UNTYPED)
    assert [port.shape for port in program.interface.inputs] == [(1, 3), (2, 3), (2,)]
    assert calls_in(program.body)[-1].operands[1].dtype == np.int64


def test_a_cut_input_without_a_type_comment_is_typed():
    shapes = {port.name: port.shape for port in read(UNTYPED, cut_inputs=("0",)).interface.inputs}
    assert shapes == {"b": (2,), "0": (1, 2)}


def test_a_program_that_cannot_be_typed_can_only_be_inspected():
    text = UNTYPED.replace(", units=2", "")
    program = read(text, missing_weights="keep")
    assert [site.op for site in program.sites()] == ["nn.dense", "nn.bias_add", "shape_of", "add"]
    with pytest.raises(SourceError, match="`w` has no type"):
        read(text)
    with pytest.raises(SourceError, match="`w` has no type"):
        lower(program, Builder())
    with pytest.raises(SourceError, match="`w` has no type"):
        interpret(text, {}, missing_weights="keep")
