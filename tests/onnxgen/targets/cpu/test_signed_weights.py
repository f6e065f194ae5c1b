"""The runtime chooses the type of a source's own 8-bit weights as it loads the model."""

import numpy as np
import pytest
from onnx import TensorProto

from onnxgen.ir.dtypes import I32
from onnxgen.targets.cpu import signed_weights
from tests.support.graphs import build
from tests.support.quantized import FLOAT_PRODUCTS, codes, kernels, optimized, quantized
from tests.support.rewrites import cases, check_rules

CPU = {"target": "cpu"}
CONVOLUTION = 'qnn.conv2d(%x, %w, 0, 0, 1f, 1f, out_dtype="int32")'
PRODUCT = 'qnn.dense(%x, %w, 0, 0, 1f, 1f, out_dtype="int32")'


def requantized(sums, scale):
    return f'qnn.requantize({sums}, 1f, 0, {scale}f, 128, out_dtype="uint8")'


# The sums, whether they are requantized, the shapes of the input and the weight, and the kernel.
LAYERS = {
    "convolution": (CONVOLUTION, True, (1, 16, 3, 3), (32, 16, 1, 1), "QLinearConv"),
    "product": (PRODUCT, True, (3, 16), (32, 16), "QGemm"),
    "float result": (PRODUCT, False, (3, 16), (32, 16), "MatMulInteger"),
}


def converted(case, highest_input, **options):
    sums, is_requantized, x_shape, shape, _ = case
    rows = np.linspace(-127, 127, 32).astype(np.int8).reshape(-1, *[1] * (len(shape) - 1))
    body = requantized(sums, 32 * highest_input) if is_requantized else sums
    x = np.full(x_shape, highest_input, np.uint8)
    return quantized(body, {"w": np.broadcast_to(rows, shape)}, x=x, options=CPU | options)


def weight_types(graph):
    return [tensor.data_type for tensor in graph.initializer if np.prod(tensor.dims) == 32 * 16]


@cases(LAYERS)
def test_the_choice_is_folded_at_load_and_nothing_saturates(case):
    model = converted(case, 255)
    assert model.ops["If"] == 1
    assert weight_types(model.compiled.model.graph) == [TensorProto.UINT8]
    assert kernels(model)[case[-1]] == 1
    assert not {"If", "BitwiseXor", *FLOAT_PRODUCTS} & set(kernels(model))


@cases(LAYERS)
@pytest.mark.parametrize(("answer", "loaded"), [(0, TensorProto.UINT8), (1, TensorProto.INT8)])
def test_both_branches_give_the_same_result(monkeypatch, case, answer, loaded):
    """The inputs are too small to saturate, so that both can run on any processor."""
    monkeypatch.setattr(signed_weights, "_sums_are_exact", lambda b: b.constant(bool(answer)))
    model = converted(case, 100)
    assert weight_types(optimized(model)) == [loaded]
    assert kernels(model)[case[-1]] == 1


@pytest.mark.parametrize("options", [{"target": "portable"}, {"opset": 17}])
def test_other_models_keep_to_uint8(options):
    assert not converted(LAYERS["convolution"], 255, **options).ops["If"]


X, ZERO = codes(np.uint8, 3, 16, limit=100), np.uint8(128)
WEIGHT = codes(np.uint8, 16, 16)
NEAR_MISSES = {
    "a small weight": (WEIGHT[:, :2], ZERO, lambda b, x, w, zero: (w, 0, zero)),
    "an int8 weight": (WEIGHT.view(np.int8), np.int8(0), lambda b, x, w, zero: (w, 0, zero)),
    "no zero point": (WEIGHT, 0, lambda b, x, w, zero: (w,)),
    "a zero point for each column": (WEIGHT, ZERO, lambda b, x, w, z: (w, 0, np.full(16, z))),
    "a zero point at run time": (
        WEIGHT,
        ZERO,
        lambda b, x, w, zero: (w, b.Min(b.reduce("ReduceMin", x, [0, 1], False), 0), zero),
    ),
}


@cases(NEAR_MISSES)
def test_other_products_stay(case):
    weight, zero, operands = case
    want = X.astype(int) @ (weight.astype(int) - zero)

    def graph(b, x):
        return b.MatMulInteger(x, *operands(b, x, b.constant(weight), zero))

    check_rules(signed_weights.RULES, graph, [X], want)


def test_a_table_that_no_layer_reads_stays():
    def graph(b, x):
        return b.Add(x, b.cast(b.DequantizeLinear(WEIGHT, 1.0, ZERO), I32))

    model = build(graph, np.zeros((16, 16), np.int32), optimize=False, **CPU)
    assert not model.ops["If"]


def test_a_weight_without_a_zero_point_stays():
    def graph(b, x):
        return b.Gemm(x, b.DequantizeLinear(WEIGHT, 1.0))

    x = X.astype(np.float32)
    check_rules(signed_weights.RULES, graph, [x], x @ WEIGHT, atol=0.01 * (x @ WEIGHT).max())
