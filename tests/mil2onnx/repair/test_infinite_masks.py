import numpy as np
import pytest

from irsource.errors import Diagnostics
from irsource.frontend import ReadOptions
from mil2onnx.read import read
from tests.support import networks
from tests.support.mil_files import compiled, interpret, load
from tests.support.mil_programs import convert, program

MASK = np.float16([[1, 1], [1, 0]])
LOWEST = -65504
HALF = "tensor<fp16, [2, 2]>"
INVERTED = f"{HALF} hidden = sub(x = fp16(1), y = mask);"


def both(folder, statements):
    text = program(INVERTED + statements, {"mask": MASK})
    return convert(text)(MASK), interpret(load(compiled(folder, text)), mask=MASK)["y"]


@pytest.mark.parametrize(
    "statements",
    [
        f"{HALF} y = mul(x = hidden, y = fp16(-inf));",
        f"fp16 low = const()[val = fp16(-inf)]; {HALF} y = mul(x = low, y = hidden);",
        f"{HALF} less = sub(x = mask, y = fp16(1)); {HALF} y = mul(x = less, y = fp16(inf));",
        f"{HALF} y = mul(x = hidden, y = tensor<fp16, [2]>([-inf, -inf]));",
        f"""{HALF} full = fill(shape = tensor<int32, [2]>([2, 2]), value = fp16(-inf));
        {HALF} y = mul(x = full, y = hidden);""",
    ],
)
def test_a_mask_times_infinity_is_finite(statements, tmp_path):
    for result in both(tmp_path, statements):
        assert result.tolist() == [[0, 0], [0, LOWEST]]


def test_a_causal_mask_is_finite_before_its_triangle_is_taken(tmp_path):
    statements = f"""{HALF} full = fill(shape = tensor<int32, [2]>([2, 2]), value = fp16(-inf));
    {HALF} lower = band_part(x = full, lower = int32(-1), upper = int32(0));
    {HALF} upper = sub(x = full, y = lower);
    {HALF} y = mul(x = upper, y = mask);"""
    for result in both(tmp_path, statements):
        assert result.tolist() == [[0, LOWEST], [0, 0]]


@pytest.mark.parametrize(("scores", "factor"), [("mask", "ones"), ("fp16(1)", "fp16(1)")])
def test_masked_scores_that_are_scaled_keep_their_infinity(scores, factor, tmp_path):
    statements = f"""tensor<bool, [2, 2]> drop = cast(x = hidden, dtype = string("bool"));
    {HALF} scores = select(cond = drop, a = fp16(-inf), b = {scores});
    {HALF} ones = add(x = mask, y = hidden);
    {HALF} y = mul(x = scores, y = {factor});"""
    for result in both(tmp_path, statements):
        assert result.tolist() == [[1, 1], [1, -np.inf]]


def test_other_users_of_the_constant_keep_its_infinity(tmp_path):
    statements = f"""fp16 low = const()[val = fp16(-inf)];
    {HALF} bias = mul(x = hidden, y = low); {HALF} y = minimum(x = bias, y = low);"""
    for result in both(tmp_path, statements):
        assert np.isneginf(result).all()


def test_an_infinity_in_fp32_was_written_by_the_author():
    x = np.float32([1, -2])
    model = convert(program("tensor<fp32, [2]> y = mul(x = x, y = fp32(inf));", {"x": x}))
    assert model(x).tolist() == [np.inf, -np.inf]


def test_a_neural_network_with_fp16_weights_gets_a_finite_mask(tmp_path):
    infinity = {"float16Value": np.float16([-np.inf]).tobytes()}
    layers = [
        networks.layer("loadConstantND", "", "low", shape=[1], data=infinity),
        networks.layer("multiplyBroadcastable", "x low"),
    ]
    with pytest.warns(UserWarning, match="multiplies by infinity"):
        (y,) = networks.evaluate(tmp_path, layers, x=[0, 1])
    assert y.tolist() == [0, LOWEST]


def test_the_repair_is_reported_once(tmp_path):
    statements = f"""{HALF} first = mul(x = hidden, y = fp16(-inf));
    {HALF} second = mul(x = mask, y = fp16(-inf)); {HALF} y = add(x = first, y = second);"""
    diagnostics = Diagnostics()
    folder = compiled(tmp_path, program(INVERTED + statements, {"mask": MASK}))
    read(folder, ReadOptions(), diagnostics)
    (warning,) = diagnostics.warnings
    assert "mul `first` multiplies by infinity" in warning.message
