"""ONNX Runtime's CPU provider computes fp16 in fp32, so ONNX's reference evaluator is the judge."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from onnxgen.ir.dtypes import F16, F32, I64
from onnxgen.recipes.control_flow import branch
from tests.support.graphs import build, normal

X, W = normal(4, 32), normal(32, 32) / 6
H = X.astype(np.float64) @ W
KEPT = np.arange(32, dtype=np.int32) % 3 // 2
LONG = np.abs(normal(32, 3000)) * 10


def in_true_half(model, *arrays):
    proto = onnx.ModelProto()
    proto.CopyFrom(model.compiled.model)
    for tensor in proto.graph.initializer:
        if tensor.name in model.compiled.weights:
            array = model.compiled.weights[tensor.name].load()
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    feeds = {f"x{i}": array for i, array in enumerate(arrays)}
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(proto).run(None, feeds)[0]


def product_types(model):
    graph = model.compiled.model.graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.value_info, *graph.output)}
    products = (node for node in graph.node if node.op_type in ("Conv", "Gemm", "MatMul"))
    return [onnx.helper.tensor_dtype_to_np_dtype(types[node.output[0]]) for node in products]


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def unit_rows(b, h):
    h = b.Mul(h, 200)
    return b.Mul(h, b.Reciprocal(b.Sqrt(b.Add(b.reduce("ReduceSum", b.Mul(h, h), [1]), 1e-12))))


def share_of_exp(b, h):
    weights = b.Exp(b.Add(h, 15))
    return b.Div(weights, b.reduce("ReduceSum", weights, [1]))


# What lies between two products that must both be fp16.
HAZARDS = {
    "squares": (unit_rows, H / np.linalg.norm(H, axis=1, keepdims=True)),
    "epsilon": (
        lambda b, h: b.Div(b.Relu(h), b.Add(b.Relu(h), 1e-10)),
        (H > 0).astype(float),
    ),
    "exp": (share_of_exp, softmax(H)),
    "stored mask": (
        lambda b, h: b.Softmax(b.Add(h, np.where(KEPT, 0, -3e38).astype(np.float32))),
        softmax(np.where(KEPT, H, -np.inf)),
    ),
    "open bound": (lambda b, h: b.Clip(h, 0, 3e38), np.maximum(H, 0)),
}


@pytest.mark.parametrize("name", HAZARDS)
def test_only_the_hazard_stays_fp32(name):
    middle, expected = HAZARDS[name]
    model = build(
        lambda b, x: b.MatMul(middle(b, b.MatMul(x, W)), W), X, precision="fp16", optimize=False
    )
    assert product_types(model) == [F16, F16]
    np.testing.assert_allclose(in_true_half(model, X), expected @ W, atol=5e-3)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda b, x: b.MatMul(b.MatMul(x, W * 1e6), W * 1e-6), H @ W),
        (
            lambda b, x: b.reduce("ReduceSum", b.MatMul(b.Abs(x), LONG), [1], False),
            abs(X) @ LONG.sum(1),
        ),
        (
            lambda b, x: b.cast(b.Floor(b.Add(b.Mul(b.MatMul(x, W), 0), 5001.5)), I64),
            np.full(H.shape, 5001),
        ),
    ],
)
def test_large_numbers_survive(function, expected):
    model = build(function, X, precision="fp16", optimize=False)
    rtol = 0 if expected.dtype.kind == "i" else 2e-3
    np.testing.assert_allclose(in_true_half(model, X), expected, rtol=rtol, atol=1e-4)


def test_a_computed_mask_is_clamped_even_where_it_hides_everything():
    def attend(b, x, kept):
        hidden = b.Mul(b.Sub(1, b.cast(kept, F32)), -1e9)
        return b.MatMul(b.Softmax(b.Add(b.MatMul(x, W), hidden)), W)

    model = build(attend, X, KEPT, precision="fp16")
    assert product_types(model) == [F16, F16]
    expected = softmax(np.where(KEPT, H, -np.inf)) @ W
    np.testing.assert_allclose(in_true_half(model, X, KEPT), expected, atol=2e-3)
    assert np.isfinite(in_true_half(model, X, KEPT * 0)).all()


def test_a_log_spectrum_stays_fp32_and_what_follows_does_not():
    def front_end(b, x):
        bins = b.MatMul(x, W)
        return b.MatMul(b.Log(b.Add(b.MatMul(b.Mul(bins, bins), abs(W)), 2.0**-24)), W)

    model = build(front_end, X, precision="fp16")
    assert product_types(model) == [F32, F32, F16]
    expected = np.log((H * 1e-4) ** 2 @ abs(W) + 2.0**-24) @ W
    np.testing.assert_allclose(in_true_half(model, X * 1e-4), expected, atol=0.05)


@pytest.mark.parametrize(("dtype", "casts"), [(np.float32, 2), (np.float16, 0)])
def test_weights_are_stored_as_fp16_and_only_the_interface_is_cast(dtype, casts):
    weight, x = normal(32, 200, dtype=dtype), X.astype(dtype)
    model = build(lambda b, x: b.Relu(b.MatMul(x, weight)), x, precision="fp16")
    assert [node.op_type for node in model.compiled.model.graph.node].count("Cast") == casts
    assert model.file_bytes < 2.2 * weight.size
    assert model(x).dtype == dtype


def test_resize_keeps_its_scales_and_a_branch_its_types():
    def function(b, x, flag):
        h = b.Resize(b.MatMul(x, W), None, [2.0, 1.0])
        return branch(b, flag, lambda: [b.MatMul(h, W)], lambda: [h])

    model = build(function, X, True, precision="fp16")
    np.testing.assert_allclose(model(X, True), H.repeat(2, 0) @ W, atol=5e-3)
    np.testing.assert_allclose(model(X, False), H.repeat(2, 0), atol=5e-3)


def test_no_lone_islands():
    model = build(lambda b, x: b.Exp(b.Tanh(b.Exp(x))), X, precision="fp16")
    assert model.ops["Cast"] == 0
    assert "changed nothing" in model.warnings[0]
