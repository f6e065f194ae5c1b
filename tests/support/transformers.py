"""Small transformer blocks with outlier channels, as graphs and in NumPy."""

import math

import numpy as np

from onnxgen.passes.attention.fuse import attention
from tests.support.graphs import normal


def snr(got, expected):
    return 10 * math.log10(np.square(expected).sum() / max(np.square(got - expected).sum(), 1e-30))


def weight(inputs, outputs, seed=0):
    return normal(inputs, outputs, seed=seed) / np.float32(math.sqrt(inputs))


def samples(*shape, count=8, change=lambda x: x):
    return [{"x0": change(normal(*shape, seed=100 + index))} for index in range(count)]


def with_outliers(x):
    """Two channels have a large mean, and two others a large spread."""
    x = x.copy()
    x[..., [3, 70]] += 200
    x[..., [9, 100]] *= 40
    return x


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


class SelfAttention:
    """Four projections around an attention, for rows [batch * length, width]."""

    def __init__(self, width=128, heads=2, batch=1):
        self.heads, self.batch, self.size = heads, batch, width // heads
        self.weights = [weight(width, width, seed) for seed in range(4)]
        self.biases = [normal(width, seed=seed) for seed in range(4)]

    def layer(self, b, x, index):
        return b.Gemm(x, self.weights[index], self.biases[index])

    def split(self, b, x):
        length = x.dims[0] // self.batch
        return b.transpose(b.reshape(x, [self.batch, length, self.heads, self.size]), [0, 2, 1, 3])

    def attend(self, b, x):
        heads = [self.split(b, self.layer(b, x, index)) for index in range(3)]
        return attention(b, heads, self.size**-0.5)

    def joined(self, b, attended, like):
        return b.reshape(b.transpose(attended, [0, 2, 1, 3]), like.dims)

    def __call__(self, b, x):
        return self.layer(b, self.joined(b, self.attend(b, x), x), 3)

    def expected(self, x):
        query, key, value = (
            (x @ w + bias).reshape(self.batch, -1, self.heads, self.size).transpose(0, 2, 1, 3)
            for w, bias in zip(self.weights[:3], self.biases, strict=False)
        )
        attended = softmax(query @ key.swapaxes(2, 3) / math.sqrt(self.size)) @ value
        return attended.transpose(0, 2, 1, 3).reshape(x.shape) @ self.weights[3] + self.biases[3]
