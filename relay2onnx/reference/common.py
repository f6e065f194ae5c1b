"""Element types, axes and layouts, as several operator families need them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from irsource.arrays import Array, DType
from irsource.errors import SourceError, suggest
from relay2onnx.dtypes import DTYPES
from relay2onnx.layouts import layout_parts


def named_dtype(name: str) -> DType:
    if name not in DTYPES:
        hint = suggest(name, DTYPES, "element types")
        raise SourceError(f"the element type `{name}` is not supported", hint=hint)
    return DTYPES[name]


def carrier(name: str, default: DType | str = "float32") -> DType:
    """The type that holds elements of type `name`. The driver does the rounding to fp16."""
    dtype = named_dtype(name) if name else np.dtype(default)
    return DTYPES["float32"] if dtype == np.float16 else dtype


def converted(x: Array, dtype: DType) -> Array:
    """Cast as C does: a float is truncated, and an integer wraps."""
    if x.dtype.kind == "f" and dtype.kind in "iu" and dtype.itemsize < 8:
        x = x.astype(np.int64)
    return x.astype(dtype, copy=False)


def round_half_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def truncated_divide(x: Array, y: Array) -> Array:
    return np.asarray(np.trunc(x / y) if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y)


def lowest(dtype: DType) -> float:
    if dtype.kind == "b":
        return False
    return float(np.finfo(dtype).min) if dtype.kind == "f" else np.iinfo(dtype).min


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise SourceError(f"there is no axis {axis} in a tensor of rank {rank}")
    return axis % rank


def along(vector: Array, axis: int, rank: int) -> Array:
    """Shape one value per index of `axis` so that it broadcasts."""
    if vector.size == 1:
        return vector.reshape(())
    return vector.reshape(-1, *[1] * (rank - 1 - axis_in(axis, rank)))


def per_axis(values: Sequence[int] | None, rank: int, default: int = 1) -> list[int]:
    values = values or [default]
    if len(values) not in (1, rank):
        raise SourceError(f"{list(values)} does not hold one value for each of {rank} axes")
    return list(values) * (rank // len(values))


def pad_pairs(padding: Sequence[int] | None, rank: int) -> list[tuple[int, int]]:
    """The padding before and after each axis.

    One value, one per axis, or all the befores and then all the afters.
    """
    if padding and len(padding) == 2 * rank:
        return list(zip(padding[:rank], padding[rank:], strict=True))
    return [(amount, amount) for amount in per_axis(padding, rank, 0)]


def relayout(x: Array, source: str, target: str) -> Array:
    """Join the blocks of `source`, then split and order the axes as `target` says."""
    old, new = layout_parts(source), layout_parts(target)
    letters = [letter for letter, block in new if not block]
    if len(old) != x.ndim or sorted(letters) != sorted({letter for letter, _ in old}):
        raise SourceError(f"a tensor of rank {x.ndim} cannot go from {source} to {target}")
    if old == new:
        return x

    def major_first(part: tuple[str, int]) -> tuple[int, int]:
        return letters.index(part[0]), part[1]

    sizes = dict.fromkeys(letters, 1)
    for (letter, _), size in zip(old, x.shape, strict=True):
        sizes[letter] *= size
    x = x.transpose([old.index(part) for part in sorted(old, key=major_first)])
    x = x.reshape(list(sizes.values()))
    blocks = {letter: block for letter, block in new if block}
    gaps = [(0, -size % blocks.get(letter, 1)) for letter, size in sizes.items()]
    if any(after for _, after in gaps):
        x = np.pad(x, gaps)
    split = sorted(new, key=major_first)
    shape = [block or x.shape[letters.index(a)] // blocks.get(a, 1) for a, block in split]
    return x.reshape(shape).transpose([split.index(part) for part in new])


def channels_first(rank: int) -> str:
    return "NC" + "DHW"[-rank:]


def in_layout(
    x: Array,
    rank: int,
    layout: str | None,
    function: Callable[[Array], Array],
    out_layout: str | None = None,
) -> Array:
    """Apply a function that is written for NCW, NCHW or NCDHW."""
    plain = channels_first(rank)
    result = function(relayout(x, layout or plain, plain))
    return relayout(result, plain, out_layout or layout or plain)


def exact_product(
    x: Array, y: Array, out_dtype: str, multiply: Callable[[Array, Array], Array]
) -> Array:
    """Sums of products in `out_dtype`. Integers go through BLAS wherever fp64 is exact."""
    dtype = carrier(out_dtype, x.dtype)
    if dtype.kind == "f":
        return multiply(x.astype(dtype, copy=False), y.astype(dtype, copy=False))
    x, y = converted(x, dtype), converted(y, dtype)
    largest = [max(-int(z.min(initial=0)), int(z.max(initial=0))) for z in (x, y)]
    wide = np.float64 if largest[0] * largest[1] * y.size < 2**53 else np.int64
    return converted(multiply(x.astype(wide), y.astype(wide)), dtype)


def width_pairs(widths: list[list[int]], rank: int) -> list[tuple[int, int]]:
    if len(widths) != rank:
        raise SourceError(f"it has {len(widths)} pairs of widths for {rank} axes")
    return [(before, after) for before, after in widths]
