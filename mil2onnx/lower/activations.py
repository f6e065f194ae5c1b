"""Activations with parameters. Those that map directly to ONNX are in `elementwise`."""

from __future__ import annotations

from typing import Literal

from mil2onnx.lower.arguments import per_channel
from mil2onnx.lower.registry import op
from onnxgen.building.builder import Builder
from onnxgen.ir.graph import Value

GeluMode = Literal["EXACT", "TANH_APPROXIMATION", "SIGMOID_APPROXIMATION"]


@op("gelu")
def gelu(b: Builder, x: Value, mode: GeluMode = "EXACT") -> Value:
    if mode == "SIGMOID_APPROXIMATION":
        return b.Mul(x, b.Sigmoid(b.Mul(x, 1.702)))
    return b.Gelu(x, approximate="none" if mode == "EXACT" else "tanh")


@op("silu")
def silu(b: Builder, x: Value) -> Value:
    return b.Mul(x, b.Sigmoid(x))


@op("relu6")
def relu6(b: Builder, x: Value) -> Value:
    return b.Clip(x, 0, 6)


@op("leaky_relu")
def leaky_relu(b: Builder, x: Value, alpha: float = 0.01) -> Value:
    return b.LeakyRelu(x, alpha=alpha)


@op("clamped_relu")
def clamped_relu(b: Builder, x: Value, alpha: float, beta: float) -> Value:
    return b.Min(b.LeakyRelu(x, alpha=alpha), beta)


@op("thresholded_relu")
def thresholded_relu(b: Builder, x: Value, alpha: float = 1.0) -> Value:
    # ONNX's operator drops an x that equals alpha, and MIL's keeps it.
    return b.Where(b.Less(x, alpha), 0, x)


@op("prelu")
def prelu(b: Builder, x: Value, alpha: Value) -> Value:
    return b.PRelu(x, per_channel(b, x, alpha, x.rank - 2))


@op("elu")
def elu(b: Builder, x: Value, alpha: float = 1.0) -> Value:
    return b.Elu(x, alpha=alpha)


@op("linear_activation")
def linear_activation(b: Builder, x: Value, alpha: float, beta: float = 0.0) -> Value:
    return b.Add(b.Mul(x, alpha), beta)


@op("scaled_tanh")
def scaled_tanh(b: Builder, x: Value, alpha: float = 1.0, beta: float = 1.0) -> Value:
    return b.Mul(b.Tanh(b.Mul(x, beta)), alpha)


@op("sigmoid_hard")
def sigmoid_hard(b: Builder, x: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return b.HardSigmoid(x, alpha=alpha, beta=beta)


@op("softplus_parametric")
def softplus_parametric(b: Builder, x: Value, alpha: Value, beta: Value) -> Value:
    outer, inner = (per_channel(b, x, parameter, x.rank - 2) for parameter in (alpha, beta))
    return b.Mul(b.Softplus(b.Mul(x, inner)), outer)


@op("softmax")
def softmax(b: Builder, x: Value, axis: int = -1) -> Value:
    return b.Softmax(x, axis=x.axis(axis))
