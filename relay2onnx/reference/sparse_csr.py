"""Operators on matrices in compressed sparse rows (CSR and BSR)."""

from __future__ import annotations

import numpy as np

from irsource.arrays import Array
from relay2onnx.reference.registry import op


def _densified(entries: Array, columns: Array, starts: Array, width: int) -> Array:
    """A dense matrix from compressed rows, whose entries are numbers or blocks."""
    blocks = entries.reshape(-1, 1, 1) if entries.ndim == 1 else entries
    count, (tall, wide) = len(starts) - 1, blocks.shape[1:]
    matrix = np.zeros((count, width // wide, tall, wide), entries.dtype)
    np.add.at(matrix, (np.repeat(np.arange(count), np.diff(starts)), columns), blocks)
    return matrix.swapaxes(1, 2).reshape(count * tall, width)


@op("nn.sparse_dense")
def sparse_dense(
    x: Array, entries: Array, columns: Array, starts: Array, *, sparse_lhs: bool = False
) -> Array:
    product: Array = x @ _densified(entries, columns, starts, x.shape[1]).T
    return product.T if sparse_lhs else product


@op("nn.sparse_add")
def sparse_add(x: Array, entries: Array, columns: Array, starts: Array) -> Array:
    return np.asarray(x + _densified(entries, columns, starts, x.shape[1]))
