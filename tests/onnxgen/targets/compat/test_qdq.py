"""Quantized networks, against the same arithmetic in NumPy."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime.quantization import quantize_dynamic

from onnxgen.ir.dtypes import F32
from onnxgen.output.writer import write
from onnxgen.targets.compat import qdq
from tests.support.graphs import build, normal
from tests.support.near_misses import fires
from tests.support.quantized import codes, dequantize, quantize

X = normal(1, 8, 5, 5)
WEIGHTS = [
    codes(np.int8, 8, 8, 1, 1, seed=seed, limit=127)
    * np.linspace(1e-3, 4e-3, 8, dtype=F32)[:, None, None, None]
    for seed in range(3)
]
BIAS = normal(8) / 4


class InNumpy:
    def rounded(self, x, scale, zero):
        return (np.clip(np.rint(x / scale) + zero, 0, 255) - zero) * scale

    def layer(self, x, weight):
        return np.einsum("oi,nihw->nohw", weight[..., 0, 0], x) + BIAS[:, None, None]

    def add(self, x, y):
        return x + y

    def clip(self, x, high):
        return np.clip(x, 0, high)


class InGraph:
    def __init__(self, b):
        self.b, self.add = b, b.Add

    def rounded(self, x, scale, zero):
        return dequantize(self.b, quantize(self.b, x, scale, zero), scale, zero)

    def layer(self, x, weight):
        peaks = np.abs(weight).max((1, 2, 3), keepdims=True)
        scales = self.b.constant(np.linspace(1e-3, 4e-3, 8).reshape(peaks.shape), F32)
        levels = self.b.constant(np.rint(weight / self.b.known(scales)), F32)
        return self.b.Conv(x, self.b.Mul(levels, scales), BIAS)

    def clip(self, x, high):
        return self.b.Clip(x, 0, high) if high else self.b.Relu(x)


def network(n, x, high=None):
    x = n.rounded(x, 0.03, 120)
    x = n.rounded(n.clip(n.layer(x, WEIGHTS[0]), high), 0.02, 30)
    for weight, scale in zip(WEIGHTS[1:], (0.04, 0.05), strict=True):
        x = n.rounded(n.add(x, n.rounded(n.layer(x, weight), 0.025, 130)), scale, 100)
    return n.rounded(n.layer(x, WEIGHTS[0]), 0.05, 140)


def converted(high=None, **options):
    return build(lambda b, x: network(InGraph(b), x, high), X, target="compat", **options)


@pytest.mark.parametrize("quantize", [None, "int8"])
@pytest.mark.parametrize("high", [None, 1.0])
def test_layers_lie_between_pairs_that_agree(high, quantize):
    model = converted(high, quantize=quantize)
    errors = np.abs(model(X) - network(InNumpy(), X, high)) / 0.05
    assert errors.max() < 2.01
    assert errors.mean() < 0.1
    assert model.ops.keys() == {
        *("Add", "Conv", "DequantizeLinear", "QuantizeLinear"),
        "Clip" if high else "Relu",
    }
    graph = model.compiled.model.graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    made = {node.output[0]: node for node in graph.node}
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and node.input[0] in made:
            ours, theirs = ([stored[x] for x in n.input[1:]] for n in (node, made[node.input[0]]))
            np.testing.assert_allclose(ours, theirs, rtol=1e-5)
        elif node.op_type == "Conv":
            assert stored[made[node.input[1]].input[0]].dtype.itemsize == 1
            assert [stored[bias].dtype for bias in node.input[2:]] == [F32] * bool(quantize)


@pytest.mark.parametrize("options", [{}, {"quantize": "int8"}])
def test_opset_11_has_no_scale_for_each_channel(options):
    model = converted(opset=11, **options)
    assert np.abs(model(X) - network(InNumpy(), X)).mean() < 0.005


def test_a_product_of_two_activations():
    def graph(b, x):
        n = InGraph(b)
        return n.rounded(b.MatMul(n.rounded(x, 0.03, 120), n.rounded(x, 0.04, 110)), 0.1, 128)

    n, model = InNumpy(), build(graph, X, target="compat")
    want = n.rounded(n.rounded(X, 0.03, 120) @ n.rounded(X, 0.04, 110), 0.1, 128)
    np.testing.assert_allclose(model(X), want, atol=0.101)
    assert model.ops.keys() == {"DequantizeLinear", "MatMul", "QuantizeLinear"}


def test_a_layer_whose_result_stays_float_keeps_its_weight_exact():
    def graph(n, x):
        return n.layer(n.rounded(x, 0.03, 120), WEIGHTS[0])

    model = build(lambda b, x: graph(InGraph(b), x), X, target="compat")
    np.testing.assert_allclose(model(X), graph(InNumpy(), X), atol=1e-5)


def test_the_runtimes_quantizer_takes_the_model(tmp_path):
    matrix = WEIGHTS[1][:5, :, 0, 0].T

    def graph(b, x):
        n = InGraph(b)
        rows = b.reshape(network(n, x), [-1, 8])
        return n.rounded(b.MatMul(rows, b.constant(matrix)), 0.05, 128)

    n, model = InNumpy(), build(graph, X, target="compat")
    want = n.rounded(network(n, X).reshape(-1, 8) @ matrix, 0.05, 128)
    assert np.abs(model(X) - want).mean() < 0.01
    write(model.compiled, tmp_path / "m.onnx")
    quantize_dynamic(tmp_path / "m.onnx", tmp_path / "small.onnx")
    assert "Transpose" not in {
        node.op_type for node in onnx.load(tmp_path / "small.onnx").graph.node
    }


def test_only_dequantizers_read_codes():
    def graph(b, x):
        n = InGraph(b)
        x = n.rounded(n.layer(n.rounded(x, 0.03, 120), WEIGHTS[0]), 0.02, 130)
        x = b.swap_last_axes(b.MaxPool(x, kernel_shape=[5, 1]))
        return n.rounded(n.layer(x, WEIGHTS[1]), 0.05, 140)

    n, model = InNumpy(), build(graph, X, target="compat")
    x = n.rounded(n.layer(n.rounded(X, 0.03, 120), WEIGHTS[0]), 0.02, 130)
    want = n.rounded(n.layer(x.max(2)[..., None], WEIGHTS[1]), 0.05, 140)
    np.testing.assert_allclose(model(X), want, atol=0.051)
    nodes = model.compiled.model.graph.node
    quantized = {node.output[0] for node in nodes if node.op_type == "QuantizeLinear"}
    assert {node.op_type for node in nodes if node.input[0] in quantized} == {"DequantizeLinear"}


@pytest.mark.parametrize(
    ("rule", "graph"),
    [
        (
            qdq.add_bias_separately,
            lambda b: b.Conv(b.example(1, 2, 3), b.Neg(b.example(2, 2, 1)), b.parameter(2)),
        ),
        (qdq.transpose_codes, lambda b: b.Gemm(b.example(2, 3), b.Neg(b.example(2, 3)), transB=1)),
        (
            qdq.move_between_pairs,
            lambda b: b.multi(
                "MaxPool", b.QuantizeLinear(b.example(1, 2, 4), 0.5), outputs=2, kernel_shape=[2]
            )[1],
        ),
    ],
)
def test_float_layers_and_pools_with_indices_stay(rule, graph):
    assert not fires(rule, graph)
