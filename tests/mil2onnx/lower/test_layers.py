"""Matrix products, attention and normalisation."""

import numpy as np
import pytest

from irsource.errors import SourceError
from tests.support.graphs import normal
from tests.support.mil_programs import check, operator

X = normal(2, 3, 4, 5)
GAMMA, BETA = np.float16([0.5, 2, 3]), np.float16([1, -1, 0.25])


def channels(vector):
    return vector.astype(np.float32).reshape(3, 1, 1)


def standardised(axes):
    return (X - X.mean(axes, keepdims=True)) / np.sqrt(X.var(axes, keepdims=True) + 0.125)


@pytest.mark.parametrize("x", [X, X[0, 0, 0], (X * 4).astype(np.int32)], ids=["4d", "1d", "int"])
def test_linear_has_the_type_of_x(x):
    weight = np.arange(15, dtype=np.float16).reshape(3, 5) / 4
    check("linear", {"x": x}, (x @ weight.T + BETA).astype(x.dtype), weight=weight, bias=BETA)


def test_matmul():
    y = normal(3, 6, 4)
    expected = np.einsum("abki,bjk->abij", X, y)
    check("matmul", {"x": X, "y": y}, expected, transpose_x=True, transpose_y=True, flexible=(4,))


def test_matmul_has_the_type_of_the_operand_that_is_not_constant():
    x = normal(2, 4, dtype=np.float16)
    check("matmul", {"y": X}, x @ X, x=x)


def test_einsum_broadcasts():
    y, equation = normal(1, 5, 1, 6), "nchw,nwhu->nchu"
    check("einsum", {"values": (X, y)}, np.einsum(equation, X, y), equation=equation)


@pytest.mark.parametrize("flexible", [(), (4, 5, 6)])
@pytest.mark.parametrize("mask", [None, normal(4, 6), np.tri(4, 6, dtype=bool)])
def test_attention(mask, flexible):
    inputs = {"query": X, "key": normal(2, 3, 6, 5), "value": normal(2, 3, 6, 7)}
    weights = np.exp(X @ inputs["key"].swapaxes(2, 3) / 5**0.5)
    if mask is not None:
        inputs["attn_mask"] = mask
        weights *= mask if mask.dtype == bool else np.exp(mask)
    expected = weights / weights.sum(-1, keepdims=True) @ inputs["value"]
    check("scaled_dot_product_attention", inputs, expected, flexible=flexible)


def test_batch_norm():
    expected = (X - channels(BETA)) / np.sqrt(channels(GAMMA) + 0.125) + channels(GAMMA)
    check("batch_norm", {"x": X}, expected, mean=BETA, variance=GAMMA, beta=GAMMA, epsilon=0.125)


@pytest.mark.parametrize(
    ("name", "axes", "how"), [("instance_norm", (2, 3), {}), ("layer_norm", 1, {"axes": [-3]})]
)
def test_norms_with_scale_and_offset(name, axes, how):
    expected = standardised(axes) * channels(GAMMA) + channels(BETA)
    check(name, {"x": X}, expected, gamma=GAMMA, beta=BETA, epsilon=0.125, flexible=(5,), **how)


def test_layer_norm_covers_every_axis_by_default():
    check("layer_norm", {"x": X}, standardised(None), epsilon=0.125)


def test_l2_norm_does_not_overflow_fp16():
    x, expected = np.full((2, 2, 2, 4), 300, np.float16), np.full((2, 2, 2, 4), 0.25, np.float16)
    check("l2_norm", {"x": x}, expected, options={"precision": "source"})


@pytest.mark.parametrize(("x", "size"), [(X, 3), (X, 2), (X[0], 3)])
def test_local_response_norm(x, size):
    starts = np.arange(x.shape[1]) - size // 2
    sums = np.stack([(x[:, max(i, 0) : i + size] ** 2).sum(1) for i in starts], 1)
    expected = x / (2 + 0.5 * sums / size) ** 0.75
    check("local_response_norm", {"x": x}, expected, size=size, alpha=0.5, k=2.0)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("linear", {"weight": normal(3, 5), "bias": normal(1)}, r"`bias` must have shape \[3\]"),
        ("instance_norm", {"gamma": normal(4)}, "does not fit 3 channels"),
    ],
)
def test_refuses(name, arguments, message):
    with pytest.raises(SourceError, match=message):
        operator(name, {"x": X}, X, **arguments)
