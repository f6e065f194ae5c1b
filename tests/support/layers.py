"""Layers in NumPy, as outside values for the tests of rules."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.support.dynamic_shapes import softmax


def whole(*shape, seed=0, dtype=np.float32):
    """Small whole numbers, whose sums of products are exact even in fp16."""
    return np.random.default_rng([seed, *shape]).integers(-2, 3, shape).astype(dtype)


def convolved(x, weight, strides=None, pads=None):
    rank = x.ndim - 2
    strides, pads = strides or [1] * rank, pads or [0, 0] * rank
    padded = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    windows = sliding_window_view(padded, weight.shape[2:], range(2, x.ndim))
    windows = windows[:, :, *(slice(None, None, stride) for stride in strides)]
    result = np.tensordot(windows, weight, [[1, *range(-rank, 0)], [1, *range(-rank, 0)]])
    return np.moveaxis(result, -1, 1)


def attended(query, key, value, bias=0, causal=False):
    """Attention with a scale of 1."""
    scores = query @ key.mT + bias
    visible = np.tri(*scores.shape[-2:], dtype=bool) if causal else True
    return softmax(np.where(visible, scores, -np.inf)) @ value
