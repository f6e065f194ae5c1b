"""Matrix products."""

from __future__ import annotations

import math

import numpy as np

from irsource.arrays import Array
from relay2onnx.reference.common import exact_product, relayout
from relay2onnx.reference.registry import op


@op("nn.matmul")
def matmul(
    a: Array,
    b: Array,
    *,
    units: int | None = None,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Array:
    a, b = a.mT if transpose_a else a, b.mT if transpose_b else b
    return exact_product(a, b, out_dtype, np.matmul)


@op("nn.batch_matmul")
def batch_matmul(
    a: Array, b: Array, *, out_dtype: str = "", transpose_a: bool = False, transpose_b: bool = False
) -> Array:
    return matmul(a, b, out_dtype=out_dtype, transpose_a=transpose_a, transpose_b=transpose_b)


@op("nn.dense")
def dense(x: Array, weight: Array, *, units: int | None = None, out_dtype: str = "") -> Array:
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    product = matmul(rows, weight, out_dtype=out_dtype, transpose_b=True)
    return product.reshape(*x.shape[:-1], len(weight))


@op("nn.contrib_dense_pack")
def dense_pack(
    x: Array,
    weight: Array,
    *,
    units: int | None = None,
    out_dtype: str = "",
    weight_layout: str = "NC",
) -> Array:
    """A dense layer whose weight is packed in blocks.

    A weight of rank 3 is packed, even where its layout does not say so.
    """
    if weight_layout == "NC" and weight.ndim == 3:
        weight_layout = f"NC{weight.shape[2]}n"
    return dense(x, relayout(weight, weight_layout, "NC"), out_dtype=out_dtype)
