"""Layer normalisation over any axes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from irsource.errors import SourceError
from onnxgen.builder import Builder
from onnxgen.dims import differ, product, show
from onnxgen.graph import Value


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
    """`gamma` and `beta` have one element for each position on `axes`, in the order of x's axes."""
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
