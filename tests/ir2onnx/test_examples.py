import re

import numpy as np
import pytest

import ir2onnx
from tests.support.front import EXAMPLES, invoke

PROVIDERS = ["cpu", "reference"]


def block(tokens):
    """The MIL example, in NumPy."""
    literals = re.findall(r"\((\[\[[-\d., \[\]]+)\)\]", (EXAMPLES / "attention.mil").read_text())
    table, *weights = (
        np.reshape(re.findall(r"[-\d.]+", t), (-1, 4)).astype(float) for t in literals
    )
    x = table[tokens]
    normed = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    q, k, v = ((normed @ weight.T).reshape(-1, 2, 2) for weight in weights)
    scores = np.exp(np.einsum("shd,thd->hst", q, k) * 0.707107)
    return x + np.einsum("hst,thd->shd", scores / scores.sum(-1, keepdims=True), v).reshape(-1, 4)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_mil_example(provider):
    model = ir2onnx.load(EXAMPLES / "attention.mil", provider)
    for tokens in [2], [3, 1, 4, 1, 0]:
        np.testing.assert_allclose(model([tokens])["hidden"][0], block(tokens), atol=1e-5)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_relay_example(provider):
    x = (np.arange(24) % 7 - 3).reshape(6, 4)
    from_tvm = [[-2.92419, -1.80949, -1.35359, -0.52814], [3.01841, -2.65411, -1.88538, -0.69206]]
    y = ir2onnx.load(EXAMPLES / "attention.relay", provider)(x)["output_0"]
    np.testing.assert_allclose(y[[0, 5]], from_tvm, atol=2e-5)


@pytest.mark.parametrize("name", ["attention.mil", "attention.relay"])
def test_the_examples_fuse_and_say_so(name):
    result = invoke("convert", EXAMPLES / name, "--explain")
    assert "  fused   1 attention, 1 layer norm\n" in result.out
    assert re.search(rf"{name}:\d+: fused attention at `", result.out)
    assert "fused" not in invoke("run", EXAMPLES / name, "--explain", "--no-optimize").out
