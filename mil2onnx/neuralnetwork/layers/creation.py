"""Layers that make tensors: constants, fills, ranges, masks and random numbers."""

from __future__ import annotations

from functools import partial

from mil2onnx.neuralnetwork.graph import INT32_MAX, Graph
from mil2onnx.neuralnetwork.layers.registry import layer, renamed
from mil2onnx.neuralnetwork.tensors import Tensor
from mil2onnx.neuralnetwork.weights import weight
from mil2onnx.proto.records import Record

# The MIL operator of each family, and the field that gives each of its arguments.
_FILLS = {
    "fill": ("fill", {"value": "value"}),
    "randomNormal": ("random_normal", {"mean": "mean", "stddev": "stdDev"}),
    "randomUniform": ("random_uniform", {"low": "minVal", "high": "maxVal"}),
    "randomBernoulli": ("random_bernoulli", {"prob": "prob"}),
}

renamed("matrixBandPart", "band_part", lower="numLower", upper="numUpper")


def _seed(p: Record) -> int:
    return int(p.seed % INT32_MAX) if p.seed >= 0 else -1


def _register_fills(family: str, op: str, fields: dict[str, str]) -> None:
    def filled(g: Graph, p: Record, shape: Tensor | list[int]) -> Tensor:
        arguments = {name: getattr(p, field) for name, field in fields.items()}
        return g.op(op, shape=shape, **arguments, seed=None if op == "fill" else _seed(p))

    @layer(f"{family}Static")
    def static(g: Graph, p: Record) -> Tensor:
        return filled(g, p, p.targetShape if op == "fill" else p.outputShape)

    @layer(f"{family}Like", any_type=True)
    def like(g: Graph, p: Record, x: Tensor) -> Tensor:
        return filled(g, p, g.op("shape", x=x))

    @layer(f"{family}Dynamic", any_type=True)
    def dynamic(g: Graph, p: Record, shape: Tensor) -> Tensor:
        return filled(g, p, g.integers(shape))


for _family, (_op, _fields) in _FILLS.items():
    _register_fills(_family, _op, _fields)


@layer("categoricalDistribution")
def categorical(g: Graph, p: Record, x: Tensor) -> Tensor:
    logits = x if p.isLogits else g.op("log", x=x, epsilon=p.eps or 1e-10)
    logits = g.op("real_div", x=logits, y=p.temperature or 1.0)
    return g.op("random_categorical", x=logits, size=p.numSamples, seed=_seed(p))


@layer("loadConstant")
def load_constant(g: Graph, p: Record) -> Tensor:
    return g.ranked(weight(g, p, "data", p.shape), 5)


@layer("loadConstantND")
def load_constant_nd(g: Graph, p: Record) -> Tensor:
    return weight(g, p, "data", p.shape or [1])


def _range(g: Graph, start: Tensor | float, end: Tensor | float, step: Tensor | float) -> Tensor:
    first, last, gap = (g.reshape(limit, []) for limit in g.alike(start, end, step))
    return g.op("range_1d", start=first, end=last, step=gap)


@layer("rangeStatic")
def range_static(g: Graph, p: Record) -> Tensor:
    return _range(g, p.startValue, p.endValue, p.stepSizeValue)


@layer("rangeDynamic", any_type=True)
def range_dynamic(
    g: Graph, p: Record, end: Tensor, start: Tensor | None = None, step: Tensor | None = None
) -> Tensor:
    return _range(g, start or p.startValue, end, step or p.stepSizeValue)


@layer("oneHot", any_type=True)
def one_hot(g: Graph, p: Record, x: Tensor, size: Tensor | None = None) -> Tensor:
    return g.op(
        "one_hot",
        indices=g.integers(x),
        one_hot_vector_size=g.reshape(g.integers(size or g.constant(p.oneHotVectorSize)), []),
        axis=p.axis,
        on_value=p.onValue,
        off_value=p.offValue,
    )


def _triangle(keeps: str, g: Graph, p: Record, x: Tensor) -> Tensor:
    """Keep the upper or lower triangle of a matrix.

    MIL's band always holds the diagonal, so a mask stands in where this triangle does not.
    """
    if keeps == "greater_equal" and p.k <= 0:
        return g.op("band_part", x=x, lower=-p.k, upper=-1)
    if keeps == "less_equal" and p.k >= 0:
        return g.op("band_part", x=x, lower=-1, upper=p.k)
    rows, columns = (_range(g, 0, g.held(g.size(x, axis)), 1) for axis in (-2, -1))
    mask = g.binary(keeps, g.binary("sub", columns, g.expand(rows, [1])), p.k)
    return g.op("select", cond=mask, a=x, b=0.0)


layer("upperTriangular")(partial(_triangle, "greater_equal"))
layer("lowerTriangular")(partial(_triangle, "less_equal"))
