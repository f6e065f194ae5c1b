"""Operators that make tensors: fills, ranges, masks and random numbers."""

from __future__ import annotations

from typing import Literal

from irsource.arrays import DType
from mil2onnx.lower.arguments import entries, known_sizes, require_positive, require_rank
from mil2onnx.lower.registry import op
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F32, I32, I64
from onnxgen.ir.graph import Value
from onnxgen.recipes.slicing import vector


def _scalar(b: Builder, given: Value | None, default: float, dtype: DType = F32) -> Value:
    return b.constant(default, dtype) if given is None else b.reshape(given, [])


@op("fill")
def fill(b: Builder, shape: Value, value: Value | None = None) -> Value:
    sizes, value = entries(b, shape), _scalar(b, value, 0)
    if (number := b.known(value)) is None:
        y = b.Expand(value, vector(b, sizes))
    else:
        y = b.full(vector(b, sizes), number.item(), value.dtype)
    return b.refine(y, known_sizes(sizes))


@op("fill_like", since=16)
def fill_like(b: Builder, ref_tensor: Value, value: Value | None = None) -> Value:
    return fill(b, b.sizes(ref_tensor.dims), value)


@op("range_1d")
def range_1d(b: Builder, end: Value, start: Value, step: Value) -> Value:
    limits = [b.reshape(limit, []) for limit in (start, end, step)]
    if not start.is_float:
        return b.Range(*limits)
    # ONNX Runtime's Range adds the step over and over, which lets errors grow.
    first, last, gap = (b.cast(limit, F32) for limit in limits)
    with b.exact_types():
        count = b.cast(b.Ceil(b.Div(b.Sub(last, first), gap)), I64)
        y = b.Add(b.Mul(b.cast(b.Range(0, count, 1), F32), gap), first)
    return b.cast(y, start.dtype)


@op("one_hot")
def one_hot(
    b: Builder,
    indices: Value,
    one_hot_vector_size: Value,
    axis: int = -1,
    on_value: Value | None = None,
    off_value: Value | None = None,
) -> Value:
    # ONNX's OneHot would wrap a negative index, where MIL gives `off_value` throughout.
    axis = indices.axis(axis, extra=1)
    classes = b.Range(0, b.cast(b.reshape(one_hot_vector_size, []), I32), 1)
    classes = b.unsqueeze(classes, range(1, 1 + indices.rank - axis))
    is_hot = b.Equal(b.unsqueeze(b.cast(indices, I32), [axis]), classes)
    dtype = given.dtype if (given := on_value or off_value) else I32
    return b.Where(is_hot, _scalar(b, on_value, 1, dtype), _scalar(b, off_value, 0, dtype))


@op("band_part")
def band_part(b: Builder, x: Value, lower: int = -1, upper: int = -1) -> Value:
    require_rank(x, 2)
    if lower >= 0:
        x = b.Trilu(x, -lower, upper=True)
    return b.Trilu(x, upper, upper=False) if upper >= 0 else x


def _draw(b: Builder, onnx_op: str, shape: Value, seed: int) -> Value:
    """Draw standard fp32 samples. A seed makes them repeatable, but not equal to Core ML's."""
    with b.exact_types():
        return b.op(onnx_op, fill(b, shape), seed=None if seed == -1 else float(seed))


def _parameters(
    b: Builder, offset: Value | None, other: Value | None
) -> tuple[Value, Value, DType]:
    """Two parameters in fp32, which default to 0 and 1, and the type of the result."""
    dtype = given.dtype if (given := offset or other) else F32
    return b.cast(_scalar(b, offset, 0), F32), b.cast(_scalar(b, other, 1), F32), dtype


@op("random_uniform")
def random_uniform(
    b: Builder, shape: Value, low: Value | None = None, high: Value | None = None, seed: int = -1
) -> Value:
    low, high, dtype = _parameters(b, low, high)
    unit = _draw(b, "RandomUniformLike", shape, seed)
    return b.cast(b.Add(b.Mul(unit, b.Sub(high, low)), low), dtype)


@op("random_normal")
def random_normal(
    b: Builder, shape: Value, mean: Value | None = None, stddev: Value | None = None, seed: int = -1
) -> Value:
    mean, stddev, dtype = _parameters(b, mean, stddev)
    return b.cast(b.Add(b.Mul(_draw(b, "RandomNormalLike", shape, seed), stddev), mean), dtype)


@op("random_bernoulli")
def random_bernoulli(b: Builder, shape: Value, prob: Value | None = None, seed: int = -1) -> Value:
    prob = _scalar(b, prob, 0.5)
    unit = _draw(b, "RandomUniformLike", shape, seed)
    return b.cast(b.Less(unit, b.cast(prob, F32)), prob.dtype)


@op("random_categorical")
def random_categorical(
    b: Builder,
    x: Value,
    mode: Literal["logits", "probs"] = "logits",
    size: int = 1,
    seed: int = -1,
) -> Value:
    require_rank(x, 1)
    require_positive(size=size)
    wide = b.cast(x, F32)
    # The largest of the logits plus Gumbel noise. Multinomial has no kernel from opset 22.
    unit = _draw(b, "RandomUniformLike", b.sizes([*x.dims[:-1], size, x.dims[-1]]), seed)
    with b.exact_types():
        logits = b.unsqueeze(wide if mode == "logits" else b.Log(wide), [-2])
        drawn = b.ArgMax(b.Sub(logits, b.Log(b.Neg(b.Log(unit)))), axis=x.rank, keepdims=False)
    return b.cast(drawn, x.dtype)
