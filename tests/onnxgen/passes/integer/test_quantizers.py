"""The operators between the products of a quantized network."""

from unittest import mock

import numpy as np
import pytest

from onnxgen.ir.dtypes import F32, I32
from onnxgen.passes.integer.quantizers import Quantizer
from tests.support.graphs import build, normal
from tests.support.quantized import codes, dequantize, kernels, quantize, quantized
from tests.support.rewrites import cases

TYPES = pytest.mark.parametrize("dtype", [np.int8, np.uint8])


@TYPES
@pytest.mark.parametrize(
    ("body", "kernel"),
    [
        ("qnn.add(%x, %y, 0.3f, 20, 0.4f, 9, 0.7f, 31)", "QLinearAdd"),
        ("qnn.mul(%x, %y, 0.03f, 20, 0.4f, 9, 1.7f, 31)", "QLinearMul"),
        ("qnn.subtract(%x, %y, 0.3f, 20, 0.4f, 9, 0.7f, 101)", "QuantizeLinear"),
        ("qnn.concatenate((%x, %y), (0.3f, 0.4f), (20, 9), 0.4f, 9, axis=2)", "QuantizeLinear"),
    ],
)
def test_two_operands(body, kernel, dtype):
    model = quantized(body, x=codes(dtype, 2, 6, 5, 4), y=codes(dtype, 2, 6, 5, 4, seed=1))
    assert kernels(model)[kernel] == 1
    assert not {"BitShift", "Floor"} & set(model.ops)


@TYPES
@pytest.mark.parametrize(
    "body",
    [
        "qnn.sigmoid(%x, 0.03f, 60, 0.005f, 0)",
        "qnn.hardswish(%x, 0.03f, 60, 0.02f, 20)",
        "qnn.leaky_relu(%x, 0.3f, 60, 0.4f, 20, alpha=0.1f)",
        "qnn.avg_pool2d(%x, 0.3f, 60, 0.4f, 20, pool_size=[3, 2], padding=[1, 1])",
        'qnn.requantize(%x, 0.3f, 60, 0.4f, 20, out_dtype="int8")',
        "qnn.add(%x, %c, 0.3f, 20, 0.4f, 9, 0.7f, 31)",
    ],
)
def test_one_operand(body, dtype):
    weights = {"c": codes(dtype, 6, 1, 1)} if "%c" in body else {}
    quantized(body, weights, x=codes(dtype, 2, 6, 5, 4))


def test_pools_joins_and_views_work_on_the_codes():
    body = """
      %0 = qnn.dequantize(qnn.quantize(%x, 0.02f, 3, out_dtype="int8"), 0.02f, 3);
      %1 = nn.max_pool2d(nn.pad(%0, 0f, pad_width=[[0, 0], [1, 0], [0, 0], [0, 0]]),
        pool_size=[2, 2]);
      %2 = nn.upsampling(concatenate((%1, %1), axis=1), scale_h=2f, scale_w=2f);
      qnn.quantize(nn.relu(transpose(%2, axes=[0, 3, 1, 2])), 0.02f, 3, out_dtype="int8")"""
    ran = kernels(quantized(body, x=normal(1, 4, 6, 6), levels=0))
    assert ran["QuantizeLinear"] == 1
    assert not {"DequantizeLinear", "Mul"} & set(ran)


def test_a_quantizer_reaches_products_through_a_pool_and_a_join():
    body = """
      %0 = qnn.dequantize(%x, 0.01f, 120);
      %1 = nn.conv2d(%0, qnn.dequantize(%v, 0.002f, 0));
      %2 = nn.relu(nn.conv2d(%0, qnn.dequantize(%w, 0.003f, 0)));
      %3 = nn.max_pool2d(concatenate((%1, %2), axis=1), pool_size=[2, 2]);
      qnn.quantize(%3, 0.02f, 50, out_dtype="uint8")"""
    weights = {"v": codes(np.int8, 8, 4, 3, 3), "w": codes(np.int8, 5, 4, 3, 3)}
    assert kernels(quantized(body, weights, x=codes(np.uint8, 1, 4, 7, 7)))["QLinearConv"] == 2


@pytest.mark.parametrize("shape", [(6, 1, 1), (4,)])
def test_a_batch_norm_in_integers_is_a_depthwise_kernel(shape):
    """As `relay.quantize` leaves one that it could not fold."""
    body = """%0 = nn.relu(add(multiply(cast(%x, dtype="int32"), %g), %b));
      cast(clip(right_shift(add(%0, 64), 7), a_min=-127f, a_max=127f), dtype="int8")"""
    weights = {"g": codes(np.int32, *shape, limit=200), "b": codes(np.int32, *shape, limit=4000)}
    weights["g"].flat[0] = 0
    assert kernels(quantized(body, weights, x=codes(np.int8, 2, 6, 5, 4)))["QLinearConv"] == 1


@pytest.mark.parametrize(
    "body",
    [
        'cast(multiply(cast(%x, dtype="int32"), 3), dtype="int8")',
        "add(%x, %x)",
        'cast(clip(cast(add(%x, 100i8), dtype="int32"), a_min=0f, a_max=99f), dtype="int8")',
        'cast(clip(multiply(cast(%x, dtype="float32"), 0.3f), a_min=-9f, a_max=99f), dtype="int8")',
        'cast(clip(multiply(right_shift(cast(%x, dtype="int32"), 3), 7), a_min=-99f, a_max=99f),'
        ' dtype="int8")',
    ],
)
def test_wrapping_truncating_and_coarse_rounding_are_kept(body):
    source = 'qnn.quantize(%y, 0.03f, 0, out_dtype="int8")'
    quantized(f"%x = {source}; {body}".replace("%x", "%0"), y=normal(400), levels=0)


@pytest.mark.parametrize(
    "middle",
    [
        "nn.space_to_depth(%0, block_size=2)",
        "multiply(nn.relu(add(%0, %c)), %c)",
        "maximum(%0, %c)",
    ],
)
def test_what_has_no_kernel_for_bytes(middle):
    body = f"""%0 = qnn.dequantize(%x, 0.02f, 99);
      qnn.quantize({middle}, 0.02f, 99, out_dtype="uint8")"""
    quantized(body, {"c": normal(6, 1, 1)} if "%c" in body else {}, x=codes(np.uint8, 2, 6, 4, 4))


Q, FLOATS = codes(np.uint8, 1, 2, 20, 4), 200 * normal(1, 2, 20, 4)
WHOLE, COLUMNS = FLOATS.astype(I32), np.float32([3, 4, 5, 6])
ROWS = np.int32([-99, 2**31 - 100]).reshape(2, 1, 1, 1, 1)


@cases(
    {
        "halves": (lambda b, x: b.Mul(b.Round(x), 0.5), FLOATS, FLOATS.round() / 2, (0, 99)),
        "nothing is rounded": (lambda b, x: x, WHOLE, WHOLE, (0, 99)),
        "below int8": (lambda b, x: b.Round(x), FLOATS, FLOATS.round(), (-200, 0)),
        "above uint8": (lambda b, x: b.Round(x), FLOATS, FLOATS.round(), (0, 300)),
    }
)
def test_a_shared_clip_that_is_no_quantizer_stays_exact(case):
    before, x, unclipped, limits = case

    def graph(b, x, q):
        clipped = b.Clip(before(b, x), *limits)
        return [clipped, b.Abs(clipped), dequantize(b, q)]

    model = build(graph, x, Q, quantize="int8", optimize=False)
    assert model.ops["QuantizeLinear"] == 0
    np.testing.assert_array_equal(model(x, Q)[0], unclipped.clip(*limits))


@cases(
    {
        "it may wrap": (lambda b, q, y, n: (q, ROWS), Q + ROWS, 3),
        "floats": (lambda b, q, y, n: (b.cast(q, F32), y), Q + FLOATS, 3),
        "a clipped term": (lambda b, q, y, n: (q, b.Clip(n, -99, 99)), Q + WHOLE.clip(-99, 99), 3),
        "a scale for each column": (
            lambda b, q, y, n: (q, b.BitwiseAnd(n, 63)),
            Q + (WHOLE & 63),
            COLUMNS,
        ),
    }
)
def test_a_sum_that_no_kernel_takes_is_quantized_afterwards(case):
    terms, total, scale = case
    sums = []

    def graph(b, q, y, n):
        sums.append(b.Add(*terms(b, b.cast(q, I32), y, n)))
        return quantize(b, sums[0], scale)

    model = build(graph, Q, FLOATS, WHOLE, quantize="int8", optimize=False)
    assert sums[0].node.alive
    np.testing.assert_allclose(
        model(Q, FLOATS, WHOLE), (total / scale + 128).clip(0, 255), atol=0.51
    )


def test_a_pool_with_indices_runs_once():
    def graph(b, x):
        pooled, indices = b.multi("MaxPool", x, outputs=2, kernel_shape=[20, 4])
        return [quantize(b, pooled, 8), indices]

    model = build(graph, FLOATS, quantize="int8")
    assert model.ops["MaxPool"] == 1
    np.testing.assert_allclose(model(FLOATS)[0][..., 0, 0], FLOATS.max((2, 3)) / 8 + 128, atol=0.51)


def test_the_casts_that_the_rule_emits_are_not_rewritten_again():
    def graph(b, q):
        return quantize(b, b.Max(dequantize(b, q), COLUMNS), 0.125, 100)

    with mock.patch.object(Quantizer, "faster", autospec=True, side_effect=Quantizer.faster) as spy:
        model = build(graph, Q, quantize="int8")
    assert spy.call_count == 1
    np.testing.assert_array_equal(model(Q), np.maximum(Q, 8 * COLUMNS + 100))
