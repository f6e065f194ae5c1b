"""Normalisations."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from irsource.arrays import Array
from irsource.numerics.windows import padded, windows
from mil2onnx.reference.arguments import along
from mil2onnx.reference.registry import op


def _standardized(x: Array, axes: Sequence[int], epsilon: float) -> Array:
    # Off the last axis NumPy adds one by one, so long sums need a wide accumulator.
    centred = x - x.mean(tuple(axes), np.float64, keepdims=True).astype(x.dtype)
    variance = np.square(centred).mean(tuple(axes), np.float64, keepdims=True)
    return np.asarray(centred / np.sqrt(variance + epsilon).astype(x.dtype))


def _per_channel(x: Array, gamma: Array | None, beta: Array | None) -> Array:
    x = x if gamma is None else x * along(gamma, 1, x.ndim)
    return x if beta is None else x + along(beta, 1, x.ndim)


@op("batch_norm")
def batch_norm(
    x: Array,
    mean: Array,
    variance: Array,
    gamma: Array | None = None,
    beta: Array | None = None,
    epsilon: float = 1e-5,
) -> Array:
    deviation = np.sqrt(along(variance, 1, x.ndim) + epsilon)
    return _per_channel((x - along(mean, 1, x.ndim)) / deviation, gamma, beta)


@op("instance_norm")
def instance_norm(
    x: Array, gamma: Array | None = None, beta: Array | None = None, epsilon: float = 1e-5
) -> Array:
    return _per_channel(_standardized(x, range(2, x.ndim), epsilon), gamma, beta)


@op("layer_norm")
def layer_norm(
    x: Array,
    axes: list[int] | None = None,
    gamma: Array | None = None,
    beta: Array | None = None,
    epsilon: float = 1e-5,
) -> Array:
    every = range(x.ndim)
    chosen = every if axes is None else [every[axis] for axis in axes]
    shape = [size if axis in chosen else 1 for axis, size in enumerate(x.shape)]
    result = _standardized(x, chosen, epsilon)
    if gamma is not None:
        result *= gamma.reshape(shape)
    if beta is not None:
        result += beta.reshape(shape)
    return result


@op("l2_norm")
def l2_norm(x: Array, epsilon: float = 1e-6) -> Array:
    return np.asarray(x / np.sqrt(np.square(x).sum((-3, -2, -1), keepdims=True) + epsilon))


@op("local_response_norm")
def local_response_norm(
    x: Array, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Array:
    """Normalize across neighbouring channels.

    An even `size` has its extra channel before, as in PyTorch.
    """
    squares = padded(np.moveaxis(np.square(x), 1, -1), [(size // 2, (size - 1) // 2)])
    sums = np.moveaxis(windows(squares, [size], [1]).sum(-1), -1, 1)
    return np.asarray(x / (k + alpha / size * sums) ** beta)
