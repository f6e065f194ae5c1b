"""Layer normalization over any axes, and local response normalization."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import differ, product, show
from onnxgen.ir.dtypes import F16, F32
from onnxgen.ir.graph import Value


def axes_last(x: Value, axes: Sequence[int]) -> tuple[list[int], list[int]]:
    """The permutation that moves `axes` to the end, and the one that undoes it."""
    order = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
    return order, np.argsort(order).tolist()


def layer_norm(
    b: Builder,
    x: Value,
    axes: Sequence[int],
    gamma: Value | None,
    beta: Value | None,
    epsilon: float,
) -> Value:
    """Normalize `x` over `axes`.

    For x [N, C, H] and axes [1, 2], `gamma` and `beta` hold C * H values in that order.
    """
    axes = sorted({x.axis(axis) for axis in axes})
    if not axes:
        raise SourceError("there are no axes to normalise")
    sizes = [x.dims[axis] for axis in axes]

    def fitted(parameter: Value) -> Value:
        if differ(parameter.size, product(sizes)):
            raise SourceError(
                f"a scale or offset of shape {show(parameter.dims)} does not fit "
                f"the normalised sizes {show(sizes)}"
            )
        return b.reshape(b.cast(parameter, x.dtype), sizes)

    order, undo = axes_last(x, axes)
    normalised = b.LayerNormalization(
        b.transpose(x, order),
        b.full(sizes, 1, x.dtype) if gamma is None else fitted(gamma),
        None if beta is None else fitted(beta),
        axis=-len(axes),
        epsilon=epsilon,
    )
    return b.transpose(normalised, undo)


def lrn(
    b: Builder, x: Value, axis: int, size: int, alpha: float, beta: float, bias: float
) -> Value:
    """`x / (bias + alpha * mean(x ** 2)) ** beta`, with the mean over a window along `axis`.

    The window is padded with zeros. An even one has its extra element in front, as in PyTorch.
    """
    axis = x.axis(axis)
    # ONNX Runtime's LRN kernel takes only these cases.
    if x.rank == 4 and size % 2 and x.dtype in (F16, F32) and min(alpha, beta) > 0:
        y = b.LRN(b.move_axis(x, axis, 1), size=size, alpha=alpha, beta=beta, bias=float(bias))
        return b.move_axis(y, 1, axis)
    squares = b.Pad(b.Mul(x, x), [size // 2, (size - 1) // 2], None, [axis])
    taps = b.Add(b.unsqueeze(b.arange(x.dims[axis]), [1]), b.arange(size))
    mean = b.reduce("ReduceMean", b.Gather(squares, taps, axis=axis), [axis + 1], keepdims=False)
    return b.Div(x, b.Pow(b.Add(b.Mul(mean, alpha), bias), b.scalar(beta, like=x)))
