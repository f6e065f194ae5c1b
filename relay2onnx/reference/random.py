"""`random.*`: pure functions of a key of ten uint64. Each gives the next key and its draws."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from irsource.arrays import Array
from irsource.errors import SourceError
from relay2onnx.reference.registry import op

FloatType = Literal["float32", "float64"]

_PARITY = 0x1BD11BDAA9FC1A22
_ROTATIONS = np.array(
    [[14, 16], [52, 57], [23, 40], [5, 37], [25, 33], [46, 12], [58, 22], [32, 32]], np.uint64
)


def _threefry(key: Array, counter: Array, blocks: int) -> Array:
    """Threefry-4x64-20, except that TVM's MIX adds the odd word to the even one twice."""
    schedule = np.append(key, np.bitwise_xor.reduce(key, initial=np.uint64(_PARITY)))
    words = counter + np.arange(blocks, dtype=np.uint64)[:, None]
    for turn in range(20):
        if turn % 4 == 0:
            words += np.roll(schedule, -(turn // 4))[:4] + np.array([0, 0, 0, turn // 4], np.uint64)
        odd, rotation = words[:, 1::2], _ROTATIONS[turn % 8]
        even = words[:, ::2] + odd
        odd = (even + odd) ^ (odd << rotation | odd >> 64 - rotation)
        words = np.stack([even, odd[:, ::-1]], -1).reshape(blocks, 4)
    return words.ravel()


@op("random.threefry_generate")
def generate(key: Array, *, out_shape: list[int]) -> list[Array]:
    if key.dtype.name != "uint64" or key.shape != (10,):
        raise SourceError(f"a key is ten uint64, not {key.dtype} {list(key.shape)}")
    blocks, rest = divmod(math.prod(out_shape), 4)
    key = key.copy()
    draws = _threefry(key[:4], key[4:8], blocks)
    key[7:8] += 4 * blocks
    if rest:
        draws = np.append(draws, _threefry(key[:4], key[4:8], 1)[:rest])
        key[7:8] += 4
    key[6] = 0
    return [key, draws.reshape(out_shape)]


def _below_one(key: Array, shape: list[int], dtype: FloatType) -> list[Array]:
    """Uniform floats in [0, 1).

    The bits become the fraction of a float between 1 and 2.
    """
    key, bits = generate(key, out_shape=shape)
    about = np.finfo(dtype)
    fractions = bits.astype(f"uint{about.bits}") >> about.bits - about.nmant
    return [key, np.asarray(fractions | np.ones((), dtype).view(fractions.dtype)).view(dtype) - 1]


@op("random.uniform")
def uniform(
    key: Array, low: Array, high: Array, *, out_shape: list[int], out_dtype: FloatType
) -> list[Array]:
    key, draws = _below_one(key, out_shape, out_dtype)
    return [key, (draws * (high - low) + low).astype(out_dtype)]


@op("random.normal")
def normal(
    key: Array, mean: Array, scale: Array, *, out_shape: list[int], out_dtype: FloatType
) -> list[Array]:
    """Draw normal numbers by the Box-Muller transform."""
    key, (first, second) = _below_one(key, [2, *out_shape], out_dtype)
    standard = np.sqrt(-2 * np.log(1 - first)) * np.sin(2 * math.pi * second)
    return [key, (standard * scale + mean).astype(out_dtype)]


@op("random.multinomial")
def multinomial(key: Array, weights: Array, *, num_samples: int = 1) -> list[Array]:
    key, draws = _below_one(key, [*weights.shape[:-1], num_samples], "float32")
    weights = np.maximum(weights.astype(np.float32), 0)
    bounds = (weights / weights.sum(-1, keepdims=True)).cumsum(-1)
    margins = bounds[..., None] - draws[..., None, :]
    return [key, np.where(margins > 0, margins, 1).argmin(-2).astype(np.int32)]
