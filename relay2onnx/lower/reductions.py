"""Reductions and running totals."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import Dim, differ, product, show
from onnxgen.ir.dtypes import F32, I32, I64
from onnxgen.ir.graph import Value
from onnxgen.recipes import control_flow
from onnxgen.recipes.broadcasting import on_axis
from onnxgen.recipes.norms import axes_last
from relay2onnx.lower.arguments import flatten_if_no_axis
from relay2onnx.lower.registry import element_type, op

Reducer = Callable[[Builder, Value, list[int], bool], Value]


def _reduced_axes(data: Value, axis: list[int] | None, exclude: bool) -> list[int]:
    """The axes to reduce. An empty list means every axis, as None does."""
    if not axis or not data.rank:
        return list(range(data.rank))
    listed = {data.axis(index) for index in axis}
    return [index for index in range(data.rank) if (index in listed) != exclude]


def _count(data: Value, axes: Sequence[int]) -> Dim:
    return product(data.dims[axis] for axis in axes)


def _kept_sizes(data: Value, axes: Sequence[int], keepdims: bool) -> list[Dim]:
    sizes = enumerate(data.dims)
    return [1 if axis in axes else size for axis, size in sizes if keepdims or axis not in axes]


def _merged_last(b: Builder, data: Value, axes: Sequence[int]) -> Value:
    """Move `axes` to the end of `data` and join them into one."""
    moved = b.transpose(data, axes_last(data, axes)[0])
    return b.reshape(moved, [*_kept_sizes(data, axes, False), _count(data, axes)])


def _may_overflow(b: Builder, data: Value) -> bool:
    """Whether an integer reduction may give another result in ONNX Runtime than in TVM.

    ONNX Runtime reduces integers in fp64 and saturates, where TVM is exact and wraps.
    """
    return data.dtype.kind in "iu" and b.items(data) is None


def _sum(b: Builder, data: Value, axes: list[int], keepdims: bool) -> Value:
    if not _may_overflow(b, data):
        return b.reduce("ReduceSum", data, axes, keepdims)
    ones = b.full([_count(data, axes), 1], 1, data.dtype)
    totals = b.MatMul(_merged_last(b, data, axes), ones)
    return b.reshape(totals, _kept_sizes(data, axes, keepdims))


def _product(b: Builder, data: Value, axes: list[int], keepdims: bool) -> Value:
    if not _may_overflow(b, data):
        return b.reduce("ReduceProd", data, axes, keepdims)
    rows = _merged_last(b, data, axes)
    factors = b.concat([b.full([*rows.dims[:-1], 1], 1, data.dtype), rows], -1)
    totals = b.slice(_running_product(b, factors, rows.rank - 1), -1, -1)
    return b.reshape(totals, _kept_sizes(data, axes, keepdims))


def _mean(b: Builder, data: Value, axes: list[int], keepdims: bool) -> Value:
    if data.is_float:
        return b.reduce("ReduceMean", data, axes, keepdims)
    return b.Div(_sum(b, data, axes, keepdims), b.size(_count(data, axes), data.dtype))


def _plain(name: str) -> Reducer:
    return lambda b, data, axes, keepdims: b.reduce(name, data, axes, keepdims)


def _reduction(name: str, reducer: Reducer) -> None:
    @op(name)
    def reduction(
        b: Builder,
        data: Value,
        *,
        axis: list[int] | None = None,
        keepdims: bool = False,
        exclude: bool = False,
    ) -> Value:
        axes = _reduced_axes(data, axis, exclude)
        return reducer(b, data, axes, keepdims) if axes else data


def _position_of_extreme(name: str, onnx_op: str) -> None:
    @op(name)
    def position(
        b: Builder,
        data: Value,
        *,
        axis: list[int] | None = None,
        keepdims: bool = False,
        select_last_index: bool = False,
        exclude: bool = False,
    ) -> Value:
        axes = _reduced_axes(data, axis, exclude)
        rows, last = (data, axes[0]) if len(axes) == 1 else (_merged_last(b, data, axes), -1)
        found = b.op(
            onnx_op, rows, axis=rows.axis(last), keepdims=0, select_last_index=select_last_index
        )
        return b.cast(b.unsqueeze(found, axes if keepdims else []), I32)


_reduction("all", _plain("ReduceMin"))
_reduction("any", _plain("ReduceMax"))
_reduction("max", _plain("ReduceMax"))
_reduction("mean", _mean)
_reduction("min", _plain("ReduceMin"))
_reduction("prod", _product)
_reduction("sum", _sum)
_position_of_extreme("argmax", "ArgMax")
_position_of_extreme("argmin", "ArgMin")


@op("variance")
def variance(
    b: Builder,
    data: Value,
    mean: Value,
    *,
    axis: list[int] | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> Value:
    axes = _reduced_axes(data, axis, exclude)
    deviation = b.Sub(data, mean)
    squares = b.Mul(deviation, deviation)
    if not unbiased:
        return _mean(b, squares, axes, keepdims)
    wide = F32 if data.is_float and data.dtype.itemsize < 4 else data.dtype
    total = _sum(b, b.cast(squares, wide), axes, keepdims)
    return b.cast(b.Div(total, b.size(_count(data, axes) - 1, wide)), data.dtype)


def _collapsed(b: Builder, data: Value, sizes: Sequence[Dim]) -> Value:
    """The sum that undoes a broadcast from `sizes`."""
    padded = [*[1] * (data.rank - len(sizes)), *sizes]
    pairs = list(zip(padded, data.dims, strict=False))
    if len(sizes) > data.rank or any(want != 1 and differ(want, have) for want, have in pairs):
        raise SourceError(f"{show(sizes)} does not broadcast to {show(data.dims)}")
    axes = [axis for axis, (want, have) in enumerate(pairs) if want == 1 and have != 1]
    return b.reshape(_sum(b, data, axes, True) if axes else data, sizes)


@op("collapse_sum_like")
def collapse_sum_like(b: Builder, data: Value, like: Value) -> Value:
    return _collapsed(b, data, like.dims)


@op("collapse_sum_to")
def collapse_sum_to(
    b: Builder, data: Value, sizes: Value, *, shape: list[int], dtype: str = ""
) -> Value:
    return _collapsed(b, data, shape)


@op("cumsum")
def cumsum(
    b: Builder,
    data: Value,
    *,
    axis: int | None = None,
    dtype: str = "",
    exclusive: bool | None = False,
) -> Value:
    data, axis = flatten_if_no_axis(b, b.cast(data, element_type(dtype, data.dtype)), axis)
    return b.CumSum(data, b.constant(axis, I64), exclusive=bool(exclusive))


def _delayed(b: Builder, data: Value, axis: int, distance: Value) -> Value:
    """Shift `data` towards the end of `axis`, filling the start with ones."""
    source = b.Sub(b.arange(data.dims[axis]), distance)
    is_filled = on_axis(b, b.Less(source, 0), axis, data.rank)
    return b.Where(is_filled, b.scalar(1, data), b.Gather(data, b.Max(source, 0), axis=axis))


def _running_product(b: Builder, data: Value, axis: int) -> Value:
    """The cumulative product, as a parallel scan.

    Each turn doubles the number of factors that an element has taken in.
    """

    def turn(carried: Sequence[Value]) -> list[Value]:
        distance, partial = carried
        return [b.Add(distance, distance), b.Mul(partial, _delayed(b, partial, axis, distance))]

    size = data.dims[axis]
    return control_flow.loop(b, [b.size(1), data], lambda now: b.Less(now[0], size), turn)[1]


@op("cumprod")
def cumprod(
    b: Builder,
    data: Value,
    *,
    axis: int | None = None,
    dtype: str = "",
    exclusive: bool | None = False,
) -> Value:
    data, axis = flatten_if_no_axis(b, b.cast(data, element_type(dtype, data.dtype)), axis)
    return _running_product(b, _delayed(b, data, axis, b.size(1)) if exclusive else data, axis)
