"""The result shapes of the MIL operators that layers become.

A network's file has no shapes, yet what a layer means depends on its input's rank and on which
sizes are 1. The shapes found here are declared, so the lowering and the interpreter check them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from irsource.errors import SourceError
from irsource.limits import MAX_RANK
from mil2onnx.neuralnetwork.tensors import Shape, Tensor, show

Size = int | None
Sizes = Sequence[int] | Tensor


def listed(sizes: Sizes) -> list[Size]:
    if not isinstance(sizes, Tensor):
        return list(sizes)
    if sizes.items is not None:
        return [None if math.isnan(item) else int(item) for item in sizes.items.flat]
    count = product(sizes.shape)
    if count is None or count > 2 * MAX_RANK:
        raise SourceError(
            f"its sizes come from a tensor of shape {show(sizes.shape)}, but ONNX needs one rank",
            hint="fix the length of that tensor with --input-shape",
        )
    return [None] * count


def product(sizes: Iterable[Size]) -> Size:
    return _given(lambda *known: math.prod(known), *sizes)


def _given(rule: Callable[..., int], *sizes: Size) -> Size:
    return None if None in sizes else rule(*sizes)


def _with(x: Tensor, axis: int, *sizes: Size) -> Shape:
    return (*x.shape[: x.axis(axis)], *sizes, *x.shape[x.axis(axis) + 1 :])


def broadcast(*shapes: Shape) -> Shape:
    result = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        fixed = set(sizes) - {1, None}
        if len(fixed) > 1:
            raise SourceError(f"the shapes {' and '.join(map(show, shapes))} do not broadcast")
        result.append(fixed.pop() if fixed else None if None in sizes else 1)
    return tuple(reversed(result))


def elementwise(**arguments: Any) -> Shape:
    operands = (arguments.get(name) for name in ("x", "y", "cond", "a", "b", "data", "source_val"))
    return broadcast(*(found.shape for found in operands if isinstance(found, Tensor)))


def _windows(
    x: Tensor,
    kernel_sizes: Sequence[Size],
    strides: Sequence[int],
    pad_type: str,
    pad: Sequence[int],
    dilations: Sequence[int] = (1, 1, 1),
    ceil_mode: bool = False,
    **_: Any,
) -> Shape:
    def count(axis: int, size: int, kernel: int) -> int:
        stride, before, after = strides[axis], pad[2 * axis], pad[2 * axis + 1]
        if pad_type.startswith("same"):
            return -(-size // stride)
        room = size + before + after - (kernel - 1) * dilations[axis] - 1
        room += max(min(stride - 1, kernel - 1 - after), -1) if ceil_mode else 0
        if room < 0:
            raise SourceError(f"its window does not fit an input of shape {show(x.shape)}")
        return room // stride + 1

    pairs = enumerate(zip(x.shape[2:], kernel_sizes, strict=True))
    return (*x.shape[:2], *(_given(count, axis, *pair) for axis, pair in pairs))


def _conv(x: Tensor, weight: Tensor, **window: Any) -> Shape:
    return x.shape[0], weight.shape[0], *_windows(x, weight.shape[2:], **window)[2:]


def conv_transpose(
    x: Tensor,
    weight: Tensor,
    strides: Sequence[int],
    pad_type: str,
    pad: Sequence[int],
    dilations: Sequence[int],
    groups: int,
    output_shape: Sequence[int] | None = None,
    **_: Any,
) -> Shape:
    def length(axis: int, size: int, kernel: int) -> int:
        if pad_type.startswith("same"):
            return size * strides[axis]
        full = (size - 1) * strides[axis] + (kernel - 1) * dilations[axis] + 1
        return full - pad[2 * axis] - pad[2 * axis + 1]

    pairs = enumerate(zip(x.shape[2:], weight.shape[2:], strict=True))
    sizes = (_given(length, axis, *pair) for axis, pair in pairs)
    return tuple(output_shape or (x.shape[0], product([weight.shape[1], groups]), *sizes))


def _matmul(x: Tensor, y: Tensor, transpose_x: bool, transpose_y: bool) -> Shape:
    rows, columns = x.shape[-1 if transpose_x else -2], y.shape[-2 if transpose_y else -1]
    return (*broadcast(x.shape[:-2], y.shape[:-2]), rows, columns)


def _reduce(x: Tensor, axes: Sequence[int], keep_dims: bool) -> Shape:
    gone = set(map(x.axis, axes))
    sizes = ((1 if axis in gone else size, axis) for axis, size in enumerate(x.shape))
    return tuple(size for size, axis in sizes if keep_dims or axis not in gone)


def _reshape(x: Tensor, shape: Sizes) -> Shape:
    target = listed(shape)
    copied = [*[1] * len(target), *x.shape][x.rank :]
    # A copied size cancels, even if it is dynamic.
    rest = [size for size, new in zip(copied, target, strict=True) if new != 0]
    total = product([*x.shape[: max(x.rank - len(target), 0)], *rest])
    others = product(size for size in target if size not in (0, -1))
    if total is not None and others and (total % others if -1 in target else total != others):
        raise SourceError(f"cannot reshape {show(x.shape)} to {show(tuple(target))}")
    inferred = _given(lambda whole, part: whole // part, total, others)
    return tuple(
        {0: old, -1: inferred}.get(new or 0) if new in (0, -1) else new
        for old, new in zip(copied, target, strict=True)
    )


def _expand_dims(x: Tensor, axes: Sequence[int]) -> Shape:
    shape = list(x.shape)
    for axis in sorted(x.axis(axis, len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return tuple(shape)


def _concat(values: Sequence[Tensor], axis: int, interleave: bool = False) -> Shape:
    first = values[0]
    others = [_with(value, axis, 1) for value in values]
    if any(value.rank != first.rank for value in values):
        raise SourceError(f"cannot join {' and '.join(show(value.shape) for value in values)}")
    total = _given(lambda *sizes: sum(sizes), *(value.shape[axis] for value in values))
    return _with(Tensor(broadcast(*others)), axis, total)


def _slice(
    x: Tensor,
    begin: Sizes,
    end: Sizes,
    stride: Sequence[int],
    begin_mask: Sequence[bool],
    end_mask: Sequence[bool],
    squeeze_mask: Sequence[bool],
) -> Shape:
    shape = []
    cuts = x.shape, listed(begin), listed(end), stride, begin_mask, end_mask, squeeze_mask
    for size, start, stop, step, no_start, no_stop, squeezed in zip(*cuts, strict=True):
        if squeezed:
            continue
        if size is None or (start is None and not no_start) or (stop is None and not no_stop):
            is_one = start is not None and not (no_start or no_stop) and stop == start + 1 != 0
            shape.append(1 if is_one and step > 0 else None)
        else:
            shape.append(
                len(range(size)[None if no_start else start : None if no_stop else stop : step])
            )
    return tuple(shape)


def _pad(x: Tensor, pad: Sizes, **_: Any) -> Shape:
    amounts = [*[0] * 2 * x.rank, *listed(pad)][-2 * x.rank :]
    parts = zip(x.shape, amounts[::2], amounts[1::2], strict=True)
    return tuple(_given(lambda *sizes: sum(sizes), *part) for part in parts)


def _upsample(x: Tensor, scale_factor_height: float, scale_factor_width: float, **_: Any) -> Shape:
    pairs = zip(x.shape[-2:], (scale_factor_height, scale_factor_width), strict=True)
    sizes = (size and int(np.float32(size) * np.float32(factor)) for size, factor in pairs)
    return (*x.shape[:-2], *sizes)


def _blocks(x: Tensor, more: int, fewer: int) -> Shape:
    """The shape after moving blocks between the spatial axes and the channels.

    Height and width grow by `more / fewer`, and the channels make up for it.
    """
    batch, channels, *sides = x.shape
    channels = channels and channels * fewer**2 // more**2
    return batch, channels, *(size and size * more // fewer for size in sides)


def _crop_resize(x: Tensor, roi: Tensor, target_height: int, target_width: int, **_: Any) -> Shape:
    return (
        roi.shape[0],
        1 if roi.shape[2] == 5 else x.shape[0],
        x.shape[1],
        target_height,
        target_width,
    )


def _range(start: Tensor, end: Tensor, step: Tensor) -> Shape:
    if start.known is None or end.known is None or step.known is None:
        return (None,)
    first, last, gap = (np.float32(limit.item()) for limit in (start.known, end.known, step.known))
    if not gap:
        raise SourceError("a range cannot have a step of 0")
    return (max(math.ceil((last - first) / gap), 0),)


def _recurrent(x: Tensor, initial_h: Tensor, output_sequence: bool, **rest: Any) -> list[Shape]:
    state = x.shape[1], initial_h.shape[1]
    return [(x.shape[0] if output_sequence else 1, *state), *[state] * (1 + ("initial_c" in rest))]


def _suppression(boxes: Tensor, scores: Tensor, max_boxes: int, **_: Any) -> list[Shape]:
    rows = boxes.shape[0], max_boxes
    return [(*rows, 4), (*rows, scores.shape[2]), rows, rows[:1]]


_REDUCTIONS = "sum mean prod log_sum log_sum_exp sum_square l1_norm l2_norm max min"

# An operator that is not listed is elementwise.
RULES: dict[str, Callable[..., Shape | list[Shape]]] = {
    **dict.fromkeys(("max_pool", "avg_pool", "l2_pool"), _windows),
    **{f"reduce_{name}": _reduce for name in _REDUCTIONS.split()},
    **dict.fromkeys(
        ("reduce_argmax", "reduce_argmin"), lambda x, axis, keep_dims: _reduce(x, [axis], keep_dims)
    ),
    **dict.fromkeys(
        ("fill", "random_normal", "random_uniform", "random_bernoulli"),
        lambda shape, **_: tuple(listed(shape)),
    ),
    **dict.fromkeys(("upsample_nearest_neighbor", "upsample_bilinear"), _upsample),
    **dict.fromkeys(("rnn", "gru", "lstm"), _recurrent),
    "concat": _concat,
    "constexpr_lut_to_dense": lambda indices, lut: indices.shape,
    "conv": _conv,
    "conv_transpose": conv_transpose,
    "crop_resize": _crop_resize,
    "depth_to_space": lambda x, block_size: _blocks(x, block_size, 1),
    "expand_dims": _expand_dims,
    "flatten2d": lambda x, axis: (product(x.shape[:axis]), product(x.shape[axis:])),
    "gather": lambda x, indices, axis: _with(x, axis, *indices.shape),
    "gather_along_axis": lambda x, indices, axis: indices.shape,
    "gather_nd": lambda x, indices: (*indices.shape[:-1], *x.shape[int(indices.shape[-1]) :]),
    "linear": lambda x, weight, **_: _with(x, -1, weight.shape[0]),
    "matmul": _matmul,
    "non_maximum_suppression": _suppression,
    "non_zero": lambda x: (None, x.rank),
    "one_hot": lambda indices, one_hot_vector_size, axis, **_: _with(
        Tensor(_expand_dims(indices, [axis])), axis, *listed(one_hot_vector_size)
    ),
    "pad": _pad,
    "pixel_shuffle": lambda x, upscale_factor: _blocks(x, upscale_factor, 1),
    "random_categorical": lambda x, size, **_: _with(x, -1, size),
    "range_1d": _range,
    "reshape": _reshape,
    "resize_bilinear": lambda x, target_size_height, target_size_width, **_: (
        *x.shape[:-2],
        target_size_height,
        target_size_width,
    ),
    "shape": lambda x: (x.rank,),
    "slice_by_index": _slice,
    "slice_by_size": lambda x, begin, size: tuple(
        old if new == -1 else new for old, new in zip(x.shape, listed(size), strict=True)
    ),
    "sliding_windows": lambda x, axis, size, stride: _with(
        x, axis, _given(lambda length: (length - size) // stride + 1, x.shape[axis]), size
    ),
    "space_to_depth": lambda x, block_size: _blocks(x, 1, block_size),
    "split": lambda x, axis, split_sizes: [_with(x, axis, size) for size in listed(split_sizes)],
    "squeeze": lambda x, axes: _reduce(x, axes, False),
    "tile": lambda x, reps: tuple(map(product, zip(x.shape, listed(reps), strict=True))),
    "topk": lambda x, k, axis, **_: [_with(x, axis, k)] * 2,
    "transpose": lambda x, perm: tuple(x.shape[axis] for axis in perm),
}
