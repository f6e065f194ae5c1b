"""`random.*`. These are pure functions of a key, so they draw the very numbers that TVM draws.

A key is ten uint64: the cipher's key, the counter and a path. Each result is (next key, draws).
"""

from __future__ import annotations

import math
from functools import reduce
from typing import Literal

import numpy as np

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import ceil_div, show
from onnxgen.ir.dtypes import F32, I32, U64
from onnxgen.ir.graph import Value
from relay2onnx.lower.arguments import scalar
from relay2onnx.lower.registry import element_type, op
from relay2onnx.lower.shapes import stack

FloatType = Literal["float32", "float64"]

# The constants of Threefry-4x64-20.
ROUNDS = 20
PARITY = 0x1BD11BDAA9FC1A22
ROTATIONS = ((14, 16), (52, 57), (23, 40), (5, 37), (25, 33), (46, 12), (58, 22), (32, 32))


def _mixed(b: Builder, first: Value, second: Value, rotation: int) -> tuple[Value, Value]:
    rotated = b.BitwiseOr(
        b.BitShift(second, rotation, direction="LEFT"),
        b.BitShift(second, 64 - rotation, direction="RIGHT"),
    )
    total = b.Add(first, second)
    # TVM updates `first` in place and then adds `second` again, unlike the published cipher.
    return total, b.BitwiseXor(b.Add(total, second), rotated)


def _enciphered(b: Builder, key: list[Value], words: list[Value]) -> list[Value]:
    schedule = [*key, reduce(b.BitwiseXor, key, b.constant(PARITY, U64))]
    for turn in range(ROUNDS):
        if turn % 4 == 0:
            stage = turn // 4
            words = [b.Add(word, schedule[(stage + i) % 5]) for i, word in enumerate(words)]
            words[3] = b.Add(words[3], stage)
        first, second = _mixed(b, words[0], words[1], ROTATIONS[turn % 8][0])
        third, fourth = _mixed(b, words[2], words[3], ROTATIONS[turn % 8][1])
        words = [first, fourth, third, second]
    return words


@op("random.threefry_generate")
def generate(b: Builder, key: Value, *, out_shape: list[int]) -> list[Value]:
    if (key.dtype, key.dims) != (U64, (10,)):
        raise SourceError(f"a key is ten uint64, not {key.dtype} {show(key.dims)}")
    fields = [b.Gather(key, index) for index in range(10)]
    count = math.prod(out_shape)
    whole, blocks = count // 4, ceil_div(count, 4)
    numbers = b.arange(blocks)
    # A last block that is not full has a counter of its own.
    is_whole = b.Less(numbers, whole)
    offsets = [b.Where(is_whole, numbers, 0)] * 3 + [b.Where(is_whole, numbers, 4 * whole)]
    counters = [b.Add(fields[4 + i], b.cast(offset, U64)) for i, offset in enumerate(offsets)]
    draws = b.reshape(stack(b, _enciphered(b, fields[:4], counters), axis=1), [4 * blocks])
    fields[6:8] = b.constant(0, U64), b.Add(fields[7], 4 * blocks)
    return [stack(b, fields), b.reshape(b.slice(draws, 0, 0, count), out_shape)]


def _below_one(b: Builder, key: Value, shape: list[int], dtype_name: FloatType) -> list[Value]:
    """Uniform floats in [0, 1), whose fractions are taken from the random bits."""
    key, bits = generate(b, key, out_shape=shape)
    dtype = element_type(dtype_name)
    width, digits = 8 * dtype.itemsize, np.finfo(dtype).nmant
    fraction = b.BitwiseAnd(b.BitShift(bits, width - digits, direction="RIGHT"), 2**digits - 1)
    with b.exact_types():
        return [key, b.Mul(b.cast(fraction, dtype), 2.0**-digits)]


@op("random.uniform")
def uniform(
    b: Builder, key: Value, low: Value, high: Value, *, out_shape: list[int], out_dtype: FloatType
) -> list[Value]:
    key, draws = _below_one(b, key, out_shape, out_dtype)
    low, high = scalar(b, low, draws.dtype), scalar(b, high, draws.dtype)
    return [key, b.Add(b.Mul(draws, b.Sub(high, low)), low)]


@op("random.normal")
def normal(
    b: Builder, key: Value, mean: Value, scale: Value, *, out_shape: list[int], out_dtype: FloatType
) -> list[Value]:
    key, draws = _below_one(b, key, [2, *out_shape], out_dtype)
    radius = b.Sqrt(b.Mul(b.Log(b.Sub(1, b.Gather(draws, 0))), -2))
    standard = b.Mul(radius, b.Sin(b.Mul(b.Gather(draws, 1), 2 * math.pi)))
    mean, scale = scalar(b, mean, draws.dtype), scalar(b, scale, draws.dtype)
    return [key, b.Add(b.Mul(standard, scale), mean)]


@op("random.multinomial")
def multinomial(b: Builder, key: Value, weights: Value, *, num_samples: int = 1) -> list[Value]:
    key, draws = _below_one(b, key, [*weights.shape[:-1], num_samples], "float32")
    weights = b.Relu(b.cast(weights, F32))
    bounds = b.CumSum(b.Div(weights, b.reduce("ReduceSum", weights, [-1])), b.size(-1))
    is_beyond = b.Greater(b.unsqueeze(bounds, [-2]), b.unsqueeze(draws, [-1]))
    return [key, b.cast(b.ArgMax(is_beyond, axis=weights.rank, keepdims=0), I32)]
