"""Activations, softmax, bias and dropout."""

from __future__ import annotations

import numpy as np

from irsource.arrays import Array
from irsource.numerics import special
from relay2onnx.reference.common import (
    along,
)
from relay2onnx.reference.registry import op


@op("nn.bias_add")
def bias_add(x: Array, bias: Array, *, axis: int = 1) -> Array:
    return np.asarray(x + along(bias, axis, x.ndim))


@op("nn.relu")
def relu(x: Array) -> Array:
    return np.asarray(np.maximum(x, 0))


@op("nn.leaky_relu")
def leaky_relu(x: Array, *, alpha: float = 0.25) -> Array:
    return np.where(x > 0, x, x * x.dtype.type(alpha))


@op("nn.prelu")
def prelu(x: Array, alpha: Array, *, axis: int = 1) -> Array:
    return np.where(x > 0, x, x * along(alpha, axis, x.ndim))


@op("nn.dropout")
def dropout(x: Array, *, rate: float = 0.5) -> list[Array]:
    """Return the data and its mask. Nothing is dropped at inference."""
    return [x, np.broadcast_to(np.ones((), x.dtype), x.shape)]


@op("nn.softmax", "nn.fast_softmax")
def softmax(x: Array, *, axis: int = -1) -> Array:
    return special.softmax(x, axis)


@op("nn.log_softmax")
def log_softmax(x: Array, *, axis: int = -1) -> Array:
    shifted = x - x.max(axis, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))
