"""Normalisation layers."""

from __future__ import annotations

from mil2onnx.lower.arguments import per_channel, require_positive, require_rank
from mil2onnx.lower.registry import op
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32
from onnxgen.ir.graph import Value
from onnxgen.recipes import norms


def _scale_and_offset(b: Builder, x: Value, gamma: Value | None, beta: Value | None) -> list[Value]:
    return [
        b.full(x.dims[1:2], default, x.dtype) if given is None else per_channel(b, x, given)
        for given, default in ((gamma, 1), (beta, 0))
    ]


@op("batch_norm")
def batch_norm(
    b: Builder,
    x: Value,
    mean: Value,
    variance: Value,
    gamma: Value | None = None,
    beta: Value | None = None,
    epsilon: float = 1e-5,
) -> Value:
    statistics = per_channel(b, x, mean), per_channel(b, x, variance)
    affine = _scale_and_offset(b, x, gamma, beta)
    return b.BatchNormalization(x, *affine, *statistics, epsilon=epsilon)


@op("instance_norm")
def instance_norm(
    b: Builder,
    x: Value,
    gamma: Value | None = None,
    beta: Value | None = None,
    epsilon: float = 1e-5,
) -> Value:
    require_rank(x, 3)
    return b.InstanceNormalization(x, *_scale_and_offset(b, x, gamma, beta), epsilon=epsilon)


@op("layer_norm")
def layer_norm(
    b: Builder,
    x: Value,
    axes: list[int] | None = None,
    gamma: Value | None = None,
    beta: Value | None = None,
    epsilon: float = 1e-5,
) -> Value:
    return norms.layer_norm(b, x, range(x.rank) if axes is None else axes, gamma, beta, epsilon)


@op("l2_norm")
def l2_norm(b: Builder, x: Value, epsilon: float = 1e-6) -> Value:
    require_rank(x, 3)
    wide = b.cast(x, F32)  # The sum of squares soon overflows fp16.
    length = b.Sqrt(b.Add(b.reduce("ReduceSumSquare", wide, [-3, -2, -1]), epsilon))
    return b.cast(b.Div(wide, length), x.dtype)


@op("local_response_norm")
def local_response_norm(
    b: Builder, x: Value, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Value:
    require_rank(x, 3)
    require_positive(size=size)
    if x.rank != 4 or size % 2 == 0:
        b.warn(
            "local_response_norm with an even size, or a rank other than 4, is computed "
            "as in PyTorch; Apple's own tests disagree on it"
        )
    return norms.lrn(b, x, 1, size, alpha, beta, k)
