"""Operators on tensors that are given as coordinates and values."""

from __future__ import annotations

import math

import numpy as np

from irsource.arrays import Array
from relay2onnx.reference.registry import op


@op("sparse_to_dense")
def sparse_to_dense(
    indices: Array, values: Array, default: Array, *, output_shape: list[int]
) -> Array:
    result = np.full(output_shape, default.reshape(()), values.dtype)
    result[tuple(indices.reshape(-1, len(output_shape)).T)] = values
    return result


@op("dyn.sparse_to_dense")
def dyn_sparse_to_dense(
    indices: Array, values: Array, default: Array, shape: list[int], *, output_shape: object = None
) -> Array:
    return sparse_to_dense(indices, values, default, output_shape=shape)


@op("sparse_reshape")
def sparse_reshape(indices: Array, old_shape: list[int], new_shape: Array) -> list[Array]:
    sizes = new_shape.tolist()
    if -1 in sizes:
        sizes[sizes.index(-1)] = math.prod(old_shape) // -math.prod(sizes)
    flat = indices @ [math.prod(old_shape[axis + 1 :]) for axis in range(len(old_shape))]
    places = np.unravel_index(flat, sizes)
    return [np.stack(places, 1).astype(indices.dtype), np.array(sizes, new_shape.dtype)]


@op("sparse_fill_empty_rows")
def sparse_fill_empty_rows(
    indices: Array, values: Array, shape: list[int], default: Array
) -> list[Array]:
    is_empty = ~np.isin(np.arange(shape[0]), indices[:, 0])
    added = np.zeros((is_empty.sum(), indices.shape[1]), indices.dtype)
    added[:, 0] = np.flatnonzero(is_empty)
    indices = np.concatenate([indices, added])
    values = np.concatenate([values, np.full(len(added), default.flat[0], values.dtype)])
    order = np.argsort(indices[:, 0], kind="stable")
    return [field.astype(np.int64) for field in (indices[order], values[order], is_empty)]
