"""The interpreter's driver."""

import weakref

import numpy as np
import pytest

from irsource.errors import Diagnostics, SourceError
from mil2onnx import reference
from tests.support import mil_samples as samples
from tests.support.mil_files import compiled, interpret, load, text


@pytest.mark.parametrize(("true_half", "expected"), [(False, 300), (True, np.inf)])
def test_half_precision(tmp_path, true_half, expected):
    source = text("fp16 x", "fp16 a = square(x = x); fp16 y = sqrt(x = a);")
    program = load(compiled(tmp_path, source))
    outputs = reference.run(program, {"x": np.float16(300)}, Diagnostics(), true_half=true_half)
    np.testing.assert_array_equal(outputs["y"], np.float16(expected), strict=True)


def test_values_are_observed_in_order_and_then_freed(tmp_path):
    seen, alive = {}, []

    def observe(site, array):
        alive.append([name for name, held in seen.items() if held() is not None])
        seen[site.name] = weakref.ref(array)

    program = load(compiled(tmp_path, samples.DENSE, samples.WEIGHTS))
    reference.run(program, {"x": samples.X}, Diagnostics(), observe=observe)
    assert (list(seen), alive) == (["a", "b", "y"], [[], ["a"], ["b"]])


def test_random_operators_are_unchecked(tmp_path):
    statement = "tensor<fp32, [2]> y = random_normal(shape = tensor<int32, [1]>([2]));"
    program = load(compiled(tmp_path, text("", statement)))
    assert [site.op for site in reference.unsupported(program)] == ["random_normal"]
    with pytest.raises(SourceError, match=r":4:.*`random_normal`.*unchecked"):
        interpret(program)


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [
        ("tensor<fp32, [3]> y = relu(x = x);", r"declared as tensor<fp32, \[3\]>"),
        ("tensor<fp32, [2]> y = relu(x = x, cap = x);", "unknown argument `cap`"),
        ("fp32 y = gather(x = x, indices = int32(2));", "gather `y`: cannot be computed"),
        ("fp32 y, fp32 z = reduce_sum(x = x);", "1 results, not 2"),
    ],
)
def test_faults_name_their_line(tmp_path, statement, complaint):
    program = load(compiled(tmp_path, text("tensor<fp32, [2]> x", statement)))
    with pytest.raises(SourceError, match=rf"model\.mil:4:.*{complaint}"):
        interpret(program, x=[1, 2])


def test_a_misdeclared_cast_is_a_warning(tmp_path):
    statement = 'tensor<fp16, [3]> y = cast(dtype = string("int32"), x = x);'
    program, diagnostics = (
        load(compiled(tmp_path, text("tensor<fp32, [2]> x", statement))),
        Diagnostics(),
    )
    got = reference.run(program, {"x": np.float32([1.9, -1.9])}, diagnostics)["y"]
    np.testing.assert_array_equal(got, np.int32([1, -1]), strict=True)
    assert "declared as" in diagnostics.warnings[0].message


@pytest.mark.parametrize(("inputs", "complaint"), [({}, "is missing"), ({"x": [1]}, "given as")])
def test_inputs_are_checked(tmp_path, inputs, complaint):
    with pytest.raises(SourceError, match=complaint):
        interpret(load(compiled(tmp_path, samples.DENSE, samples.WEIGHTS)), **inputs)


def test_a_weight_that_is_expanded_from_an_input_is_not_kept(tmp_path):
    statement = """tensor<fp32, [2]> y = constexpr_blockwise_shift_scale(
        data = tensor<int8, [2]>([1, 2]), scale = scale);"""
    program = load(compiled(tmp_path, text("tensor<fp32, [1]> scale", statement)))
    for scale in 1, 3:
        assert interpret(program, scale=np.float32([scale]))["y"].tolist() == [scale, 2 * scale]
