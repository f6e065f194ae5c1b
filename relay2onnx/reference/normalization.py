"""Normalizations."""

from __future__ import annotations

import numpy as np

from irsource.arrays import Array
from irsource.numerics.windows import padded, windows
from relay2onnx.reference.common import along, axis_in
from relay2onnx.reference.reductions import Axes, average
from relay2onnx.reference.registry import op


def _standardised(x: Array, axes: Axes, epsilon: float) -> Array:
    centred = x - average(x, axes)
    return np.asarray(centred / np.sqrt(average(np.square(centred), axes) + epsilon))


def _affine(x: Array, gamma: Array, beta: Array, axis: int, scale: bool, center: bool) -> Array:
    if scale:
        x = x * along(gamma, axis, x.ndim)
    return x + along(beta, axis, x.ndim) if center else x


@op("nn.batch_norm")
def batch_norm(
    x: Array,
    gamma: Array,
    beta: Array,
    mean: Array,
    variance: Array,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> list[Array]:
    deviation = along(np.sqrt(variance + epsilon), axis, x.ndim)
    standard = (x - along(mean, axis, x.ndim)) / deviation
    return [_affine(standard, gamma, beta, axis, scale, center), mean, variance]


def _register_norm(name: str, default_axis: int, over_the_rest: bool) -> None:
    @op(name)
    def norm(
        x: Array,
        gamma: Array,
        beta: Array,
        *,
        axis: int = default_axis,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
    ) -> Array:
        axis = axis_in(axis, x.ndim)
        axes = tuple(a for a in range(1, x.ndim) if a != axis) if over_the_rest else (axis,)
        return _affine(_standardised(x, axes, epsilon), gamma, beta, axis, scale, center)


_register_norm("nn.layer_norm", -1, over_the_rest=False)
_register_norm("nn.instance_norm", 1, over_the_rest=True)


@op("nn.group_norm")
def group_norm(
    x: Array,
    gamma: Array,
    beta: Array,
    *,
    num_groups: int,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Array:
    """Normalise each group of channels.

    The axes before `axis` are not reduced, wherever it lies.
    """
    axis = axis_in(axis, x.ndim)
    grouped = x.reshape(
        *x.shape[:axis], num_groups, x.shape[axis] // num_groups, *x.shape[axis + 1 :]
    )
    standard = _standardised(grouped, tuple(range(axis + 1, grouped.ndim)), epsilon)
    return _affine(standard.reshape(x.shape), gamma, beta, axis, scale, center)


@op("nn.l2_normalize")
def l2_normalize(x: Array, *, eps: float, axis: list[int] | None = None) -> Array:
    squares = np.square(x).sum(tuple(axis) if axis else None, keepdims=True)
    return np.asarray(x / np.sqrt(np.maximum(squares, eps)))


@op("nn.lrn")
def lrn(
    x: Array,
    *,
    size: int = 5,
    axis: int = 1,
    bias: float = 2.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
) -> Array:
    squares = padded(np.square(x).swapaxes(axis, -1), [(size // 2, (size - 1) // 2)])
    sums = windows(squares, [size], [1]).sum(-1).swapaxes(axis, -1)
    return np.asarray(x / (bias + alpha * sums / size) ** beta)
