"""Activations, and the other `nn` operators that act on single elements."""

from __future__ import annotations

from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F16, F32
from onnxgen.ir.graph import Value
from onnxgen.recipes.broadcasting import per_channel
from relay2onnx.lower.registry import op


@op("nn.bias_add")
def bias_add(b: Builder, data: Value, bias: Value, *, axis: int = 1) -> Value:
    return b.Add(data, per_channel(b, bias, data, axis))


@op("nn.relu")
def relu(b: Builder, data: Value) -> Value:
    if data.dtype.kind in "ub":
        return data
    return b.Relu(data) if data.is_float else b.Max(data, 0)


def _sloped(b: Builder, x: Value, slope: Value) -> Value:
    return b.Where(b.Greater(x, 0), x, b.Mul(x, slope))


@op("nn.leaky_relu")
def leaky_relu(b: Builder, data: Value, *, alpha: float = 0.25) -> Value:
    if data.dtype in (F16, F32):
        return b.LeakyRelu(data, alpha=alpha)
    return _sloped(b, data, b.scalar(alpha, data))


@op("nn.prelu")
def prelu(b: Builder, data: Value, alpha: Value, *, axis: int = 1) -> Value:
    slope = per_channel(b, alpha, data, axis)
    return b.PRelu(data, slope) if data.dtype in (F16, F32) else _sloped(b, data, slope)


@op("nn.softmax", "nn.fast_softmax")
def softmax(b: Builder, data: Value, *, axis: int = -1) -> Value:
    return b.Softmax(data, axis=data.axis(axis))


@op("nn.log_softmax")
def log_softmax(b: Builder, data: Value, *, axis: int = -1) -> Value:
    return b.LogSoftmax(data, axis=data.axis(axis))


@op("nn.dropout")
def dropout(b: Builder, data: Value, *, rate: float = 0.5) -> list[Value]:
    """Return the data and a mask of ones, since nothing is dropped at inference."""
    return [data, b.full(data.dims, 1, data.dtype)]
