import numpy as np
import pytest

from irsource.errors import SourceError
from tests.support.mil_files import compiled, interpret, load
from tests.support.mil_programs import convert, program

X = np.float32([[1, -2, 3], [-4, 5, 6]])


def masking(shape, result="?, ?"):
    one = "fp32(1)" if not shape else "tensor<fp32, [1, 1]>([[1]])"
    statements = f"""tensor<bool, [?, ?]> kept = greater(x = x, y = fp32(0));
    tensor<fp32, [{shape}]> mask = select(cond = kept, a = {one}, b = fp32(0));
    tensor<fp32, [{shape}]> twice = mul(x = mask, y = fp32(2));
    tensor<fp32, [{result}]> y = mul(x = x, y = twice);"""
    return program(statements, {"x": X}, flexible=X.shape)


@pytest.mark.parametrize("shape", ["", "1, 1"])
def test_a_select_takes_the_shape_of_its_condition_whatever_is_declared(shape, tmp_path):
    want = [[2, 0, 6], [0, 10, 12]]
    assert convert(masking(shape))(X).tolist() == want
    assert interpret(load(compiled(tmp_path, masking(shape))), x=X)["y"].tolist() == want


def test_later_declarations_are_still_checked():
    with pytest.raises(SourceError, match="`y`: is declared as"):
        convert(masking("", result="?"))


@pytest.mark.parametrize("row", [0, 1])
def test_a_squeeze_removes_the_axis_of_a_slice_with_computed_bounds(row, tmp_path):
    statements = """tensor<int32, [2]> end = add(x = begin, y = tensor<int32, [2]>([1, 2]));
    tensor<fp32, [?, ?]> part = slice_by_index(x = x, begin = begin, end = end);
    tensor<fp32, [?, ?]> size = abs(x = part);
    tensor<fp32, [?, ?]> flat = squeeze(x = size, axes = tensor<int32, [1]>([0]));
    tensor<fp32, [?, ?]> y = add(x = flat, y = fp32(1));"""
    inputs = {"x": X, "begin": np.int32([row, 1])}
    text, want = program(statements, inputs), (abs(X[row, 1:]) + 1).tolist()
    assert convert(text)(*inputs.values()).tolist() == want
    assert interpret(load(compiled(tmp_path, text)), **inputs)["y"].tolist() == want


@pytest.mark.parametrize("rows", [1, 2])
def test_a_squeeze_keeps_a_dynamic_input_axis_as_declared(rows, tmp_path):
    statement = "tensor<fp32, [?, 3]> y = squeeze(x = x, axes = tensor<int32, [2]>([0, -1]));"
    text, x = program(statement, {"x": "tensor<fp32, [?, 3, 1]>"}), X[:rows, :, None]
    assert convert(text)(x).tolist() == X[:rows].tolist()
    assert interpret(load(compiled(tmp_path, text)), x=x)["y"].tolist() == X[:rows].tolist()
