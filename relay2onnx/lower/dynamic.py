"""The `dyn.*` operators, which take as tensors what the plain ones take as attributes.

The attributes that those tensors replace are still printed, and mean nothing.
"""

from __future__ import annotations

from onnxgen.building.builder import END, Builder
from onnxgen.building.operands import require_rank
from onnxgen.ir.dims import Dim
from onnxgen.ir.dtypes import I64
from onnxgen.ir.graph import Value
from relay2onnx.lower import creation, shapes, slicing, sorting
from relay2onnx.lower.arguments import scalar
from relay2onnx.lower.registry import element_type, op


def _numbers(b: Builder, tensor: Value) -> list[int] | None:
    """The elements, if they are fixed while converting."""
    items: list[Dim] | None = b.items(tensor)
    numbers = [item for item in items or () if isinstance(item, int)]
    return numbers if items is not None and len(numbers) == len(items) else None


@op("dyn.reshape")
def reshape(
    b: Builder, data: Value, sizes: Value, *, newshape: object = None, allowzero: bool = False
) -> Value:
    codes = b.cast(sizes, I64)
    if (known := b.items(codes)) is not None:
        return b.reshape(data, shapes.reshaped_sizes(data.dims, known, allowzero))
    require_rank(1, newshape=codes)
    merges = b.Equal(codes, shapes.MERGE)
    cursor = b.CumSum(b.Where(merges, 2, 1), b.size(0), exclusive=True)
    source = b.sizes([*data.dims, *[1] * 2 * codes.shape[0]])
    here, following = b.Gather(source, cursor), b.Gather(source, b.Add(cursor, 1))
    target = codes if allowzero else b.Where(b.Equal(codes, shapes.COPY), here, codes)
    return b.Reshape(data, b.Where(merges, b.Mul(here, following), target), allowzero=1)


@op("dyn.expand_dims")
def expand_dims(b: Builder, data: Value, axis: Value, *, num_newaxis: int = 1) -> Value:
    axis = scalar(b, axis, I64)
    if (known := _numbers(b, axis)) is not None:
        return shapes.expand_dims(b, data, axis=known[0], num_newaxis=num_newaxis)
    axis, places = b.Mod(axis, data.rank + 1), b.arange(data.rank + num_newaxis)
    earlier = b.Sub(places, num_newaxis)
    sources = b.Where(b.Less(places, axis), places, b.Where(b.Less(earlier, axis), -1, earlier))
    return b.Reshape(data, b.Gather(b.sizes([*data.dims, 1]), sources), allowzero=1)


@op("dyn.squeeze")
def squeeze(b: Builder, data: Value, axes: Value, *, axis: object = None) -> Value:
    if (known := _numbers(b, axes)) is not None:
        return shapes.squeeze(b, data, axis=known)
    require_rank(1, axis=axes)
    (count,) = axes.shape
    kept = b.ScatterElements(b.sizes([1] * data.rank), b.cast(axes, I64), b.sizes([0] * count))
    _, places = sorting.leading(b, kept, b.sizes([data.rank - count]), 0, False, "int64")
    return b.Reshape(data, b.Gather(b.sizes(data.dims), places), allowzero=1)


@op("dyn.broadcast_to")
def broadcast_to(
    b: Builder, data: Value, sizes: Value, *, shape: object = None, dtype: str = ""
) -> Value:
    known = b.items(sizes)
    return b.Expand(data, b.cast(sizes, I64)) if known is None else b.expand(data, known)


@op("dyn.full")
def full(
    b: Builder, fill_value: Value, sizes: Value, *, shape: object = None, dtype: str = ""
) -> Value:
    return broadcast_to(b, scalar(b, fill_value, element_type(dtype, fill_value.dtype)), sizes)


@op("dyn.tile")
def tile(b: Builder, data: Value, repeats: Value, *, reps: object = None) -> Value:
    return shapes.tiled(b, data, repeats)


@op("dyn.one_hot")
def one_hot(
    b: Builder,
    indices: Value,
    on_value: Value,
    off_value: Value,
    count: Value,
    *,
    depth: object = None,
    axis: int = -1,
    dtype: str = "",
) -> Value:
    classes = b.Range(0, scalar(b, count, I64), 1)
    return creation.one_hot_among(b, indices, on_value, off_value, classes, axis, dtype)


@op("dyn.strided_slice")
def strided_slice(
    b: Builder,
    data: Value,
    starts: Value,
    stops: Value,
    steps: Value,
    *,
    begin: object = None,
    end: object = None,
    strides: object = None,
    slice_mode: slicing.SliceMode = "end",
    axes: None = None,
) -> Value:
    first, last, by = (_numbers(b, bounds) for bounds in (starts, stops, steps))
    if first is not None and last is not None and by is not None:
        return slicing.strided_slice(
            b, data, begin=[*first], end=[*last], strides=by, slice_mode=slice_mode
        )
    require_rank(1, begin=starts)
    if slice_mode == "size":
        starts, lengths = b.cast(starts, I64), b.cast(stops, I64)
        stops = b.Where(b.Less(lengths, 0), END, b.Add(starts, lengths))
        steps = b.sizes([1] * starts.shape[0])
    return slicing.slice_by_tensors(b, data, starts, stops, steps)


@op("dyn.topk")
def topk(
    b: Builder,
    data: Value,
    count: Value,
    *,
    k: object = None,
    axis: int = -1,
    ret_type: sorting.Returned = "both",
    is_ascend: bool = False,
    dtype: str = "",
) -> list[Value]:
    count, size = b.reshape(b.cast(count, I64), [1]), b.sizes([data.dims[data.axis(axis)]])
    count = b.Where(b.Less(count, 1), size, b.Min(count, size))
    return sorting.returned(sorting.leading(b, data, count, axis, is_ascend, dtype), ret_type)
