"""Convolutions and pools, against windows that are cut out one by one."""

import numpy as np
import pytest

from irsource.errors import SourceError
from tests.support.graphs import normal
from tests.support.mil_programs import check, operator

X = normal(1, 2, 7)
FLEXIBLE = pytest.mark.parametrize("flexible", [(), (7,)])


def windows(padding, span, stride, count, fill):
    padded = np.pad(X, [(0, 0), (0, 0), padding], constant_values=fill)
    return [padded[..., i * stride : i * stride + span] for i in range(count)]


@FLEXIBLE
@pytest.mark.parametrize(
    ("kernel", "stride", "dilation", "how", "padding", "count"),
    [
        (3, 1, 1, {"pad": [1, 1]}, (0, 0), 5),
        (3, 2, 1, {"pad_type": "custom", "pad": [2, 0]}, (2, 0), 4),
        (2, 1, 1, {"pad_type": "same"}, (0, 1), 7),
        (4, 2, 1, {"pad_type": "same"}, (1, 2), 4),
        (4, 2, 1, {"pad_type": "same_lower"}, (2, 1), 4),
        (2, 2, 3, {"pad_type": "same"}, (1, 2), 4),
        (2, 4, 1, {"pad_type": "same_lower"}, (0, 0), 2),
    ],
)
def test_conv(kernel, stride, dilation, how, padding, count, flexible):
    weight, bias = normal(3, 2, kernel, dtype=np.float16), normal(3, dtype=np.float16)
    cut = windows(padding, (kernel - 1) * dilation + 1, stride, count, 0)
    expected = np.stack([np.einsum("nck,ock->no", w[..., ::dilation], weight) for w in cut], -1)
    how = {"strides": [stride], "dilations": [dilation], "flexible": flexible, **how}
    check("conv", {"x": X}, expected + bias[:, None], weight=weight, bias=bias, **how)


def test_grouped_conv_pads_each_axis_and_takes_a_computed_weight():
    x, weight = normal(1, 2, 3, 4), normal(2, 1, 1, 1)
    expected = np.pad(x * weight[:, 0], [(0, 0), (0, 0), (1, 2), (0, 3)])
    how = {"groups": 2, "pad_type": "custom", "pad": [1, 2, 0, 3]}
    check("conv", {"x": x, "weight": weight}, expected, **how)


@pytest.mark.parametrize(
    ("stride", "how", "start", "length"),
    [
        (2, {}, 0, 15),
        (2, {"pad_type": "custom", "pad": [2, 1], "flexible": (7,)}, 2, 12),
        (1, {"pad_type": "same", "flexible": (7,)}, 1, 7),
        (2, {"pad_type": "same"}, 0, 14),
        (4, {"pad_type": "same"}, 0, 28),
        (2, {"pad_type": "same", "output_shape": [1, 3, 13]}, 1, 13),
        (2, {"pad_type": "custom", "pad": [1, 1], "output_shape": [1, 3, 14]}, 1, 14),
        (2, {"output_shape": [1, 3, 18]}, 0, 18),
    ],
)
def test_conv_transpose(stride, how, start, length):
    weight, bias = normal(2, 3, 3), normal(3)
    full = np.zeros((1, 3, 30), np.float32) + bias[:, None]
    for i in range(7):
        full[..., i * stride : i * stride + 3] += np.einsum("nc,cok->nok", X[..., i], weight)
    expected = full[..., start : start + length]
    check("conv_transpose", {"x": X}, expected, weight=weight, bias=bias, strides=[stride], **how)


@FLEXIBLE
@pytest.mark.parametrize(
    ("kernel", "stride", "how", "padding", "count"),
    [
        (2, 2, {"pad_type": "valid"}, (0, 0), 3),
        (2, 2, {"pad_type": "valid", "ceil_mode": True}, (0, 0), 4),
        (4, 2, {"pad_type": "same"}, (1, 2), 4),
        (2, 3, {"pad_type": "same_lower"}, (1, 0), 3),
        (4, 3, {"pad_type": "custom", "pad": [1, 1], "ceil_mode": True}, (1, 1), 3),
        (2, 2, {"pad_type": "custom", "pad": [1, 1], "ceil_mode": True}, (1, 1), 4),
        (3, 3, {"pad_type": "custom", "pad": [0, 3]}, (0, 3), 3),
    ],
)
def test_pools(kernel, stride, how, padding, count, flexible):
    how = {"kernel_sizes": [kernel], "strides": [stride], "flexible": flexible, **how}

    def pooled(function, fill):
        cut = windows(padding, kernel, stride, count, fill)
        return np.stack([function(window, axis=-1) for window in cut], -1)

    check("max_pool", {"x": X}, pooled(np.max, -np.inf), **how)
    check("l2_pool", {"x": X}, pooled(np.linalg.norm, 0), **how)
    check("avg_pool", {"x": X}, pooled(np.mean, 0), **how)
    expected = pooled(np.nanmean, np.nan)
    check("avg_pool", {"x": X}, expected, exclude_padding_from_average=True, **how)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("conv", {"weight": normal(3, 4, 1)}, "needs 4 input channels"),
        ("conv", {"weight": normal(3, 2, 1), "strides": [0]}, "`strides` must be positive"),
        ("max_pool", {"kernel_sizes": [2, 2]}, "`kernel_sizes` must have 1 elements"),
        ("avg_pool", {"kernel_sizes": [9]}, "larger than the input"),
    ],
)
def test_refuses(name, arguments, message):
    with pytest.raises(SourceError, match=message):
        operator(name, {"x": X}, X, **arguments)
