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
from onnxgen.passes.weights.int8_weights import LARGEST_CODE, unsaturating_scales
from onnxgen.semantics.accessors import ConvAttributes, conv_attributes
from onnxgen.semantics.evaluation import contents

# The inputs whose rounding errors may offset one another. Time grows with its square.
BLOCK = 576
WINDOWS_PER_SAMPLE = 256
# Added to each input's variance, as shares of that and of the mean variance, against overfitting.
OWN_DAMPING, MEAN_DAMPING = 0.05, 0.01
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
        self._count = 0
        self._sums = np.zeros(())
        self._products: dict[int, Array] = {}

    def add(self, array: Array) -> None:
        rows = self._some_windows(array)
        self._count += len(rows)
        self._sums = self._sums + rows.sum(0, np.float64)
        for start in range(0, rows.shape[1], BLOCK) if self.is_dense else ():
            block = rows[:, start : start + BLOCK]
            self._products[start] = self._products.get(start, 0) + block.T @ block

    @property
    def mean(self) -> Array:
        return np.asarray(self._sums / max(self._count, 1))

    @property
    def is_usable(self) -> bool:
        return all(np.isfinite(sums).all() for sums in (self._sums, *self._products.values()))

    def covariance(self, start: int) -> Array:
        mean = self.mean[start : start + BLOCK]
        return np.asarray(self._products[start] / max(self._count, 1) - np.outer(mean, mean))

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
    if not (windows.is_usable and np.isfinite(weight).all() and np.isfinite(bias).all()):
        return None
    outputs, inputs, *window = weight.shape
    taps, groups = math.prod(window), windows.mean.size // weight[0].size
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
        codes = _rounded_together(levels.T.copy(), windows, kernel_order).T
    else:
        codes = np.rint(levels)
    errors = (levels - codes).reshape(groups, outputs // groups, -1)
    shifts = (errors * windows.mean.reshape(groups, 1, -1)).sum(2).ravel()
    stored = np.ascontiguousarray(codes, I8).reshape(weight.shape)
    return FittedWeights(stored, scales.astype(np.float64), bias + scales * shifts)


def _weight_and_bias(layer: Node) -> tuple[Array, Array]:
    weight, *others = (np.asarray(contents(x), F32) for x in layer.operands[1:])
    if layer.op == "Conv":
        return weight, others[0] if others else np.zeros(len(weight), F32)
    bias, mean, variance = others
    weight = weight / np.sqrt(variance + layer.attrs.get("epsilon", 1e-5))
    return weight.reshape(-1, *[1] * (layer[0].rank - 1)), bias - mean * weight


def _rounded_together(levels: Array, windows: Windows, kernel_order: Array) -> Array:
    """Round [inputs, outputs] row by row, the busiest input first. Later rows take up the error.

    A code is limited so that its sum with the one that the kernel pairs it with cannot saturate.
    """
    count = len(levels)
    codes = np.zeros((count + 1, levels.shape[1]), F32)  # An odd input out is paired with zeros.
    partners = np.empty(count, int)
    partners[kernel_order] = np.append(kernel_order, count)[np.arange(count) ^ 1]
    for start in range(0, count, BLOCK):
        covariance = windows.covariance(start)
        order = np.argsort(-covariance.diagonal(), kind="stable")
        factor = _inverse_factor(covariance[np.ix_(order, order)])
        errors = np.empty((len(order), levels.shape[1]), F32)
        for index, row in enumerate(start + order):
            wanted = levels[row] - factor[index, :index] @ errors[:index]
            partner = codes[partners[row]]
            low = np.maximum(-LARGEST_CODE - 1 - partner, -LARGEST_CODE)
            high = np.minimum(LARGEST_CODE + 1 - partner, LARGEST_CODE)
            codes[row] = np.minimum(np.maximum(np.rint(wanted), low), high)
            errors[index] = (wanted - codes[row]) / factor[index, index]
    return codes[:count]


def _inverse_factor(covariance: Array) -> Array:
    """The Cholesky factor of the damped inverse. It is the identity if no input varies."""
    variances = covariance.diagonal()
    damping = OWN_DAMPING * variances + MEAN_DAMPING * variances.mean()
    try:
        return np.linalg.cholesky(np.linalg.inv(covariance + np.diag(damping))).astype(F32)
    except np.linalg.LinAlgError:
        return np.eye(len(covariance), dtype=F32)
