"""Slices, gathers and scatters."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from irsource.errors import SourceError
from mil2onnx.neuralnetwork.graph import INT32_MAX, Graph
from mil2onnx.neuralnetwork.layers.registry import layer, renamed
from mil2onnx.neuralnetwork.tensors import Tensor
from mil2onnx.proto.records import Record

Listed = Tensor | Sequence[int]

renamed("whereNonZero", "non_zero")


def _clamped(index: int) -> int:
    """Clamp a slice bound to the range of int32.

    An open end is written as the largest 64-bit integer.
    """
    return max(-INT32_MAX, min(index, INT32_MAX))


@layer("slice", any_type=True)
def slice_image(g: Graph, p: Record, x: Tensor) -> Tensor:
    axis = "CHW".index(p.axis) - 3
    return g.slice(x, axis, _clamped(p.startIndex), _clamped(p.endIndex), p.stride or 1)


def _per_axis(x: Tensor, given: Sequence[int], default: int) -> list[int]:
    """Fit a list of slice fields to the rank of the tensor.

    coremltools writes lists of five, whatever the rank.
    """
    return [_clamped(int(item)) for item in given[: x.rank]] or [default] * x.rank


def _sliced(g: Graph, x: Tensor, begin: Listed, end: Listed, *lists: Sequence[int]) -> Tensor:
    """Slice a tensor by begin and end indices.

    `lists` are the strides and the masks for begin, end and squeeze.
    """
    strides, *masks = lists
    no_begin, no_end, squeezed = (list(map(bool, _per_axis(x, mask, 0))) for mask in masks)
    return g.op(
        "slice_by_index",
        x=x,
        begin=g.integers(begin) if isinstance(begin, Tensor) else _per_axis(x, begin, 0),
        end=g.integers(end) if isinstance(end, Tensor) else _per_axis(x, end, 0),
        stride=_per_axis(x, strides, 1),
        begin_mask=[a and not b for a, b in zip(no_begin, squeezed, strict=True)],
        end_mask=no_end,
        squeeze_mask=squeezed,
    )


@layer("sliceStatic", any_type=True)
def slice_static(g: Graph, p: Record, x: Tensor) -> Tensor:
    return _sliced(g, x, p.beginIds, p.endIds, p.strides, p.beginMasks, p.endMasks, p.squeezeMasks)


@layer("sliceDynamic", any_type=True)
def slice_dynamic(g: Graph, p: Record, x: Tensor, begin: Tensor, *given: Tensor) -> Tensor:
    """A slice whose further inputs take the place of the layer's fields, in order."""
    fields = [p.endIds, p.strides, p.beginMasks, p.endMasks, p.squeezeMasks]
    for index, found in enumerate(given):
        fields[index] = found if found.known is None else found.known.ravel().tolist()
    end, *lists, squeezed = fields
    if isinstance(squeezed, Tensor):
        raise SourceError("its squeeze mask is not constant, but ONNX needs one rank")
    if not any(isinstance(found, Tensor) for found in lists):
        return _sliced(g, x, begin, end, *lists, squeezed)
    vectors = [
        g.floats(found if isinstance(found, Tensor) else g.constant(_per_axis(x, found, 0)))
        for found in (begin, end, *lists)
    ]
    return _gathered_slice(g, x, vectors, _per_axis(x, squeezed, 0))


def _gathered_slice(g: Graph, x: Tensor, vectors: Sequence[Tensor], squeezed: list[int]) -> Tensor:
    """Slice with strides or masks that are computed at run time.

    MIL's slice has constant strides and masks, so each axis is gathered at a range instead.
    """
    begin, end, step, no_begin, no_end = vectors
    sizes, backward = g.floats(g.op("shape", x=x)), g.binary("less", step, 0)
    low = g.binary("mul", backward, -1)
    high = g.binary("add", sizes, low)

    def bound(index: Tensor, is_open: Tensor, forward: Tensor, back: Tensor) -> Tensor:
        wrapped = g.binary("add", index, g.binary("mul", g.binary("less", index, 0), sizes))
        inside = g.binary("minimum", g.binary("maximum", wrapped, low), high)
        farthest = g.op("select", cond=backward, a=back, b=forward)
        return g.op("select", cond=g.cast(is_open, "bool"), a=farthest, b=inside)

    limits = bound(begin, no_begin, low, high), bound(end, no_end, high, low), step
    starts, *ranges = (g.integers(vector) for vector in (begin, *limits))
    for axis in range(x.rank):
        indices = g.slice(starts, 0, axis, axis + 1)
        if not squeezed[axis]:
            first, last, gap = (g.reshape(g.slice(v, 0, axis, axis + 1), []) for v in ranges)
            indices = g.op("range_1d", start=first, end=last, step=gap)
        x = g.op("gather", x=x, indices=indices, axis=axis)
    return g.squeeze(x, [axis for axis in range(x.rank) if squeezed[axis]])


@layer("sliceBySize", any_type=True)
def slice_by_size(g: Graph, p: Record, x: Tensor, begin: Tensor) -> Tensor:
    (start,), cut = g.entries(begin), [axis == x.axis(p.axis) for axis in range(x.rank)]
    starts = g.vector([start if here else 0 for here in cut])
    return g.op("slice_by_size", x=x, begin=starts, size=[p.size if here else -1 for here in cut])


@layer("reverse")
def reverse(g: Graph, p: Record, x: Tensor) -> Tensor:
    axes = [x.axis(axis) for axis, flipped in enumerate(p.reverseDim) if flipped]
    return g.op("reverse", x=x, axes=axes) if axes else x


@layer("reverseSeq")
def reverse_sequence(g: Graph, p: Record, x: Tensor, lengths: Tensor) -> Tensor:
    axes = {"seq_axis": x.axis(p.sequenceAxis), "batch_axis": x.axis(p.batchAxis)}
    return g.op("reverse_sequence", x=x, lengths=g.integers(lengths), **axes)


def _gather(op: str, g: Graph, p: Record, x: Tensor, indices: Tensor) -> Tensor:
    return g.op(op, x=x, indices=g.integers(indices), axis=None if op == "gather_nd" else p.axis)


def _scatter(op: str, g: Graph, p: Record, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    if op == "scatter_nd" and indices.shape == (x.rank,):  # One element, which is no scalar here.
        updates = g.reshape(updates, [])
    operands = {"data": g.floats(x), "indices": g.integers(indices), "updates": g.floats(updates)}
    return g.op(op, **operands, axis=None if op == "scatter_nd" else p.axis, mode=p.mode)


for _ending, _suffix in {"": "", "ND": "_nd", "AlongAxis": "_along_axis"}.items():
    layer(f"gather{_ending}", any_type=True)(partial(_gather, f"gather{_suffix}"))
    layer(f"scatter{_ending}", any_type=True)(partial(_scatter, f"scatter{_suffix}"))
