import numpy as np
import pytest

from tests.support.mil_files import compiled, interpret, load
from tests.support.mil_programs import convert, program

MASK = np.float16([[0, 0], [0, 1]])
HALF = "tensor<fp16, [2, 2]>"
HIDDEN = "tensor<bool, [2, 2]> hidden = equal(x = mask, y = fp16(0));"
FILLED = f"{HALF} scores = select(cond = hidden, a = fp16(-inf), b = mask);"
SOFTMAX = "softmax(x = scores, axis = int32(-1));"


def both(folder, statements):
    text = program(HIDDEN + statements, {"mask": MASK})
    return convert(text)(MASK), interpret(load(compiled(folder, text)), mask=MASK)["y"]


@pytest.mark.parametrize(
    "statements",
    [
        FILLED,
        f"""{HALF} low = fill(shape = tensor<int32, [2]>([2, 2]), value = fp16(-inf));
        {HALF} bias = select(cond = hidden, a = low, b = fp16(0));
        {HALF} same = identity(x = bias); {HALF} scores = add(x = mask, y = same);""",
        f"{HALF} scores = add(x = mask, y = {HALF}([[-inf, -inf], [-inf, 0]]));",
    ],
)
def test_a_row_that_is_wholly_masked_has_numbers(statements, tmp_path):
    for result in both(tmp_path, f"{statements} {HALF} y = {SOFTMAX}"):
        assert result.tolist() == [[0.5, 0.5], [0, 1]]


def test_a_model_that_looks_for_the_nan_still_finds_it(tmp_path):
    statements = f"""{FILLED} {HALF} p = {SOFTMAX}
    tensor<bool, [2, 2]> nan = not_equal(x = p, y = p);
    {HALF} y = select(cond = nan, a = fp16(0), b = p);"""
    for result in both(tmp_path, statements):
        assert result.tolist() == [[0, 0], [0, 1]]


@pytest.mark.parametrize("last", ["maximum(x = scores, y = scores)", "identity(x = scores)"])
def test_an_infinity_that_is_seen_elsewhere_stays(last, tmp_path):
    statements = f"""{FILLED} {HALF} p = {SOFTMAX} {HALF} seen = {last};
    {HALF} y = select(cond = hidden, a = seen, b = p);"""
    for result in both(tmp_path, statements):
        assert result.tolist() == [[-np.inf, -np.inf], [-np.inf, 1]]
