"""Random values for missing weights, scaled to keep activations finite and indices valid."""

from __future__ import annotations

import hashlib
import math
from typing import Literal

import numpy as np

from irsource.arrays import Array, DType
from irsource.errors import SourceError
from irsource.packing import pack_bits
from irsource.weights import Weight

MAX_RANDOM_BYTES = 4 << 30

# kernel      floats of variance 1 / fan_in; integers over their whole range
# bias        small, of either sign
# scale       positive, near `magnitude`: gains, variances, divisors, epsilons, quantization scales
# index       integers from 0 to below `limit`
# zero_point  the middle of an integer type's range
Role = Literal["kernel", "bias", "scale", "index", "zero_point"]


def random_weight(
    name: str,
    dtype: DType,
    shape: tuple[int, ...],
    role: Role,
    *,
    fan_in: int | None = None,
    magnitude: float = 1.0,
    limit: int = 1,
    bits: int | None = None,
) -> Weight:
    """A lazy weight whose values depend on the arguments alone; `name` is the seed.

    `fan_in` defaults to the product of all sizes but the first. `magnitude` multiplies floats.
    """
    if math.prod(size or 1 for size in shape) * dtype.itemsize > MAX_RANDOM_BYTES:
        raise SourceError(
            f"a random `{name}` of shape {list(shape)} would pass the limit of "
            f"{MAX_RANDOM_BYTES >> 30} GiB",
            hint="check the declared shape, or supply the weights with --weights",
        )

    def load() -> Array:
        seed = hashlib.sha256(name.encode(errors="replace")).digest()
        generator = np.random.default_rng(list(seed))
        if dtype.kind == "f":
            spread = math.prod(shape[1:]) if fan_in is None else fan_in
            values = _floats(generator, shape, role, spread, magnitude)
            if role == "scale":
                values = np.maximum(values, np.finfo(dtype).smallest_subnormal)
        else:
            low, high = _integer_bounds(dtype, bits, role, limit)
            values = generator.integers(low, high, shape, dtype, endpoint=True)
        return np.asarray(values, dtype)

    packed = (lambda: pack_bits(load(), bits)) if bits else None
    return Weight(dtype, shape, load, bits, packed, "random")


def _floats(
    generator: np.random.Generator, shape: tuple[int, ...], role: Role, fan_in: int, gain: float
) -> Array:
    centre, reach = {
        "kernel": (0.0, math.sqrt(3 / max(fan_in, 1))),
        "bias": (0.0, 0.05),
        "scale": (1.0, 0.1),
    }.get(role, (0.0, 0.0))
    values = generator.random(shape, np.float32)
    values *= 2 * reach * gain
    values += (centre - reach) * gain
    return values


def _integer_bounds(dtype: DType, bits: int | None, role: Role, limit: int) -> tuple[int, int]:
    width = 1 if dtype.kind == "b" else bits or 8  # Wide integers keep to a byte's range.
    low = -(1 << width - 1) if dtype.kind == "i" else 0
    high = low + (1 << width) - 1
    if role == "index":
        largest = high if bits or dtype.kind == "b" else int(np.iinfo(dtype).max)
        return 0, min(max(limit - 1, 0), largest)
    if role == "kernel":
        return low, high
    if role == "scale":
        return 1, 1
    middle = (low + high + 1) // 2
    return (middle, middle) if role == "zero_point" else (max(low, -2), min(high, 2))
