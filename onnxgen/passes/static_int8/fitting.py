"""Rounds a layer's weights to int8 so that its result on the samples changes least.

Each rounding error is passed on to the weights of correlated inputs, as in GPTQ (Frantar et al.),
and the bias makes up for the mean of what is left.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from irsource.arrays import Array
from onnxgen.ir.dtypes import F32, I8
from onnxgen.ir.graph import Node
from onnxgen.passes.static_int8.grids import Grid
from onnxgen.passes.weights.gptq import LARGEST_CODE, Covariance, rounded_together
from onnxgen.passes.weights.int8_weights import unsaturating_scales
from onnxgen.semantics.accessors import ConvAttributes, conv_attributes
from onnxgen.semantics.evaluation import contents

WINDOWS_PER_SAMPLE = 256
# The int32 bias counts products of codes. Scales are kept coarse enough that this many suffice.
LARGEST_BIAS = 2.0**24


@dataclass(frozen=True)
class FittedWeights:
    """The layer is a convolution by `codes`, times `scales` and plus `bias` for each channel."""

    codes: Array
    scales: Array
    bias: Array


class Windows:
    """The mean of the windows that a layer reads and, if it is dense, their covariance."""

    def __init__(self, layer: Node) -> None:
        rank = layer[0].rank
        is_norm = layer.op == "BatchNormalization"
        self._sizes = (1,) * (rank - 2) if is_norm else layer[1].shape[2:]
        self._attrs = ConvAttributes.of({}, rank) if is_norm else conv_attributes(layer)
        self.is_dense = not is_norm and self._attrs.group == 1
        self._random = np.random.default_rng(0)
        self.rows = Covariance(only_mean=not self.is_dense)

    def add(self, array: Array) -> None:
        self.rows.add(self._some_windows(array))

    def _some_windows(self, image: Array) -> Array:
        """Rows of [channels * taps]. Pads and strides need not be exact for a statistic."""
        attrs, count = self._attrs, len(self._sizes)
        spans = [
            (size - 1) * gap + 1 for size, gap in zip(self._sizes, attrs.dilations, strict=True)
        ]
        pads = [
            (before, max(after, span - size - before))
            for before, after, span, size in zip(
                attrs.pads[:count], attrs.pads[count:], spans, image.shape[2:], strict=True
            )
        ]
        padded: Array = np.pad(image, [(0, 0), (0, 0), *pads]) if np.any(pads) else image
        windows = sliding_window_view(padded, spans, tuple(range(2, image.ndim)))
        taps = [slice(None, None, gap) for gap in (*[1] * image.ndim, *attrs.dilations)]
        windows = np.moveaxis(windows[tuple(taps)], 1, count + 1)
        places = windows.shape[: count + 1]
        total = math.prod(places)
        chosen = self._random.choice(total, min(total, WINDOWS_PER_SAMPLE), replace=False)
        terms = math.prod(windows.shape[count + 1 :])
        return np.asarray(windows[np.unravel_index(chosen, places)].reshape(len(chosen), terms))


def fitted_weights(layer: Node, windows: Windows, grid: Grid, result: Grid) -> FittedWeights | None:
    """The weights for an input and a result on these grids; None unless all is finite."""
    with np.errstate(all="ignore"):
        weight, bias = _weight_and_bias(layer)
    if not (windows.rows.is_usable and np.isfinite(weight).all() and np.isfinite(bias).all()):
        return None
    outputs, inputs, *window = weight.shape
    taps, groups = math.prod(window), windows.rows.mean.size // weight[0].size
    rows = weight.reshape(outputs, -1)
    # The kernels take the channels of one tap, and then the next tap.
    kernel_order = np.arange(inputs * taps).reshape(inputs, taps).T.ravel()
    if inputs == 1 and groups == outputs != 1:  # The depthwise kernels cannot saturate.
        scales = np.abs(rows).max(1) / LARGEST_CODE
    else:
        scales = unsaturating_scales(rows[:, kernel_order])[:, 0]
    scales = np.maximum(scales, (np.abs(bias) + 255 * result.scale) / grid.scale / LARGEST_BIAS)
    levels = (rows / scales[:, None]).astype(F32)
    if windows.is_dense:
        codes = rounded_together(levels.T.copy(), windows.rows, kernel_order).T
    else:
        codes = np.rint(levels)
    errors = (levels - codes).reshape(groups, outputs // groups, -1)
    shifts = (errors * windows.rows.mean.reshape(groups, 1, -1)).sum(2).ravel()
    stored = np.ascontiguousarray(codes, I8).reshape(weight.shape)
    return FittedWeights(stored, scales.astype(np.float64), bias + scales * shifts)


def _weight_and_bias(layer: Node) -> tuple[Array, Array]:
    weight, *others = (np.asarray(contents(x), F32) for x in layer.operands[1:])
    if layer.op == "Conv":
        return weight, others[0] if others else np.zeros(len(weight), F32)
    bias, mean, variance = others
    weight = weight / np.sqrt(variance + layer.attrs.get("epsilon", 1e-5))
    return weight.reshape(-1, *[1] * (layer[0].rank - 1)), bias - mean * weight
