import numpy as np
import pytest

from tests.support.quantized import codes
from tests.support.relay_files import interpret
from tests.support.relay_programs import convert, program_text, run


def test_quantize_rounds_halves_away_and_saturates():
    x = np.float32([-1000, -1.25, -0.25, 0.25, 1.25, 1000, np.nan])
    found = run('qnn.quantize(%x, 0.5f, 1, out_dtype="int8")', x=x)
    np.testing.assert_array_equal(found, np.int8([-128, -2, 0, 2, 4, 127, 127]), strict=True)


def test_dequantize_per_channel():
    weights = {"s": np.float32([0.5, 2]), "z": np.int32([1, 200])}
    found = run("qnn.dequantize(%x, %s, %z, axis=0)", x=np.uint8([[3], [0]]), weights=weights)
    assert found.tolist() == [[1], [-400]]


@pytest.mark.parametrize("compute", ["int64", "float32"])
@pytest.mark.parametrize(
    ("rounding", "expected"), [("UPWARD", [-1, 0, 1, 2, 127]), ("TONEAREST", [-2, -1, 1, 2, 127])]
)
def test_requantize_ties(rounding, expected, compute):
    attributes = f'rounding="{rounding}", compute_dtype="{compute}", out_dtype="int8"'
    x = np.int32([-6, -2, 2, 6, 9999])
    assert run(f"qnn.requantize(%x, 1f, 0, 4f, 0, {attributes})", x=x).tolist() == expected


@pytest.mark.parametrize("shift", [-40, -31, -7, 0])
def test_fixed_point_multiply_is_exact_at_the_ends_of_int32(shift):
    numbers, multiplier = [-(2**31), -12345677, -1, 0, 1, 2**31 - 1], 2**31 - 3
    body = f"fixed_point_multiply(%x, multiplier={multiplier}, shift={shift})"
    expected = [(n * multiplier + 2 ** (30 - shift)) >> (31 - shift) for n in numbers]
    assert run(body, x=np.int32(numbers)).tolist() == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("qnn.add(%x, %x, 1f, 10, 0.5f, 0, 1f, 5)", [0, 19, 255]),
        ("qnn.subtract(%x, %x, 1f, 10, 0.5f, 0, 1f, 5)", [0, 3, 95]),
        ("qnn.mul(%x, %x, 1f, 10, 0.5f, 0, 1f, 5)", [5, 53, 255]),
        ("qnn.sqrt(%x, 4f, 0, 0.5f, 1)", [1, 17, 58]),
        ("qnn.leaky_relu(%x, 1f, 20, 1f, 20, alpha=0.25f)", [15, 19, 200]),
        ("qnn.concatenate((%x, %x), (1f, 2f), (0, 0), 1f, 0)", [0, 16, 200, 0, 32, 255]),
    ],
)
def test_elementwise(body, expected):
    np.testing.assert_array_equal(
        run(body, x=np.uint8([0, 16, 200])), np.uint8(expected), strict=True
    )


def assert_both_give(expected, body, **inputs):
    """The lowering and the interpreter."""
    assert run(body, **inputs).tolist() == expected
    assert interpret(program_text(body, **inputs), inputs) == [expected]


# The expected values from here on were computed by TVM 0.19.
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            "0.1f, 3, 0.00390625f, -128",
            [[-128, -112, -104, -86, 42], [-44, -52, -124, -128, -44], [-78] * 5],
        ),
        (
            "0.5f, 0, 0.0078125f, 0, axis=0",
            [[-1, -1, -1, 85, -1], [127, 127, 127, -1, 127], [-1, -1, -1, 42, -1]],
        ),
        (
            "0.02f, -7, 0.005f, -100, axis=1",
            [[-97, -59, -56, -52, -39], [-45, -47, -67, -98, -45], [-61] * 5],
        ),
    ],
)
def test_softmax_is_tvms_approximation(arguments, expected):
    x = np.int8([[-128, -3, 0, 7, 20], [127, 126, 100, -50, 127], [5] * 5])
    assert_both_give(expected, f"qnn.softmax(%x, {arguments})", x=x)


REALS = [[-300, -1.25, 0.25], [1.25, 0.75, 300]]
DEQUANTIZED = [[-150.5, -1.125, -0.375], [8.5, 7.5, 606]]


@pytest.mark.parametrize(
    ("code", "quantized", "dequantized"),
    [
        (0, REALS, REALS),
        (1, [[-128, -2, 2], [-2, -3, 127]], DEQUANTIZED),
        (2, [[0, 0, 2], [0, 0, 147]], DEQUANTIZED),
        (3, [[-599, -2, 2], [-2, -3, 147]], DEQUANTIZED),
        (4, REALS, REALS),
    ],
)
def test_simulated_operators_take_their_type_at_run_time(code, quantized, dequantized):
    inputs = {"x": np.float32(REALS), "c": np.array(code, np.int32)}
    inputs |= {"s": np.float32([0.5, 2]), "z": np.int32([1, -3])}
    assert_both_give(quantized, "qnn.simulated_quantize(%x, %c, %s, %z, axis=0)", **inputs)
    assert_both_give(dequantized, "qnn.simulated_dequantize(%x, %c, %s, %z, axis=0)", **inputs)


def test_a_power_of_two_gets_its_digits_back():
    """TVM prints 2^-10 as 0.000976562, with which these ties would round down."""
    body = 'qnn.requantize(%x, 0.000976562f, 0, 0.25f, 0, out_dtype="int8")'
    assert_both_give([1, 2, 3, 0, -1], body, x=np.int32([128, 384, 640, -128, -384]))


@pytest.mark.parametrize("include", [False, True])
def test_an_average_of_bytes_is_cut_toward_zero(include):
    x = np.random.default_rng(0).integers(-128, 128, (2, 30, 9, 9), np.int8)
    x[0, :5] = np.int8([-128, -7, 0, 49, 127]).reshape(5, 1, 1)
    windows = np.lib.stride_tricks.sliding_window_view
    ones = np.ones_like(x, int)
    sums, counts = (
        windows(np.pad(a, [(0, 0), (0, 0), (1, 1), (1, 1)]), (7, 7), (2, 3)).sum((4, 5))
        for a in (x.astype(int), ones)
    )
    body = f"""nn.avg_pool2d(cast(%x, dtype="int32"), pool_size=[7, 7], padding=[1, 1],
      count_include_pad={include})"""
    want = np.sign(sums) * (np.abs(sums) // (49 if include else counts))
    np.testing.assert_array_equal(run(body, x=x), want)


EXPANDED = """
  %0 = multiply(sum(cast(%x, dtype="int32"), axis=[3], keepdims=True), 6);
  %1 = nn.avg_pool2d(%0, pool_size=[3, 2], strides=[2, 1], layout="NHWC");
  %2 = nn.conv2d(%x, %w, strides=[2, 1], channels=5, kernel_size=[3, 2], data_layout="NHWC",
    kernel_layout="HWIO", out_dtype="int32");
  subtract(%2, multiply(131, %1))"""


@pytest.mark.parametrize(
    ("body", "is_one_product"),
    [
        (EXPANDED, True),
        (EXPANDED.replace("True), 6)", "True), 5)"), False),
        (EXPANDED.replace("cast(%x,", "cast(add(%x, %x),"), False),
    ],
)
def test_a_product_that_was_split_for_its_kernel_zero_point(body, is_one_product):
    inputs = {"x": codes(np.uint8, 2, 7, 6, 4), "w": codes(np.uint8, 3, 2, 4, 5)}
    text = program_text(body, **inputs)
    model = convert(text)
    assert [model(*inputs.values()).tolist()] == interpret(text, inputs)
    assert ("ReduceSum" not in model.ops) == is_one_product


@pytest.mark.parametrize(
    ("body", "warns"),
    [
        ('qnn.quantize(%x, 0.0347557f, 0, out_dtype="int8")', True),
        ("round(divide(%x, 0.0347557f))", True),
        ('qnn.quantize(%x, 0.0267f, 0, out_dtype="int8")', False),
        ('qnn.quantize(%x, 0.000976562f, 0, out_dtype="int8")', False),
        ("divide(%x, 0.0347557f)", False),
    ],
)
def test_a_scale_that_may_have_lost_digits_gives_a_warning(body, warns):
    warnings = convert(program_text(body, x=np.float32([1]))).warnings
    assert ["prints 6 digits" in warning for warning in warnings] == [True] * warns


def test_batch_matmul_transposes_its_second_operand_by_default():
    x, y = np.arange(8, dtype=np.int8).reshape(2, 1, 2, 2)
    body = "qnn.batch_matmul(%x, %y, 0, 0, 1f, 1f)"
    expected = [[[5, 7], [23, 33]]]
    assert run(body, x=x, y=y).tolist() == expected
    assert interpret(program_text(body, x=x, y=y), {"x": x, "y": y}) == [expected]
