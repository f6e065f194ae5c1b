"""Result shapes, for operators whose ONNX inference loses symbolic sizes or misses a mismatch.

A rule takes the operator's inputs and attributes, and returns the result's shape, with None for an
unknown size. It returns None instead of a shape to defer to ONNX's own shape inference.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from irsource.errors import SourceError
from onnxgen.ir import dims as d
from onnxgen.ir.dims import Dim, show
from onnxgen.ir.graph import Value, fixed
from onnxgen.semantics.accessors import ConvAttributes
from onnxgen.semantics.evaluation import items_of, small_contents
from onnxgen.semantics.operators import BROADCASTING, UNARY

Shape = Sequence[Dim | None]
Rule = Callable[..., Shape | None]
RULES: dict[str, Rule] = {}

# A slice bound of at least this magnitude means "to the end of the axis".
OPEN_END = 2**31 - 1


def rule(*ops: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, function))
        return function

    return register


def broadcast_dims(*shapes: Sequence[Dim]) -> list[Dim]:
    result: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            joined = d.broadcast(result[axis], size)
            if joined is None:
                raise SourceError(f"shapes {' and '.join(map(show, shapes))} do not broadcast")
            result[axis] = joined
    return result


def _unknown(shape: Value) -> list[None]:
    return [None] * fixed(shape.size, "the rank of the result")


@rule(*UNARY)
def same_shape(x: Value, *_: Any, **__: Any) -> Shape:
    return x.dims


@rule(*BROADCASTING)
def broadcasting(*operands: Value, **_: Any) -> Shape:
    return broadcast_dims(*(operand.dims for operand in operands))


@rule("MatMul", "MatMulInteger")
def matmul(a: Value, b: Value, *_: Any) -> Shape:
    if not a.rank or not b.rank or d.differ(a.dims[-1], b.dims[-min(b.rank, 2)]):
        raise SourceError(f"cannot multiply matrices of shapes {show(a.dims)} and {show(b.dims)}")
    columns = b.dims[-1:] if b.rank > 1 else ()
    return [*broadcast_dims(a.dims[:-2], b.dims[:-2]), *a.dims[-2:-1], *columns]


@rule("Gemm")
def gemm(a: Value, b: Value, *_: Any, transA: int = 0, transB: int = 0, **__: Any) -> Shape:
    if (a.rank, b.rank) != (2, 2) or d.differ(a.dims[1 - transA], b.dims[transB]):
        raise SourceError(f"cannot multiply matrices of shapes {show(a.dims)} and {show(b.dims)}")
    return a.dims[transA], b.dims[1 - transB]


def _window_attributes(x: Value, kernel: Sequence[Dim], attrs: dict[str, Any]) -> list[list[int]]:
    """Strides, dilations and total padding for each spatial axis."""
    count = x.rank - 2
    strides, dilations, pads, *_ = ConvAttributes.of(attrs, x.rank)
    if count < 1 or {len(kernel), len(strides), len(dilations), len(pads) / 2} != {count}:
        raise SourceError(
            f"kernel, strides, dilations and padding do not fit an input of shape {show(x.dims)}"
        )
    if min(*strides, *dilations) < 1 or min(pads) < 0 or any(d.at_most(k, 0) for k in kernel):
        raise SourceError(
            "kernel, strides and dilations must be positive, and padding not negative"
        )
    return [strides, dilations, [pads[i] + pads[count + i] for i in range(count)]]


def _window_counts(x: Value, kernel: Sequence[Dim], attrs: dict[str, Any]) -> list[Dim]:
    counts = []
    for axis, (stride, dilation, padding) in enumerate(
        zip(*_window_attributes(x, kernel, attrs), strict=True)
    ):
        size = x.dims[2 + axis]
        room = size + padding - (kernel[axis] - 1) * dilation - 1
        if attrs.get("auto_pad", "").startswith("SAME"):
            counts.append(d.ceil_div(size, stride))
        elif attrs.get("ceil_mode"):
            # A last window that would start in the end padding is dropped.
            before = attrs["pads"][axis] if "pads" in attrs else 0
            counts.append(
                d.minimum(d.ceil_div(room, stride) + 1, d.ceil_div(size + before, stride))
            )
        else:
            counts.append(room // stride + 1)
    if any(d.at_most(count, 0) for count in counts):
        raise SourceError(f"the window {show(kernel)} is larger than the input {show(x.dims)}")
    return counts


def _check_channels(x: Value, weight: Value, wanted: Dim, group: int) -> None:
    if group < 1 or (isinstance(weight.dims[0], int) and weight.dims[0] % group):
        raise SourceError(f"a weight of shape {show(weight.dims)} cannot form {group} groups")
    if d.differ(x.dims[1], wanted):
        raise SourceError(
            f"the weight needs {wanted} input channels, but the input has {x.dims[1]}"
        )


def _check_bias(bias: Value | None, channels: Dim) -> None:
    if bias is not None and (bias.rank != 1 or d.differ(bias.dims[0], channels)):
        raise SourceError(f"a bias of shape {show(bias.dims)} does not fit {channels} channels")


@rule("ConvInteger")
def convolution(x: Value, weight: Value, *_: Any, group: int = 1, **attrs: Any) -> Shape:
    counts = _window_counts(x, weight.dims[2:], attrs)
    _check_channels(x, weight, weight.dims[1] * group, group)
    return [x.dims[0], weight.dims[0], *counts]


@rule("Conv")
def biased_convolution(x: Value, weight: Value, bias: Value | None = None, **attrs: Any) -> Shape:
    shape = convolution(x, weight, **attrs)
    assert shape is not None
    _check_bias(bias, weight.dims[0])
    return shape


@rule("ConvTranspose")
def transposed_convolution(
    x: Value, weight: Value, bias: Value | None = None, group: int = 1, **attrs: Any
) -> Shape | None:
    strides, dilations, padding = _window_attributes(x, weight.dims[2:], attrs)
    _check_channels(x, weight, weight.dims[0], group)
    _check_bias(bias, weight.dims[1] * group)
    if "auto_pad" in attrs or "output_shape" in attrs:
        return None
    extra = attrs.get("output_padding", [0] * len(strides))
    sizes = [
        (size - 1) * strides[i]
        + (weight.dims[2 + i] - 1) * dilations[i]
        + 1
        + extra[i]
        - padding[i]
        for i, size in enumerate(x.dims[2:])
    ]
    return [x.dims[0], weight.dims[1] * group, *sizes]


@rule("MaxPool", "AveragePool", "LpPool")
def pool(x: Value, kernel_shape: Sequence[int], **attrs: Any) -> Shape:
    return [*x.dims[:2], *_window_counts(x, kernel_shape, attrs)]


def resolve_reshape(source: Sequence[Dim], target: Sequence[Dim]) -> list[Dim]:
    """Resolve a -1 in `target`, and express its symbolic sizes in those of `source` if possible.

    Reshaping `[s1, 8]` to `[s2, 4]` gives `[2*s1, 4]`, so later equality proofs succeed.
    """
    total, result = d.product(source), list(target)
    problem = SourceError(f"cannot reshape {show(source)} to {show(target)}")
    if result.count(-1) > 1 or any(isinstance(size, int) and size < -1 for size in result):
        raise problem
    if -1 in result:
        rest = d.product(size for size in result if size != -1)
        if rest == 0:
            raise problem
        result[result.index(-1)] = total // rest
    elif d.product(result) != total:
        for axis, size in enumerate(result):
            quotient = d.exact_quotient(total, d.product(result[:axis] + result[axis + 1 :]))
            if not isinstance(size, int) and quotient is not None:
                result[axis] = quotient
                break
    if d.differ(d.product(result), total):
        raise problem
    return result


@rule("Reshape")
def reshape(x: Value, shape: Value, allowzero: int = 0) -> Shape:
    target = items_of(shape)
    if target is None:
        return _unknown(shape)
    if not allowzero:
        target = [x.dims[x.axis(i)] if size == 0 else size for i, size in enumerate(target)]
    return resolve_reshape(x.dims, target)


@rule("Flatten")
def flatten(x: Value, axis: int = 1) -> Shape:
    return d.product(x.dims[:axis]), d.product(x.dims[axis:])


@rule("Transpose")
def transpose(x: Value, perm: Sequence[int]) -> Shape:
    if sorted(perm) != list(range(x.rank)):
        raise SourceError(f"{list(perm)} is not a permutation of {x.rank} axes")
    return [x.dims[axis] for axis in perm]


@rule("Concat")
def concat(*parts: Value, axis: int) -> Shape:
    axis = parts[0].axis(axis)
    result = list(parts[0].dims)
    for part in parts[1:]:
        pairs = list(enumerate(zip(result, part.dims, strict=False)))
        if part.rank != len(result) or any(i != axis and d.differ(*pair) for i, pair in pairs):
            shapes = f"{show(parts[0].dims)} and {show(part.dims)}"
            raise SourceError(f"cannot join shapes {shapes} along axis {axis}")
        result = [b if isinstance(b, int) else a for _, (a, b) in pairs]
    result[axis] = d.total(part.dims[axis] for part in parts)
    return result


def _slice_bound(bound: Dim, size: Dim, low: Dim, high: Dim) -> Dim | None:
    if isinstance(bound, int) and isinstance(size, d.Symbolic) and abs(bound) >= OPEN_END:
        return high if bound > 0 else low
    if d.at_least(bound, 0):
        return d.minimum(bound, high)
    return d.maximum(bound + size, low) if d.at_most(bound, -1) else None


def slice_count(size: Dim, start: Dim, end: Dim, step: int) -> Dim | None:
    if step == 0:
        raise SourceError("a slice cannot have a step of 0")
    if size == 0:
        return 0
    last = size if step > 0 else size - 1
    first = _slice_bound(start, size, 0, last)
    stop = _slice_bound(end, size, 0 if step > 0 else -1, last)
    if first is None or stop is None:
        return None
    low, high = (first, stop) if step > 0 else (stop, first)
    return d.ceil_div(high - low if d.at_least(high, low) else d.maximum(high - low, 0), abs(step))


@rule("Slice")
def slice_(
    x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Shape:
    count = fixed(starts.size, "the number of sliced axes")
    listed = list(range(count)) if axes is None else items_of(axes)
    strides = [1] * count if steps is None else items_of(steps)
    if listed is None:
        return [None] * x.rank
    first, last = items_of(starts), items_of(ends)
    if len(listed) != count or any(v and len(v) != count for v in (last, strides)):
        raise SourceError("the starts, ends, axes and steps of a slice differ in length")
    result: list[Dim | None] = list(x.dims)
    for i, listed_axis in enumerate(listed):
        axis, step = x.axis(fixed(listed_axis, "an axis")), strides[i] if strides else None
        if first is None or last is None or not isinstance(step, int):
            result[axis] = None
        else:
            result[axis] = slice_count(x.dims[axis], first[i], last[i], step)
    return result


@rule("Pad")
def pad(x: Value, pads: Value, _: Any = None, axes: Value | None = None, **__: Any) -> Shape:
    amounts, listed = items_of(pads), list(range(x.rank)) if axes is None else items_of(axes)
    if amounts is None or listed is None:
        return [None] * x.rank
    if len(amounts) != 2 * len(listed):
        raise SourceError(f"{len(amounts)} amounts of padding do not fit {len(listed)} axes")
    result = list(x.dims)
    for i, axis in enumerate(listed):
        result[x.axis(fixed(axis, "an axis"))] += amounts[i] + amounts[len(listed) + i]
    return result


@rule("Expand")
def expand(x: Value, shape: Value) -> Shape:
    if (target := items_of(shape)) is not None:
        return broadcast_dims(x.dims, target)
    ones = [1] * (len(_unknown(shape)) - x.rank)
    return [size if d.differ(size, 1) else None for size in (*ones, *x.dims)]


@rule("Tile")
def tile(x: Value, repeats: Value) -> Shape:
    counts = items_of(repeats)
    if d.differ(repeats.size, x.rank):
        raise SourceError(f"{repeats.size} repeat counts do not fit rank {x.rank}")
    return [None if counts is None else size * counts[i] for i, size in enumerate(x.dims)]


@rule("ConstantOfShape")
def filled(shape: Value, **_: Any) -> Shape:
    sizes = items_of(shape)
    return _unknown(shape) if sizes is None else sizes


@rule("Range")
def range_(start: Value, limit: Value, delta: Value) -> Shape | None:
    first, last, step = items_of(start), items_of(limit), small_contents(delta)
    if step is not None and step.item() == 0:
        raise SourceError("a range cannot have a step of 0")
    if first is None or last is None or step is None:
        return None
    span = last[0] - first[0] if step.item() > 0 else first[0] - last[0]
    return [d.ceil_div(d.maximum(span, 0), abs(step.item()))]


@rule("Resize")
def resize(
    x: Value, _: Any = None, scales: Value | None = None, sizes: Value | None = None, **attrs: Any
) -> Shape:
    axes = [x.axis(axis) for axis in attrs.get("axes", range(x.rank))]
    targets, factors = items_of(sizes), small_contents(scales)
    result: list[Dim | None] = list(x.dims)
    for i, axis in enumerate(axes):
        size = x.dims[axis]
        if targets is not None:
            result[axis] = targets[i]
        elif factors is None or not math.isfinite(factors[i]):
            result[axis] = None
        elif isinstance(size, int):
            result[axis] = int(factors[i] * size)
        else:
            result[axis] = size * int(factors[i]) if factors[i].is_integer() else None
    return result


@rule("TopK")
def top_k(x: Value, k: Value, axis: int = -1, **_: Any) -> Shape:
    axis, count = x.axis(axis), items_of(k)
    if count and d.at_least(count[0], x.dims[axis] + 1):
        raise SourceError(f"cannot take the top {count[0]} of {x.dims[axis]} elements")
    return [*x.dims[:axis], count[0] if count else None, *x.dims[axis + 1 :]]


@rule("DepthToSpace")
def depth_to_space(x: Value, blocksize: int, **_: Any) -> Shape:
    if x.rank != 4 or blocksize < 1 or d.differ(x.dims[1] % blocksize**2, 0):
        raise SourceError(f"shape {show(x.dims)} does not split into blocks of {blocksize}")
    batch, channels, height, width = x.dims
    return batch, channels // blocksize**2, height * blocksize, width * blocksize


@rule("SpaceToDepth")
def space_to_depth(x: Value, blocksize: int) -> Shape:
    if x.rank != 4 or blocksize < 1 or any(d.differ(n % blocksize, 0) for n in x.dims[2:]):
        raise SourceError(f"shape {show(x.dims)} does not split into blocks of {blocksize}")
    batch, channels, height, width = x.dims
    return batch, channels * blocksize**2, height // blocksize, width // blocksize


@rule("GatherND")
def _gather_nd(data: Value, indices: Value, batch_dims: int = 0) -> Shape | None:
    """Give the shape of a scalar result, which ONNX leaves out before 1.24."""
    return [] if indices.dims == (data.rank,) else None
