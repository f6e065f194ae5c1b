"""The feature stages of classical models. Each takes and gives `[rows, features]`."""

from __future__ import annotations

from typing import Literal

import numpy as np

from mil2onnx.lower.registry import classical_op
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F64, I32, STRING
from onnxgen.ir.graph import Value


@classical_op("select_features")
def select_features(b: Builder, x: Value, indices: np.ndarray) -> Value:
    """The features at `indices`, where -1 gives 0."""
    return b.Gather(b.Pad(x, [0, 0, 0, 1]) if indices.min() < 0 else x, indices, axis=1)


@classical_op("scale_features")
def scale_features(b: Builder, x: Value, shift: Value, scale: Value) -> Value:
    with b.exact_types():  # A tree may compare the result, so its rounding must stay.
        return b.Mul(b.Add(x, shift), scale)


@classical_op("impute")
def impute(b: Builder, x: Value, missing: np.ndarray, fill: np.ndarray) -> Value:
    is_nan = x.dtype != STRING and np.isnan(missing)
    is_missing = b.IsNaN(x) if is_nan else b.Equal(x, b.constant(missing, x.dtype))
    return b.Where(is_missing, b.constant(fill, x.dtype), x)


@classical_op("normalize")
def normalize(b: Builder, x: Value, norm: Literal["max", "l1", "l2"]) -> Value:
    """Divide each row by its norm. A row of zeros stays as it is."""
    if norm == "max":
        size = b.reduce("ReduceMax", b.Abs(x), [1])
    else:
        size = b.reduce(f"Reduce{norm.upper()}", x, [1])
    return b.Div(x, b.Where(b.Equal(size, 0), 1, size))


def _look_up(b: Builder, x: Value, keys: Value, values: Value) -> Value:
    """The value of each row's key. Any other key takes the value after the last, or fails."""
    matches = b.Pad(b.cast(b.Equal(x, keys), I32), [0, 0, 0, 1], 1)
    with b.exact_types():
        return b.Gather(values, b.ArgMax(matches, axis=1, keepdims=1))


@classical_op("encode_category")
def encode_category(b: Builder, x: Value, keys: Value, strict: bool) -> Value:
    if strict:
        positions = b.constant(np.arange(keys.shape[0]))
        x, keys = _look_up(b, x, keys, positions), positions
    return b.cast(b.Equal(x, keys), F64)


@classical_op("map_category")
def map_category(b: Builder, x: Value, keys: Value, values: Value) -> Value:
    return _look_up(b, x, keys, values)
