"""Multiplies the few huge channels that a language model's head reads in float.

GPT-2's last norm gives three channels that are hundreds of times as large as the others. They add
nearly the same amount to every logit, so rounding them, or their neighbours, drowns the differences
that matter. Inner layers have such channels too, but there the next norm dilutes the error.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from irsource.arrays import Array
from onnxgen.building.builder import Builder
from onnxgen.building.derived_weights import derived_by_rows
from onnxgen.ir.dtypes import F32
from onnxgen.ir.graph import Value
from onnxgen.passes.weights.conditioning import guessed_channels
from onnxgen.passes.weights.matrices import Layer

# A head has at least this many outputs for each input. A feed-forward layer has about four.
LEAST_WIDENING = 10
LEAST_RELATIVE_GAIN = 5
# In fp32, each one is as much to read as eight channels of 4 bits.
MOST_OUTLIERS = 8


def outlier_channels(layer: Layer) -> Array | None:
    """The inputs of a head to which the norm before it gives a far larger gain than is usual."""
    outputs, inputs = layer.matrix.shape
    is_head = outputs >= LEAST_WIDENING * inputs and layer.x.rank == 2 and layer.x.dtype == F32
    if not is_head or (channels := guessed_channels(layer.x)) is None:
        return None
    gains = channels.deviation
    largest = np.argsort(-gains, kind="stable")[:MOST_OUTLIERS]
    found = np.sort(largest[gains[largest] > LEAST_RELATIVE_GAIN * np.median(gains)])
    return found if found.size else None


def with_exact_channels(
    b: Builder, layer: Layer, channels: Array, product: Callable[[Layer], Value]
) -> Value:
    """The layer as `product` of its other inputs, plus a float product of these `channels`."""
    matrix, (outputs, inputs) = layer.matrix, layer.matrix.shape
    others = np.isin(range(inputs), channels, invert=True).astype(F32)
    rest = product(replace(layer, x=b.Mul(layer.x, others)))
    values, shape = matrix.oriented(b, matrix.source), [outputs, len(channels)]
    stored = derived_by_rows(values, outputs, values.dtype, shape, lambda x, _: x[:, channels])
    columns = b.cast(matrix.rows_of(b, b.weight(stored)), F32)
    if matrix.output_factors:
        columns = b.Mul(columns, b.unsqueeze(matrix.output_factors, [1]))
    x = b.Gather(layer.x, channels, axis=1)
    with b.exact_types():  # Or it would be offered for quantization in its turn.
        return b.Gemm(x, columns, rest, transB=1)
