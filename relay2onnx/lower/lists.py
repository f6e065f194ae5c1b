"""The prelude's lists and tensor arrays, where their length is found when the model runs."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dtypes import I32, I64
from onnxgen.ir.graph import Value
from relay2onnx.lower.registry import element_type, op
from relay2onnx.lower.tensor_list import ItemType, TensorList, aligned


def _indices(b: Builder, indices: Value, count: int = -1) -> Value:
    if indices.dtype.kind not in "iu" or (count == 1 and d.differ(indices.size, 1)):
        wanted = "one integer" if count == 1 else "integers"
        raise SourceError(f"it needs {wanted}, not {indices.dtype} {d.show(indices.dims)}")
    return b.reshape(b.cast(indices, I64), [count])


def _rearranged(items: TensorList, change: Callable[[Value], Value]) -> TensorList:
    return TensorList.taken_from(map(change, items.tensors), items.item)


@op("@list")
def list_of(b: Builder, tensors: list[Value]) -> TensorList:
    lists = [TensorList.of_rows(b.unsqueeze(tensor, [0])) for tensor in tensors]
    if lists and all(one.item == lists[0].item for one in lists):
        return TensorList.of_rows(b.concat([one.data for one in lists], 0))
    return reduce(lambda *pair: concat(b, *pair), lists, TensorList.blank(b, b.constant(0)))


@op("@tensor_array")
def tensor_array(
    b: Builder, length: Value, *, dtype: str = "", shape: list[int | None] | None = None
) -> TensorList:
    items = TensorList.blank(b, _indices(b, length, 1))
    return items if shape is None else items.widened(b, ItemType(element_type(dtype), tuple(shape)))


@op("@concat")
def concat(b: Builder, first: TensorList, second: TensorList) -> TensorList:
    if first.item is None and first.length == 0:
        return second
    if second.item is None and second.length == 0:
        return first
    first, second = aligned(b, first, second)
    joined = (b.concat(pair, 0) for pair in zip(first.tensors, second.tensors, strict=True))
    return TensorList.taken_from(joined, first.item)


@op("@length")
def length(b: Builder, items: TensorList) -> Value:
    return b.size(items.length, I32)


@op("@tl")
def tail(b: Builder, items: TensorList) -> TensorList:
    return _rearranged(items, lambda x: b.slice(x, 0, 1))


@op("@rev")
def reverse(b: Builder, items: TensorList) -> TensorList:
    return _rearranged(items, lambda x: b.slice(x, 0, step=-1))


def _chosen(b: Builder, items: TensorList, indices: Value) -> Value:
    items.require_type()
    return _rearranged(items, lambda x: b.Gather(x, indices)).trimmed(b)


@op("@nth")
def nth(b: Builder, items: TensorList, index: Value) -> Value:
    if items.item and items.sizes is None:
        return b.Gather(items.data, b.reshape(_indices(b, index, 1), []))
    return b.squeeze(_chosen(b, items, _indices(b, index, 1)), [0])


@op("@tensor_array_gather")
def gather(b: Builder, items: TensorList, indices: Value) -> Value:
    return _chosen(b, items, _indices(b, indices))


@op("@update")
def update(b: Builder, items: TensorList, index: Value, item: Value) -> TensorList:
    return scatter(b, items, _indices(b, index, 1), TensorList.of_rows(b.unsqueeze(item, [0])))


@op("@tensor_array_scatter")
def scatter(b: Builder, items: TensorList, indices: Value, values: TensorList) -> TensorList:
    places = b.unsqueeze(_indices(b, indices), [1])
    items, values = aligned(b, items, values)
    written = (
        b.ScatterND(old, places, b.slice(new, 0, 0, places.dims[0]))
        for old, new in zip(items.tensors, values.tensors, strict=True)
    )
    return TensorList.taken_from(written, items.item)


@op("@tensor_array_stack")
def stack(b: Builder, items: TensorList, *, is_output: bool = False) -> Value:
    """Stack a list's items along a new first axis.

    TVM fails on items of different shapes, unless the list itself is the output.
    """
    if is_output and items.sizes is not None:
        raise SourceError(
            "the result is a list whose tensors may differ in shape, so they cannot be one output",
            hint="give static sizes with --input-shape, or choose other values with --outputs",
        )
    return items.trimmed(b)


@op("@tensor_array_concat")
def concatenate(b: Builder, items: TensorList) -> Value:
    data = items.trimmed(b)
    if data.rank < 2:
        raise SourceError("scalars cannot be concatenated")
    rows = b.reshape(data, [data.dims[0] * data.dims[1], *data.dims[2:]])
    if items.item is None or items.sizes is None or 0 not in items.item.ragged_axes:
        return rows
    is_used = b.Less(b.arange(data.dims[1]), b.slice(items.sizes, 1, 0, 1))
    return b.Gather(rows, b.squeeze(b.NonZero(b.reshape(is_used, rows.dims[:1])), [0]))


@op("@tensor_array_unstack")
def unstack(b: Builder, x: Value) -> TensorList:
    if not x.rank:
        raise SourceError("a scalar cannot be unstacked")
    return TensorList.of_rows(x)


@op("@tensor_array_split")
def split(b: Builder, items: TensorList, x: Value, lengths: Value) -> TensorList:
    if not x.rank:
        raise SourceError("a scalar cannot be split")
    lengths = _indices(b, lengths)
    count = lengths.dims[0]
    starts = b.unsqueeze(b.CumSum(lengths, b.constant(0), exclusive=True), [1])
    longest = b.reduce("ReduceMax", b.concat([b.sizes([0]), lengths], 0), [0], keepdims=False)
    # Rows past the end of a piece are only padding, so any row will do.
    rows = b.Min(b.Add(starts, b.Range(0, longest, 1)), b.size(x.dims[0] - 1))
    sizes = [b.unsqueeze(lengths, [1])]
    if x.rank > 1:
        sizes.append(b.expand(b.sizes(x.dims[1:]), [count, x.rank - 1]))
    item = ItemType(x.dtype, (None, *x.dims[1:]))
    pieces = TensorList(b.Gather(x, rows), item, b.concat(sizes, 1))
    return scatter(b, items, b.arange(count), pieces)
