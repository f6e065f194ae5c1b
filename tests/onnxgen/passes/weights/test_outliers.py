import numpy as np
import pytest

from tests.support.compressed import Quantized, linear
from tests.support.graphs import build, normal
from tests.support.transformers import layer_norm, snr

X = normal(12, 64)
X[:, [3, 40]] = 6
GAIN = np.ones(64, np.float32)
GAIN[[3, 40]] = 80


@pytest.mark.parametrize("target", ["cpu", "portable"])
def test_a_head_multiplies_its_huge_channels_in_float(target):
    weight, factors = Quantized((640, 64), (640, 2), bits=4), normal(640)

    def layer(b, x):
        return b.Mul(linear(b, b.LayerNormalization(x, GAIN), weight(b)), factors)

    model = build(layer, X, quantize="int8", target=target)
    x = layer_norm(X) * GAIN
    large = x[:, [3, 40]] @ weight.dense.T[[3, 40]] * factors
    assert model.ops["Gemm"] == 1
    assert snr(model(X) - large, x @ weight.dense.T * factors - large) > 25


@pytest.mark.parametrize(
    ("outputs", "gain"), [(256, GAIN), (640, np.minimum(GAIN, 4)), (640, None)]
)
def test_other_layers_are_one_product(outputs, gain):
    weight = Quantized((outputs, 64), (outputs, 2), bits=4)

    def layer(b, x):
        return linear(b, x if gain is None else b.LayerNormalization(x, gain), weight(b))

    model = build(layer, X, quantize="int8", target="cpu")
    assert (model.ops["MatMulNBits"], model.ops["Gemm"]) == (1, 0)
