"""Vectors, shaped to broadcast along one axis of a tensor."""

from __future__ import annotations

from irsource.arrays import DType
from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.graph import Value


def along(b: Builder, vector: Value, x: Value, axis: int) -> Value:
    """`vector` with ones appended: `[C]` becomes `[C, 1, 1]` for axis 1 of `[N, C, H, W]`."""
    return b.reshape(vector, [*vector.dims, *[1] * (x.rank - 1 - x.axis(axis))])


def on_axis(b: Builder, vector: Value, axis: int, rank: int) -> Value:
    """`vector` at full rank: `[C]` becomes `[1, C, 1, 1]` for axis 1 and rank 4."""
    return b.unsqueeze(vector, [other for other in range(rank) if other != axis])


def per_channel(
    b: Builder, vector: Value, x: Value, axis: int, dtype: DType | None = None
) -> Value:
    """`along` for a parameter of the source: checked, and cast to `dtype` or else to x's type."""
    size = x.dims[x.axis(axis)]
    if vector.rank != 1 or d.differ(vector.dims[0], size):
        raise SourceError(
            f"a parameter of shape {d.show(vector.dims)} does not fit "
            f"axis {axis} of {d.show(x.dims)}"
        )
    return along(b, b.cast(vector, x.dtype if dtype is None else dtype), x, axis)


def per_tensor_or_channel(b: Builder, parameter: Value, x: Value, axis: int, dtype: DType) -> Value:
    """As `per_channel`, but a parameter with one element becomes a scalar."""
    if parameter.size == 1:
        return b.reshape(b.cast(parameter, dtype), [])
    return per_channel(b, parameter, x, axis, dtype)
