"""Convolutions and matrix products in integer kernels."""

import numpy as np
import pytest
from onnx import TensorProto

from onnxgen.ir.dtypes import F32, I32
from tests.support import mil_programs as mil
from tests.support.graphs import build, normal
from tests.support.quantized import FLOAT_PRODUCTS, codes, dequantize, kernels, quantize, quantized
from tests.support.relay_programs import convert, program_text
from tests.support.rewrites import cases, first_rows

BIAS, SCALES = codes(np.int32, 8, limit=9000), np.linspace(0.001, 0.003, 8, dtype=np.float32)
NHWC = 'data_layout="NHWC", kernel_layout="HWIO", out_dtype="int32"'
TFLITE = f"""
  %0 = qnn.conv2d(%x, %w, -3, 0, 1f, %s, strides=[2, 2], padding=[0, 0, 1, 1], {NHWC});
  %1 = nn.bias_add(%0, %b, axis=3);
  %2 = qnn.requantize(%1, %s, 0, 1f, -20, axis=3, out_dtype="int8");
  clip(%2, a_min=-20f, a_max=90f)"""
PYTORCH = """
  %0 = nn.pad(%x, 120f, pad_width=[[0, 0], [0, 0], [1, 1], [1, 1]]);
  %1 = qnn.conv2d(%0, %w, 120, 0, 1f, %s, out_dtype="int32");
  %2 = qnn.requantize(nn.bias_add(%1, %b), %s, 0, 1f, 99, axis=1, out_dtype="int32");
  cast(clip(%2, a_min=0f, a_max=255f), dtype="uint8")"""
CANONICAL = f"""
  %0 = nn.pad(%x, -3, pad_width=[[0, 0], [1, 1], [1, 1], [0, 0]]);
  %1 = subtract(nn.conv2d(%0, %w, {NHWC}), %b);
  %2 = add(-20, fixed_point_multiply(%1, multiplier=1518500250, shift=-8));
  cast(clip(%2, a_min=-128f, a_max=127f), dtype="int8")"""
LEGALIZED = f"""
  %0 = subtract(cast(%x, dtype="int16"), -3i16);
  %1 = nn.conv2d(%0, cast(%w, dtype="int16"), padding=[1, 1, 1, 1], {NHWC});
  %2 = fixed_point_multiply(add(%1, %b), multiplier=1518500250, shift=-8);
  cast(clip(%2, a_min=-128f, a_max=127f), dtype="int8")"""
SHIFTED = f"""
  %0 = nn.relu(add(nn.conv2d(%x, %w, {NHWC}), left_shift(%b, 1)));
  cast(clip(right_shift(add(%0, 256), 9), a_min=-127f, a_max=127f), dtype="int8")"""
FAKE_QUANTIZED = """
  %0 = nn.conv2d(qnn.dequantize(%x, 0.1f, 120), qnn.dequantize(%w, %s, 0, axis=0), padding=[1, 1]);
  qnn.quantize(nn.relu(%0), 0.1f, 7, out_dtype="uint8")"""
LAST, FIRST = codes(np.int8, 2, 7, 6, 4), codes(np.uint8, 2, 4, 7, 6)
HWIO, OIHW = codes(np.int8, 3, 3, 4, 8), codes(np.int8, 8, 4, 3, 3)


def used(body, **weights):
    return {name: array for name, array in weights.items() if f"%{name}" in body}


def stored_types(model):
    tensors = [tensor for tensor in model.compiled.model.graph.initializer if len(tensor.dims) > 1]
    return {TensorProto.DataType.Name(tensor.data_type).lower() for tensor in tensors}


@pytest.mark.parametrize("target", ["cpu", "portable"])
@pytest.mark.parametrize("body", [TFLITE, PYTORCH, CANONICAL, LEGALIZED, SHIFTED, FAKE_QUANTIZED])
def test_every_form_of_a_layer_becomes_one_kernel(body, target):
    x, w = (LAST, HWIO) if "NHWC" in body else (FIRST, OIHW)
    weights = used(body, w=w, b=BIAS, s=SCALES)
    model = quantized(body, weights, x=x, options={"target": target})
    ran = kernels(model)
    assert ran["QLinearConv"] == 1
    assert not {"Pad", "ConvInteger", "Mul", *FLOAT_PRODUCTS} & set(ran)
    assert (model.compiled.fusions, model.warnings) == ({"integer_layer": 1}, [])


@pytest.mark.parametrize("options", [{"optimize": False}, {"opset": 17}, {"precision": "fp16"}])
def test_other_options_and_flexible_sizes(options):
    weights = {"w": HWIO, "b": BIAS, "s": SCALES}
    model = quantized(TFLITE, weights, x=LAST, flexible=[2, 7], options=options)
    assert kernels(model)["QLinearConv"] == 1


def test_without_the_flag_the_result_is_exact():
    weights = {"w": HWIO, "b": BIAS, "s": SCALES}
    model = quantized(TFLITE, weights, x=LAST, levels=0, options={"quantize": None})
    assert "QLinearConv" not in kernels(model)


def layer(product):
    return f'qnn.requantize({product}, 1f, 0, 32768f, 128, out_dtype="uint8")'


@pytest.mark.parametrize(
    ("product", "shapes"),
    [
        ('qnn.conv2d(%x, %w, 0, 0, 1f, 1f, out_dtype="int32")', [(1, 64, 3, 3), (32, 64, 1, 1)]),
        ('qnn.dense(%x, %w, 0, 0, 1f, 1f, out_dtype="int32")', [(3, 64), (32, 64)]),
    ],
)
@pytest.mark.parametrize(("largest", "stored"), [(64, "int8"), (65, "uint8"), (127, "uint8")])
def test_sums_cannot_saturate(product, shapes, largest, stored):
    """On x86 without VNNI, 255 * (w0 + w1) must fit int16 if the weights are int8."""
    rows = np.linspace(-largest, largest, 32).astype(np.int8)
    w = np.broadcast_to(rows.reshape(-1, *[1] * (len(shapes[1]) - 1)), shapes[1])
    model = quantized(layer(product), {"w": w}, x=np.full(shapes[0], 255, np.uint8))
    assert stored_types(model) == {stored}


def test_codes_after_a_relu_leave_room_for_any_int8_weight():
    body = 'qnn.dense(qnn.quantize(nn.relu(%x), 1f, 0, out_dtype="int8"), %w, 0, 0, 1f, 1f)'
    w = np.repeat(np.linspace(-128, 127, 32).astype(np.int8), 64).reshape(32, 64)
    model = quantized(layer(body), {"w": w}, x=np.full((3, 64), 500, np.float32))
    assert stored_types(model) == {"int8"}


@pytest.mark.parametrize("channels", [16, 20])
def test_depthwise_kernels_take_any_int8_weight(channels):
    w = np.linspace(-128, 127, channels).astype(np.int8).repeat(9).reshape(-1, 1, 3, 3)
    body = layer(f"qnn.conv2d(%x, %w, 0, 0, 1f, 1f, groups={channels})").replace("32768", "4096")
    model = quantized(body, {"w": w}, x=np.full((1, channels, 4, 4), 255, np.uint8))
    assert stored_types(model) == {"int8"}


def test_weights_with_a_zero_point():
    body = layer("qnn.conv2d(%x, %w, 120, 140, 1f, 1f, padding=[1, 1])").replace("32768", "700")
    assert kernels(quantized(body, {"w": codes(np.uint8, 8, 4, 3, 3)}, x=FIRST))["QLinearConv"]


@pytest.mark.parametrize("scale", [0, 1e-12, -0.002])
def test_a_channel_with_an_odd_scale(scale):
    body = """%0 = multiply(cast(qnn.conv2d(%x, %w, 120, 0, 1f, 1f), dtype="float32"), %s);
      qnn.quantize(add(%0, 33f), 1f, 100, out_dtype="uint8")"""
    weights = {"w": OIHW, "s": np.float32([scale, *SCALES[1:]]).reshape(8, 1, 1)}
    assert kernels(quantized(body, weights, x=FIRST))["QLinearConv"]


def test_dense_and_batch_matmul():
    body = """%0 = nn.bias_add(qnn.dense(%x, %w, 5, 0, 1f, %s), %b, axis=-1);
      qnn.requantize(%0, %s, 0, 1f, -7, out_dtype="int8")"""
    weights = {"w": codes(np.int8, 8, 24), "s": SCALES, "b": BIAS}
    assert kernels(quantized(body, weights, x=codes(np.int8, 2, 5, 24)))["QGemm"] == 1
    body = """%0 = qnn.batch_matmul(%x, %y, 5, -9, 1f, 1f, transpose_b=True);
      qnn.requantize(%0, 0.002f, 0, 1f, -7, out_dtype="int8")"""
    model = quantized(body, x=codes(np.int8, 2, 5, 24), y=codes(np.int8, 2, 6, 24))
    assert kernels(model)["QLinearMatMul"] == 1


def test_layers_that_share_a_weight_store_it_once():
    step = 'qnn.requantize(qnn.dense({}, %w, 0, 0, 1f, 1f), 1f, 0, 900f, 0, out_dtype="int8")'
    body, w = step.format(step.format("%x")), codes(np.int8, 96, 96)
    model = quantized(body, {"w": w}, x=codes(np.int8, 3, 96), levels=2)
    assert model.ops["Gemm"] == 2
    assert model.file_bytes < 1.5 * w.size


def w8a8(middle, shape, weight, result):
    """A MIL program: quantize, dequantize, and then `middle`, which makes `y` from `r` and `w`."""
    x, scale = normal(*shape), np.linspace(0.002, 0.004, len(weight), dtype=np.float32)
    parts = f"quantized_data = {mil.literal(weight)}, scale = {mil.literal(scale)}"
    zero, step = mil.literal(np.int8(0)), mil.literal(1 / 32)
    statements = f"""
      {mil.type_of(weight, element="fp32")} w = constexpr_affine_dequantize()[{parts},
        zero_point = {zero}, axis = {mil.literal(0)}];
      {mil.type_of(x, element="int8")} q = quantize(input = x, scale = {step},
        output_dtype = {mil.literal("int8")});
      {mil.type_of(x)} r = dequantize(input = q, scale = {step});
      {middle.format(type=mil.type_of(np.zeros(result, np.float32)), step=step)}"""
    model = mil.convert(mil.program(statements, {"x": x}), quantize="int8")
    rounded = np.clip(np.rint(x * 32), -128, 127) / 32
    return model, x, rounded, (weight.T * scale).T


def test_a_linear_layer_whose_result_stays_float():
    middle = "{type} y = linear(x = r, weight = w);"
    model, x, rounded, w = w8a8(middle, (2, 5, 24), codes(np.int8, 8, 24), (2, 5, 8))
    np.testing.assert_allclose(model(x), rounded @ w.T, atol=1e-5)
    assert not FLOAT_PRODUCTS & set(kernels(model))


def test_a_convolution_between_quantize_and_dequantize():
    middle = """{type} c = conv(x = r, weight = w);
      tensor<int8, [1, 8, 5, 5]> y = quantize(input = c, scale = {step},
        output_dtype = tensor<string, []>("int8"));"""
    model, x, rounded, w = w8a8(middle, (1, 24, 5, 5), codes(np.int8, 8, 24, 1, 1), (1, 8, 5, 5))
    want = np.clip(np.einsum("nchw,oc->nohw", rounded, w[..., 0, 0]) * 32, -128, 127)
    assert np.abs(model(x) - want).max() < 0.501
    assert kernels(model)["QLinearConv"] == 1


@pytest.mark.parametrize(
    ("middle", "weight", "reason"),
    [
        ("tanh(nn.conv2d(%0, %1))", OIHW, "its result goes to Tanh"),
        ("nn.conv2d_transpose(%0, %1)", codes(np.int8, 4, 8, 3, 3), "transposed convolution"),
    ],
)
def test_what_does_not_fit_stays_in_floats_and_says_why(middle, weight, reason):
    body = f"""%0 = qnn.dequantize(%x, 0.01f, 120); %1 = qnn.dequantize(%w, 0.002f, 0);
      qnn.quantize({middle}, 0.02f, 128, out_dtype="uint8")"""
    model = quantized(body, {"w": weight}, x=FIRST)
    assert [reason in found for found in model.declined] == [True]
    assert "QLinearConv" not in kernels(model)  # The runtime has not quantized the weight itself.


def test_a_large_quantized_network_gets_a_hint():
    def hints(channels, **options):
        w, x = codes(np.int8, channels, channels, 3, 3), codes(np.uint8, 1, channels, 20, 20)
        text = program_text(layer("qnn.conv2d(%x, %w, 0, 0, 1f, 1f)"), x=x, w=w)
        return convert(text, {"w": w}, **options).hints

    assert "--quantize int8" in hints(48)[0]
    assert hints(4) == hints(48, quantize="int8") == hints(48, target="cuda") == []


def test_a_shift_keeps_its_ties():
    body = SHIFTED.replace("256), 9", "4), 3").replace("nn.relu", "")
    weights = {"w": codes(np.int8, 3, 3, 4, 8, limit=1), "b": codes(np.int32, 8, limit=50)}
    assert kernels(quantized(body, weights, x=LAST, levels=0))["QLinearConv"] == 1


def test_a_clipped_result_that_is_also_used_as_int32():
    """`relay.quantize` feeds a residual sum in this way."""
    body = f"""
      %0 = clip(round(multiply(%x, 40f)), a_min=-127f, a_max=127f);
      %1 = nn.conv2d(cast(%0, dtype="int8"), %w, padding=[1, 1], {NHWC});
      %2 = clip(right_shift(add(%1, 256), 9), a_min=-127f, a_max=127f);
      %3 = add(cast(cast(%2, dtype="int8"), dtype="int32"), cast(%0, dtype="int32"));
      cast(clip(%3, a_min=-127f, a_max=127f), dtype="int8")"""
    ran = kernels(quantized(body, {"w": codes(np.int8, 3, 3, 4, 4)}, x=normal(1, 5, 5, 4)))
    assert (ran["QuantizeLinear"], ran["QLinearConv"], ran["QLinearAdd"]) == (1, 1, 1), ran


def test_integer_weights_that_are_wider_than_a_byte_do_not_wrap():
    body = layer('nn.dense(cast(%x, dtype="int16"), %w, out_dtype="int32")')
    x, w = codes(np.uint8, 5, 24), codes(np.int16, 8, 24, limit=1000)
    model = quantized(body, {"w": w}, x=x)
    np.testing.assert_allclose(model(x), x.astype(I32) @ w.T / 32768 + 128, atol=0.51)
    assert ["do not fit" in reason for reason in model.declined] == [True]


Q = codes(np.uint8, 2, 24, 24) | 1
X, FLOATS = (Q - 100.0) / 8, normal(2, 24, 24) / 4
W, CODES, COLUMNS = normal(24, 24) / 4, codes(np.int8, 24, 24), np.arange(1, 25, dtype=F32)
INFINITE = np.where(COLUMNS == 1, np.inf, COLUMNS)


def pointwise(b, x, weight, bias=None):
    weight = b.constant(weight) if isinstance(weight, np.ndarray) else weight
    return b.Conv(x, b.unsqueeze(weight, [2]), bias)


def check_declined(graph, expected, reason, atol):
    """`graph` takes the codes Q, what they stand for, and a float input."""
    model = build(
        lambda b, q, y: graph(b, q, dequantize(b, q), y), Q, FLOATS, quantize="int8", optimize=False
    )
    assert reason in model.declined[0]
    np.testing.assert_allclose(model(Q, FLOATS), expected, atol=atol)


@cases(
    {
        "a float factor": (lambda b, q, x, y: b.MatMul(x, y), X @ FLOATS, "is not quantized"),
        "a batch of weights": (lambda b, q, x, y: b.MatMul(x, FLOATS), X @ FLOATS, "one matrix"),
        "an empty weight": (lambda b, q, x, y: b.MatMul(x, W[:, :0]), X[..., :0], "not a constant"),
        "a weight that is an input": (
            lambda b, q, x, y: pointwise(b, x, b.Gather(y, 0)),
            FLOATS[0] @ X,
            "weight is not a constant",
        ),
        "a weight of unknown size": (
            lambda b, q, x, y: b.MatMul(x, first_rows(b, b.constant(W), 24)),
            X @ W,
            "weight is not a constant",
        ),
        "a zero point for each column": (
            lambda b, q, x, y: b.Mul(
                b.cast(b.MatMulInteger(b.Div(q, 2), CODES, None, np.int8(COLUMNS)), F32), 0.002
            ),
            Q // 2 @ (CODES - COLUMNS) * 0.002,
            "zero point is not a constant",
        ),
        "an infinite bias": (
            lambda b, q, x, y: pointwise(b, x, W, INFINITE),
            W @ X + INFINITE[:, None],
            "finite",
        ),
        "an infinite weight": (
            lambda b, q, x, y: b.MatMul(x, np.diag(INFINITE)),
            X * INFINITE,
            "finite",
        ),
        "two activations, and a scale for each column": (
            lambda b, q, x, y: b.Div(b.MatMul(x, x), 10 * COLUMNS),
            X @ X / (10 * COLUMNS),
            "no single scale",
        ),
        "two activations, and a scale of zero": (
            lambda b, q, x, y: b.Mul(b.MatMul(x, x), 0.0),
            0 * X,
            "no single scale",
        ),
    }
)
def test_a_product_that_no_kernel_takes_is_quantized_afterwards(case):
    graph, expected, reason = case
    check_declined(
        lambda b, *inputs: quantize(b, graph(b, *inputs)),
        (expected + 128).clip(0, 255),
        reason,
        0.51,
    )


@cases(
    {
        "int32 sums": (lambda b, q, x, y: b.MatMulInteger(q, Q[0]), Q.astype(I32) @ Q[0]),
        "a float factor": (lambda b, q, x, y: b.MatMul(x, y), X @ FLOATS),
    }
)
def test_a_product_that_is_an_output_stays_as_it_is(case):
    check_declined(*case, "its result goes to an output", 1e-4)


def check_layer(graph, expected):
    model = build(
        lambda b, q: quantize(b, graph(b, dequantize(b, q))), Q, quantize="int8", optimize=False
    )
    np.testing.assert_allclose(model(Q), (expected + 128).clip(0, 255), atol=1)
    return model


def test_biases_beyond_int32_are_added_after_the_kernel():
    w, bias = 1e-5 * np.sign(W), 9 * COLUMNS - 110
    assert "QLinearConv" not in kernels(
        check_layer(lambda b, x: pointwise(b, x, w, bias), w @ X + bias[:, None])
    )


def test_a_pad_that_crops_is_no_padding_of_the_convolution():
    model = check_layer(lambda b, x: pointwise(b, b.Pad(x, [0, 0, -2, 0, 0, 0]), W), W @ X[..., 2:])
    assert (model.ops["Pad"], kernels(model)["QLinearConv"]) == (1, 1)


def test_a_weight_without_a_stated_scale_gets_a_new_one():
    w = normal(24, 400) / 4
    model = check_layer(lambda b, x: b.MatMul(x, b.Neg(b.constant(w))), X @ -w)
    assert kernels(model)["QGemm"] == 1


def test_a_float_product_in_a_quantized_network_is_not_reported():
    model = build(lambda b, x: quantize(b, b.MatMul(x, W)), FLOATS, quantize="int8", optimize=False)
    assert not any("quantized" in reason for reason in model.declined)
    np.testing.assert_allclose(model(FLOATS), FLOATS @ W + 128, atol=0.51)
