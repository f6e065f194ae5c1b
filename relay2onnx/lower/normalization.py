"""Normalisations. Without `scale` or `center`, gamma or beta is passed but not used."""

from __future__ import annotations

from collections.abc import Sequence

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dtypes import F64
from onnxgen.ir.graph import Value
from onnxgen.recipes import norms
from onnxgen.recipes.broadcasting import per_channel
from relay2onnx.lower.registry import op


def _affine(b: Builder, x: Value, axis: int, gamma: Value | None, beta: Value | None) -> Value:
    x = b.Mul(x, per_channel(b, gamma, x, axis)) if gamma else x
    return b.Add(x, per_channel(b, beta, x, axis)) if beta else x


@op("nn.batch_norm")
def batch_norm(
    b: Builder,
    data: Value,
    gamma: Value,
    beta: Value,
    moving_mean: Value,
    moving_var: Value,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> list[Value]:
    mean, variance = b.cast(moving_mean, data.dtype), b.cast(moving_var, data.dtype)
    factor = b.Div(b.cast(gamma, data.dtype) if scale else 1, b.Sqrt(b.Add(variance, epsilon)))
    shift = b.Sub(b.cast(beta, data.dtype) if center else 0, b.Mul(mean, factor))
    return [_affine(b, data, axis, factor, shift), moving_mean, moving_var]


@op("nn.layer_norm")
def layer_norm(
    b: Builder,
    data: Value,
    gamma: Value,
    beta: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Value:
    return norms.layer_norm(
        b, data, [axis], gamma if scale else None, beta if center else None, epsilon
    )


def _standardised(b: Builder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    centred = b.Sub(x, b.reduce("ReduceMean", x, axes))
    variance = b.reduce("ReduceMean", b.Mul(centred, centred), axes)
    return b.Div(centred, b.Sqrt(b.Add(variance, epsilon)))


def _instances_standardised(b: Builder, x: Value, epsilon: float) -> Value:
    """Standardise over the axes that follow batch and channels."""
    if x.dtype == F64 or x.rank < 3:
        return _standardised(b, x, range(2, x.rank), epsilon)
    ones, zeros = (b.full(x.dims[1:2], number, x.dtype) for number in (1, 0))
    return b.InstanceNormalization(x, ones, zeros, epsilon=epsilon)


@op("nn.instance_norm")
def instance_norm(
    b: Builder,
    data: Value,
    gamma: Value,
    beta: Value,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Value:
    if data.axis(axis) == 0:
        x = _standardised(b, data, range(1, data.rank), epsilon)
    else:
        x = b.move_axis(_instances_standardised(b, b.move_axis(data, axis, 1), epsilon), 1, axis)
    return _affine(b, x, axis, gamma if scale else None, beta if center else None)


@op("nn.group_norm")
def group_norm(
    b: Builder,
    data: Value,
    gamma: Value,
    beta: Value,
    *,
    num_groups: int,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Value:
    """Normalise each group of channels.

    Each position on the axes before `axis` has statistics of its own.
    """
    axis = data.axis(axis)
    if num_groups < 1 or d.differ(data.dims[axis] % num_groups, 0):
        raise SourceError(f"axis {axis} of {d.show(data.dims)} cannot form {num_groups} groups")
    members = data.dims[axis] // num_groups * d.product(data.dims[axis + 1 :])
    grouped = b.reshape(data, [d.product(data.dims[:axis]), num_groups, members])
    x = b.reshape(_instances_standardised(b, grouped, epsilon), data.dims)
    return _affine(b, x, axis, gamma if scale else None, beta if center else None)


@op("nn.l2_normalize")
def l2_normalize(b: Builder, data: Value, *, eps: float, axis: list[int] | None = None) -> Value:
    squares = b.reduce("ReduceSum", b.Mul(data, data), axis or range(data.rank))
    return b.Div(data, b.Sqrt(b.Max(squares, eps)))


@op("nn.lrn")
def lrn(
    b: Builder,
    data: Value,
    *,
    size: int = 5,
    axis: int = 1,
    bias: float = 2,
    alpha: float = 1e-4,
    beta: float = 0.75,
) -> Value:
    if size < 1 or size % 2 == 0:
        raise SourceError(f"`size` must be positive and odd, but is {size}")
    return norms.lrn(b, data, axis, size, alpha, beta, bias)
