import numpy as np
import pytest

from onnxgen.passes.attention.fuse import attention
from tests.support.graphs import build, normal
from tests.support.transformers import SelfAttention, samples, snr, weight


def rotations(model):
    """In these graphs, the only float products with a constant are the rotations."""
    return model.ops["MatMul"]


@pytest.mark.parametrize(("width", "heads", "batch"), [(128, 2, 1), (156, 6, 2)])
@pytest.mark.parametrize("target", ["portable", "cpu"])
def test_the_result_of_attention_is_rotated_inside_the_weights(width, heads, batch, target):
    block, x = SelfAttention(width, heads, batch), normal(24, width)
    model = build(block, x, quantize="int8", target=target)
    assert rotations(model) == 1
    assert snr(model(x), block.expected(x)) > 36


@pytest.mark.parametrize("flexible", [(), (24,)])
def test_the_change_is_exact_in_float(flexible):
    block, x = SelfAttention(), normal(24, 128)
    options = {"quantize": "int8", "calibrate": samples(24, 128), "min_snr": 90}
    model = build(block, x, flexible=flexible, **options)
    assert model.ops["Gemm"] == 4
    assert snr(model(x), block.expected(x)) > 100


def test_samples_center_values_that_have_a_large_mean():
    block, x = SelfAttention(), normal(24, 128)
    block.biases[2] *= 100
    block.biases[3] = -block.biases[2] @ block.weights[3]
    blind = build(block, x, quantize="int8")
    fitted = build(block, x, quantize="int8", calibrate=samples(24, 128), min_snr=1)
    assert snr(fitted(x), block.expected(x)) > 30 > snr(blind(x), block.expected(x))


class Variant(SelfAttention):
    """An attention that differs in one way, so that its values must stay as they are."""

    def __init__(self, kind):
        super().__init__()
        self.kind = kind

    def __call__(self, b, x):
        kind, extra = self.kind, []
        shared = b.constant(self.weights[2])
        bias = b.ReduceMean(x, [0], keepdims=0) if kind == "run-time bias" else self.biases[2]
        values = b.Gemm(x, shared, bias, alpha=2.0 if kind == "scaled Gemm" else None)
        values = b.Relu(values) if kind == "activation" else values
        split = self.split(b, values)
        if kind == "interleaved heads":
            split = b.transpose(b.reshape(values, [1, 24, 64, 2]), [0, 3, 1, 2])
        query, key = (self.split(b, self.layer(b, x, index)) for index in range(2))
        attended = attention(b, [query, split if kind == "keys too" else key, split], 0.125)
        joined = self.joined(b, attended, x)
        if kind == "joined otherwise":
            joined = b.reshape(b.transpose(attended, [0, 2, 3, 1]), x.dims)
        extra = {"values read": values, "result read": attended, "rows read": joined}.get(kind)
        if kind == "second projection":
            extra = b.Gemm(joined, weight(128, 128, 9))
        last = shared if kind == "shared weight" else self.weights[3]
        if kind == "shared output weight":
            last = b.constant(last)
            extra = b.Gemm(x, last)
        return [b.Gemm(joined, last), *filter(None, [extra])]


@pytest.mark.parametrize(
    "kind",
    [
        *["run-time bias", "scaled Gemm", "activation", "interleaved heads", "keys too"],
        *["joined otherwise", "values read", "result read", "rows read", "second projection"],
        *["shared weight", "shared output weight"],
    ],
)
def test_other_attention_is_rotated_at_run_time(kind):
    x = normal(24, 128)
    model, plain = build(Variant(kind), x, quantize="int8"), build(Variant(kind), x)
    assert rotations(model) == 2
    feeds = {"x0": x}
    for got, expected in zip(*(m.session.run(None, feeds) for m in (model, plain)), strict=True):
        assert snr(got, expected) > 28


def test_the_weights_of_an_fp16_model_are_not_rounded_twice():
    block, x = SelfAttention(), normal(24, 128, dtype=np.float16)
    block.weights, block.biases = np.float16(block.weights), np.float16(block.biases)
    model = build(block, x, quantize="int8", precision="source")
    assert rotations(model) == 2
    assert snr(np.float32(model(x)), block.expected(np.float32(x))) > 33
