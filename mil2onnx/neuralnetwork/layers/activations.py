"""Activations, and the functions of the `unary` layer."""

from __future__ import annotations

from mil2onnx.neuralnetwork.graph import Graph
from mil2onnx.neuralnetwork.layers.arguments import EPSILON
from mil2onnx.neuralnetwork.layers.registry import layer, renamed
from mil2onnx.neuralnetwork.tensors import Tensor
from mil2onnx.neuralnetwork.weights import holds_one, weight
from mil2onnx.proto.records import Record

_PLAIN = {
    "ReLU": "relu",
    "leakyReLU": "leaky_relu",
    "thresholdedReLU": "thresholded_relu",
    "tanh": "tanh",
    "scaledTanh": "scaled_tanh",
    "sigmoid": "sigmoid",
    "sigmoidHard": "sigmoid_hard",
    "ELU": "elu",
    "softsign": "softsign",
    "softplus": "softplus",
    "PReLU": "prelu",
    "parametricSoftplus": "softplus_parametric",
}
_ARGUMENTS = {
    **dict.fromkeys(("leakyReLU", "thresholdedReLU", "ELU", "PReLU"), ("alpha",)),
    **dict.fromkeys(("scaledTanh", "sigmoidHard", "parametricSoftplus"), ("alpha", "beta")),
}

renamed("gelu", "gelu", mode="mode")
renamed("clampedReLU", "clamped_relu", alpha="alpha", beta="beta")
renamed("clip", "clip", alpha="minVal", beta="maxVal")
renamed("softmaxND", "softmax", axis="axis")


@layer("softmax")
def softmax(g: Graph, p: Record, x: Tensor) -> Tensor:
    """Over the channels. Create ML also applies it to `[batch, classes]`, which has none."""
    return g.op("softmax", x=x, axis=x.axis(-1 if x.rank == 2 else -3))


@layer("activation", any_type=True)
def activation(g: Graph, p: Record, x: Tensor) -> Tensor:
    kind = p.choice()
    own, names = getattr(p, kind), _ARGUMENTS.get(kind, ())
    if kind == "linear":
        return _affine(g, x, own.alpha, own.beta)
    if kind not in ("PReLU", "parametricSoftplus"):
        return g.op(_PLAIN[kind], x=g.floats(x), **{name: getattr(own, name) for name in names})
    return g.on_images(
        g.floats(x),
        lambda x: g.op(
            _PLAIN[kind], x=x, **{name: _per_channel(g, own, name, x) for name in names}
        ),
    )


def _per_channel(g: Graph, p: Record, field: str, x: Tensor) -> Tensor:
    if holds_one(getattr(p, field)):
        return g.op("tile", x=weight(g, p, field, [1]), reps=g.vector([g.size(x, 1)]))
    return weight(g, p, field, [x.shape[1] or len(getattr(p, field).floatValue) // 4])


def _affine(g: Graph, x: Tensor, scale: float, shift: float) -> Tensor:
    if (scale, shift) == (-1, 0) and (capped := _capped(g, x)):
        return capped
    x = x if scale == 1 else g.binary("mul", x, scale)
    return g.binary("add", x, shift) if shift else x


def _capped(g: Graph, x: Tensor) -> Tensor | None:
    """`-x` as a clip, where x is `max(-relu(z), -cap)`: the way in which ReLU6 is written."""
    threshold = x.made_by("threshold")
    negation = threshold and threshold["x"].made_by("mul")
    if not threshold or not negation or not isinstance(factor := negation["y"], Tensor):
        return None
    relu, cap = negation["x"].made_by("relu"), -threshold["alpha"].array.item()
    if not relu or cap < 0 or factor.known is None or factor.known.tolist() != -1:
        return None
    return g.op("clip", x=relu["x"], alpha=0.0, beta=cap)


@layer("unary")
def unary(g: Graph, p: Record, x: Tensor) -> Tensor:
    x = _affine(g, x, p.scale or 1, p.shift)
    if p.type in ("rsqrt", "inverse", "log"):
        return g.op(p.type, x=x, epsilon=p.epsilon or EPSILON)
    if p.type == "pow":
        return g.op("pow", x=x, y=p.alpha)
    return g.op(p.type, x=x, alpha=p.alpha if p.type == "threshold" else None)
