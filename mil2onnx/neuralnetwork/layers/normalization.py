"""Normalization layers."""

from __future__ import annotations

from mil2onnx.neuralnetwork.graph import Graph
from mil2onnx.neuralnetwork.layers.arguments import EPSILON
from mil2onnx.neuralnetwork.layers.registry import layer
from mil2onnx.neuralnetwork.tensors import Tensor
from mil2onnx.neuralnetwork.weights import weight
from mil2onnx.proto.records import Record


@layer("batchnorm")
def batchnorm(g: Graph, p: Record, x: Tensor) -> Tensor:
    names = ("gamma", "beta") if p.computeMeanVar else ("gamma", "beta", "mean", "variance")
    vectors = {name: weight(g, p, name, [p.channels]) for name in names}
    epsilon = p.epsilon or 1e-5
    if "storesDeviation" in p:  # A compiled layer has sqrt(variance + epsilon) in its place.
        vectors["variance"], epsilon = g.op("square", x=vectors["variance"]), 0.0

    def normalized(x: Tensor) -> Tensor:
        if not p.computeMeanVar or p.instanceNormalization:
            op = "instance_norm" if p.computeMeanVar else "batch_norm"
            return g.op(op, x=x, **vectors, epsilon=epsilon)
        gamma, beta = (g.expand(vectors[name], [1, 2]) for name in names)
        y = g.op("layer_norm", x=x, axes=[0, 2, 3], epsilon=epsilon)
        return g.binary("add", g.binary("mul", y, gamma), beta)

    return g.on_images(x, normalized)


@layer("mvn")
def mean_variance(g: Graph, p: Record, x: Tensor) -> Tensor:
    axes = [x.axis(axis) for axis in range(-3 if p.acrossChannels else -2, 0)]
    if p.normalizeVariance:
        return g.op("layer_norm", x=x, axes=axes, epsilon=p.epsilon or EPSILON)
    return g.binary("sub", x, g.op("reduce_mean", x=x, axes=axes, keep_dims=True))


@layer("l2normalize")
def l2_normalize(g: Graph, p: Record, x: Tensor) -> Tensor:
    y = g.op("l2_norm", x=g.ranked(x, 3), epsilon=p.epsilon or EPSILON)
    return g.squeeze(y, range(3 - x.rank))


@layer("lrn")
def lrn(g: Graph, p: Record, x: Tensor) -> Tensor:
    arguments = {"size": p.localSize, "alpha": p.alpha, "beta": p.beta, "k": p.k or 1.0}
    return g.on_images(x, lambda x: g.op("local_response_norm", x=x, **arguments))


@layer("layerNormalization")
def layer_normalization(g: Graph, p: Record, x: Tensor) -> Tensor:
    axes = [x.axis(axis) for axis in range(-len(p.normalizedShape), 0)]
    gamma, beta = (weight(g, p, name, p.normalizedShape) for name in ("gamma", "beta"))
    return g.op("layer_norm", x=x, axes=axes, gamma=gamma, beta=beta, epsilon=p.eps)
