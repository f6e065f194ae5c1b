"""Packs and unpacks sub-byte integers as a bit stream, least significant bit first."""

from __future__ import annotations

import numpy as np

from irsource.arrays import Array

# Eight values move together as one 64-bit word. Each step moves them apart into lanes:
# the lanes' width in bits, and the number of values in each.
_STEPS = ((8, 1), (16, 2), (32, 4))
_WORDS = np.dtype("<u8")


def _mask(bits: int, period: int) -> np.uint64:
    """A bit mask with the low `bits` of every `period` bits set."""
    return np.uint64(sum((1 << bits) - 1 << start for start in range(0, 64, period)))


def pack_bits(values: Array, bits: int) -> Array:
    if 8 % bits == 0 and values.size * bits % 8 == 0:  # Ten times faster than the general way.
        per_byte = 8 // bits
        fields = np.ascontiguousarray(values, np.uint8).reshape(-1) & (1 << bits) - 1
        words = fields.view(f"<u{per_byte}")
        for held in (1, 2, 4)[: per_byte.bit_length() - 1]:
            words |= words >> held * (8 - bits)
        return words.astype(np.uint8)
    column = values.astype(np.uint8).reshape(-1, 1)
    stream = np.unpackbits(column, axis=1, count=bits, bitorder="little")
    return np.packbits(stream.reshape(-1), bitorder="little")


def unpack_bits(packed: Array, bits: int, count: int, signed: bool = False) -> Array:
    """Unpack the first `count` values, as int8 or uint8. Eight fill `bits` whole bytes."""
    if bits == 4 and not signed and count == 2 * packed.size:  # The usual palette, faster still.
        pairs = packed.reshape(-1).astype("<u2")
        return np.asarray((pairs | pairs << 4) & 0x0F0F).view(np.uint8)
    groups = -(-count // 8)
    stream = np.zeros(groups * bits + 8, np.uint8)
    stream[: min(packed.size, groups * bits)] = packed.reshape(-1)[: groups * bits]
    words: Array = np.ndarray(groups, _WORDS, stream, strides=bits).copy()
    for lane, held in reversed(_STEPS):
        low = _mask(held * bits, 2 * lane)
        upper = words << np.uint64(lane - held * bits)
        upper &= low << np.uint64(lane)
        words &= low
        words |= upper
    values = words.view(np.uint8)[:count]
    return (values << 8 - bits).view(np.int8) >> 8 - bits if signed else values
