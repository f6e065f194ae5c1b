"""What the Core ML provider would mishandle, or leave to the CPU."""

import numpy as np
import pytest

from onnxgen.ir.dtypes import F16
from tests.support.graphs import build, normal

X, W, BIAS = normal(3, 40), normal(40, 50), normal(50)


def attributes(node):
    return {found.name: found.i or list(found.ints) for found in node.attribute}


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda b, x: b.Add(b.MatMul(x, W), BIAS), X @ W + BIAS),
        (lambda b, x: b.Gemm(x, W, BIAS, alpha=2.0), 2 * X @ W + BIAS),
        (lambda b, x: b.Add(b.MatMul(x, W), b.MatMul(b.Relu(x), W)), (X + X.clip(0)) @ W),
    ],
)
def test_weights_are_stored_with_one_row_for_each_output(function, expected):
    model = build(function, X, target="coreml")
    graph = model.compiled.model.graph
    stored = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    products = [node for node in graph.node if node.op_type in ("Gemm", "MatMul")]
    assert products
    for node in products:
        assert (attributes(node), stored[node.input[1]]) == ({"transB": 1}, [50, 40])
    np.testing.assert_allclose(model(X), expected, atol=1e-4)


@pytest.mark.parametrize(("attrs", "expected"), [({}, [1, 4, 4]), ({"pads": [1, 0]}, [4, 4])])
def test_a_transposed_convolution_always_has_pads(attrs, expected):
    x = np.float32([[[1, 2]]])
    model = build(lambda b, value: b.ConvTranspose(value, x, **attrs), x, target="coreml")
    assert attributes(model.compiled.model.graph.node[0])["pads"] == [0, 0]
    assert model(x).tolist() == [[expected]]


@pytest.mark.parametrize(
    ("function", "flexible", "left"),
    [
        (lambda b, x: b.Reshape(x, [-1, 20]), [3], ["Reshape"]),
        (lambda b, x: b.slice(x, 1, 0, 5), [3], ["Slice"]),
        (lambda b, x: b.Reshape(b.slice(x, 1, 0, 5), [-1]), [], []),
        (lambda b, x: b.cast(x, F16), [], ["Cast"]),
        (lambda b, x: b.cast(b.Tanh(x), F16), [], []),
    ],
)
def test_fallbacks_are_warned_of(function, flexible, left):
    model = build(function, X, flexible=flexible, target="coreml")
    assert [warning.split("leave ")[1].split()[0] for warning in model.warnings] == left


@pytest.mark.parametrize("padding", [{}, {"auto_pad": "VALID"}])
@pytest.mark.parametrize(("op", "expected"), [("Conv", 16), ("MaxPool", 7), ("AveragePool", 4)])
def test_every_window_has_pads(op, expected, padding):
    x = np.float32([[[[1, 3], [5, 7]]]])
    weights = [np.ones_like(x)] * (op == "Conv")
    attrs = {"kernel_shape": [2, 2], **padding}
    model = build(lambda b, value: b.op(op, value, *weights, **attrs), x, target="coreml")
    (node,) = model.compiled.model.graph.node
    assert attributes(node) == {"kernel_shape": [2, 2], "pads": [0] * 4}
    assert model(x).item() == expected


def test_an_integer_quotient_does_not_depend_on_how_the_provider_rounds():
    x, y = np.int32([7, -7, 7, -7, -6, -1]), np.int32([2, 2, -2, -2, 2, 5])
    model = build(lambda b, x, y: b.Div(x, y), x, y, target="coreml")
    assert model.ops["Mod"] == 1
    assert model(x, y).tolist() == [3, -3, -3, 3, -3, 0]


@pytest.mark.parametrize(("dtype", "warnings"), [(np.int64, 1), (np.int32, 0)])
def test_int64_arithmetic_is_warned_of(dtype, warnings):
    model = build(lambda b, x: b.Add(b.Mul(x, x), x), np.ones(3, dtype), target="coreml")
    assert ["int64 Add, Mul in int32" in text for text in model.warnings] == [True] * warnings
