import numpy as np
import pytest

from tests.support.mil_files import compiled, interpret, load
from tests.support.mil_programs import convert, program

IDS = np.int32([[100_000, -5, 40_000]])
LOGITS = np.zeros((1, 70_000), np.float32)
LOGITS[0, [69_000, 40_000]] = 2, 1


def check(folder, statements, x, expected):
    text = program(statements, {"x": x})
    for result in convert(text)(x), interpret(load(compiled(folder, text)), x=x)["y"]:
        np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("narrow", ["int16", "uint16"])
@pytest.mark.parametrize("source", [np.int32, np.float32])
def test_ids_pass_through_a_squeeze_and_a_gather(narrow, source, tmp_path):
    statements = f"""string narrow = const()[val = string("{narrow}")];
    tensor<{narrow}, [1, 3]> small = cast(x = x, dtype = narrow);
    tensor<{narrow}, [3]> row = squeeze(x = small);
    tensor<{narrow}, [3]> taken = gather(x = row, indices = tensor<uint16, [3]>([2, 1, 0]));
    tensor<int32, [3]> y = cast(x = taken, dtype = string("int32"));"""
    check(tmp_path, statements, IDS.astype(source), IDS[0, ::-1])


def test_topk_indices_reach_the_end_of_a_large_vocabulary(tmp_path):
    statements = """tensor<fp32, [1, 2]> best, tensor<uint16, [1, 2]> at =
        topk(x = x, k = int32(2), output_indices_dtype = string("uint16"));
    tensor<int32, [1, 2]> y = cast(x = at, dtype = string("int32"));"""
    check(tmp_path, statements, LOGITS, np.int32([[69_000, 40_000]]))


def test_an_argmax_is_wide_where_it_is_used_as_an_index(tmp_path):
    statements = """tensor<uint16, [1]> at = reduce_argmax(x = x, output_dtype = string("uint16"));
    tensor<fp32, [1, 1]> y = gather(x = x, indices = at, axis = int32(1));"""
    check(tmp_path, statements, LOGITS, np.float32([[2]]))


def test_an_output_keeps_its_declared_type(tmp_path):
    statements = """tensor<int16, [1, 2]> small = cast(x = x, dtype = string("int16"));
    tensor<int16, [2]> y = squeeze(x = small);"""
    check(tmp_path, statements, np.int32([[7, -8]]), np.int16([7, -8]))


def test_a_value_that_is_joined_with_16_bit_ones_stays_narrow(tmp_path):
    statements = """tensor<int16, [1]> small = cast(x = x, dtype = string("int16"));
    tensor<int16, [2]> pair = concat(values = (small, tensor<int16, [1]>([3])), axis = int32(0));
    tensor<int32, [2]> y = cast(x = pair, dtype = string("int32"));"""
    check(tmp_path, statements, np.int32([7]), np.int32([7, 3]))
