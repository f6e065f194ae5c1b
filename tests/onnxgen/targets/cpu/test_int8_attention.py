import numpy as np
import pytest

from onnxgen.passes.attention.fuse import attention
from tests.support.graphs import build, normal
from tests.support.transformers import SelfAttention, samples, snr


def calibrated(block, x, budget=1, **options):
    feeds = samples(*x.shape, count=2)
    return build(
        block, x, quantize="int8", target="cpu", calibrate=feeds, min_snr=budget, **options
    )


@pytest.mark.parametrize(("length", "batch", "opset"), [(701, 1, None), (650, 2, 17)])
def test_long_attention_multiplies_queries_and_keys_in_int8(length, batch, opset):
    block, x = SelfAttention(batch=batch), normal(batch * length, 128)
    # Large keys and small queries in one channel would take all the bits if they were not balanced.
    for index, factor in (0, 1 / 50), (1, 50):
        block.weights[index][:, 7] *= factor
        block.biases[index][7] *= factor
    model = calibrated(block, x, opset=opset)
    assert (model.ops["Scan"], model.ops["Softmax"]) == (1, 3)
    assert model.compiled.fusions["attention"] == 1
    assert snr(model(x), block.expected(x)) > 40


def test_a_budget_can_leave_it_in_float():
    block, x = SelfAttention(), normal(700, 128)
    model = calibrated(block, x, budget=90)
    assert model.ops["Scan"] == 0
    assert snr(model(x), block.expected(x)) > 100


def test_the_keys_cannot_saturate_sixteen_bits():
    model = calibrated(SelfAttention(), normal(700, 128))
    (scan,) = (node for node in model.compiled.model.graph.node if node.op_type == "Scan")
    factors = {node.input[1] for node in scan.attribute[0].g.node if node.op_type == "Mul"}
    stored = (t for t in model.compiled.model.graph.initializer if t.name in factors)
    found = {np.frombuffer(tensor.raw_data, np.float32)[0] for tensor in stored}
    assert {1 / 64, -1 / 64} <= found  # The extremes of a key become 64, and 255 * 128 < 2**15.


class Variant(SelfAttention):
    def __init__(self, kind):
        super().__init__()
        self.kind = kind

    def attend(self, b, x):
        query, key, value = (self.layer(b, x, index) for index in range(3))
        query = b.Relu(query) if self.kind == "activation" else query
        heads = [self.split(b, each) for each in (query, key, value)]
        if self.kind == "one head of keys":
            heads[1:] = (b.slice(each, 1, 0, 1) for each in heads[1:])
        mask = b.constant(normal(1, 1, 1, x.dims[0])) if self.kind == "mask" else None
        return attention(b, [*heads, mask], 0.125, causal=self.kind == "causal")


@pytest.mark.parametrize(
    "kind", ["short", "dynamic", "mask", "causal", "activation", "one head of keys"]
)
def test_other_attention_keeps_its_kernel(kind):
    x = normal(640 if kind == "short" else 700, 128)
    model = calibrated(Variant(kind), x, flexible=[700] if kind == "dynamic" else [])
    assert model.ops["Scan"] == 0
    assert snr(model(x), build(Variant(kind), x)(x)) > 30
