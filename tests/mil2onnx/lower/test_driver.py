"""Inputs, declared types, and the errors that one run lists."""

import numpy as np
import pytest

import ir2onnx
from irsource.errors import SourceError
from irsource.frontend import Port
from mil2onnx.lower import unsupported
from mil2onnx.lower.inputs import add_inputs
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import at_least
from tests.support import mil_files
from tests.support.mil_programs import convert, program

X = np.float32([1, -2])
PAIR = "tensor<fp32, [2]>"
FAULTY = f"""{PAIR} a = rellu(x = x);
    {PAIR} c = gelu(x = a, mode = string("ROUGH"));
    {PAIR} d = relu(x = c, leak = fp32(1));
    {PAIR} y = cond(pred = d)
    block0() {{ {PAIR} e = frobnicate(x = d); }} -> (e)
    block1() {{ }} -> (d);"""


def problems(statements, **settings):
    with pytest.raises(SourceError) as caught:
        convert(program(statements, {"x": X}, **settings))
    return caught.value.diagnostics


def test_one_run_lists_every_problem_with_its_line():
    found = problems(FAULTY)
    assert [problem.span.line for problem in found] == [4, 5, 6, 8]
    for problem, word in zip(found, ["rellu", "ROUGH", "leak", "frobnicate"], strict=True):
        assert word in problem.message
    assert found[0].hint == "did you mean `relu`?"


def test_a_fault_in_one_branch_does_not_hide_the_other():
    found = problems(f"""{PAIR} y = cond(pred = bool(true))
        block0() {{ {PAIR} a = first(x = x); }} -> (a)
        block1() {{ {PAIR} c = second(x = x); }} -> (c);""")
    assert [p.message for p in found] == ["unknown operator `first`", "unknown operator `second`"]


def test_unsupported(tmp_path):
    source = mil_files.load(mil_files.compiled(tmp_path, program(FAULTY, {"x": X})))
    assert [site.op for site in unsupported(source)] == ["rellu", "frobnicate"]


def test_an_operator_newer_than_the_function_is_refused():
    (problem,) = problems(f"{PAIR} y = dequantize(input = x, scale = fp32(1));", opset=16)
    assert "needs ios17" in problem.message


@pytest.mark.parametrize(
    "declared", ["tensor<fp32, [3]>", "tensor<fp32, [1, 2]>", "tensor<fp16, [2]>"]
)
def test_a_wrong_declaration_is_an_error(declared):
    (problem,) = problems(f"{declared} y = relu(x = x);")
    assert f"declared as {declared}, but its result is float32 [2]" in problem.message


def test_a_wrong_shape_on_a_cast_is_a_warning():
    model = convert(
        program('tensor<int32, [3]> y = cast(x = x, dtype = string("int32"));', {"x": X})
    )
    assert model(X).tolist() == [1, -2]
    assert "declared as tensor<int32, [3]>" in model.warnings[0]


def test_an_ios15_result_declared_as_half_is_cast_with_a_warning():
    model = convert(program("tensor<fp16, [2]> y = relu(x = x);", {"x": X}, opset=15))
    np.testing.assert_array_equal(model(X), np.float16([1, 0]), strict=True)
    assert "declared as tensor<fp16, [2]>" in model.warnings[0]


def test_a_declaration_supplies_sizes_that_depend_on_data():
    text = "tensor<fp32, [2, 1]> y = reshape(x = x, shape = sizes);"
    model = convert(program(text, {"x": X, "sizes": np.int32([2, 1])}))
    assert model.session.get_outputs()[0].shape == [2, 1]


@pytest.mark.parametrize(("sizes", "shape"), [("[2]", (2,)), ("[?, 2]", (1, 2))])
def test_the_declaration_says_whether_a_flexible_axis_is_squeezed(sizes, shape):
    text = f"tensor<fp32, {sizes}> y = squeeze(x = x, axes = tensor<int32, [1]>([0]));"
    assert convert(program(text, {"x": "tensor<fp32, [?, 2]>"}))(X[None]).shape == shape


def flexible_sizes(*descriptions):
    ports = [Port(f"x{i}", X.dtype, (None, None), **d) for i, d in enumerate(descriptions)]
    return [value.dims for value in add_inputs(Builder(), ports)]


def test_only_enumerated_shapes_tie_sizes():
    square, other = {"enumerated": ((8, 8), (16, 16))}, {"enumerated": ((8, 16), (16, 8))}
    ranged = {"ranges": ((1, 9), (1, 9)), "default_shape": (4, 4)}
    a, c, d, e, f = flexible_sizes(square, square, other, ranged, ranged)
    assert a == c
    assert a[0] == d[0]
    assert len({*a, d[1], *e, *f}) == 7


def test_a_size_can_be_zero_only_where_its_range_says_so():
    ((empty, filled),) = flexible_sizes({"ranges": ((0, 4), (1, None))})
    assert at_least(filled, 1)
    assert not at_least(empty, 1)


def test_a_compilers_notes_are_no_arguments(tmp_path):
    notes = 'SelectedBackend = string("ane"), milId = uint64(1)'
    statements = f"""fp32 a = const()[val = fp32(0.5), {notes}];
        tensor<fp32, [2]> y = leaky_relu(x = x)[{notes}, alpha = fp32(0.25)];
        tensor<fp32, [2]> z = mul(x = y, y = a)[{notes}];"""
    x, source = np.array([-8, 8], np.float32), tmp_path / "model.mil"
    source.write_text(program(statements, {"x": x}, "z"))
    for provider in "cpu", "reference":
        assert ir2onnx.load(source, provider)(x)["z"].tolist() == [-1, 4]
