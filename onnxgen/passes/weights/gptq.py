"""Rounds weights so that a layer's result on the samples changes least.

As in GPTQ (Frantar et al.), each input's weights are rounded in turn, and those of correlated
inputs take up the error.
"""

from __future__ import annotations

import numpy as np

from irsource.arrays import Array
from onnxgen.ir.dtypes import F32
from onnxgen.passes.weights.rotation import rotate

LARGEST_CODE = 127
# The inputs whose rounding errors may offset one another. Time grows with its square.
BLOCK = 576
# Added to each input's variance, as shares of that and of the mean variance, against overfitting.
OWN_DAMPING, MEAN_DAMPING = 0.05, 0.01


class Covariance:
    """The mean of rows of inputs and, unless `only_mean`, their covariance within each block.

    The blocks are a multiple of `rotation`, the size of the rotation that may follow.
    """

    def __init__(self, only_mean: bool = False, rotation: int = 1) -> None:
        self.only_mean, self._rotation = only_mean, rotation
        self.block = max(BLOCK // rotation, 1) * rotation
        self._count = 0
        self._sums = np.zeros(())
        self._products: dict[int, Array] = {}

    def add(self, rows: Array) -> None:
        rows = rows.reshape(-1, rows.shape[-1]).astype(F32, copy=False)
        self._count += len(rows)
        self._sums = self._sums + rows.sum(0, np.float64)
        for start in () if self.only_mean else range(0, rows.shape[1], self.block):
            block = rows[:, start : start + self.block]
            self._products[start] = self._products.get(start, 0) + block.T @ block

    @property
    def mean(self) -> Array:
        return np.asarray(self._sums / max(self._count, 1))

    @property
    def is_usable(self) -> bool:
        return all(np.isfinite(sums).all() for sums in (self._sums, *self._products.values()))

    def of_block(self, start: int) -> Array:
        mean = self.mean[start : start + self.block]
        return np.asarray(self._products[start] / max(self._count, 1) - np.outer(mean, mean))

    def changed(self, center: Array | None, scale: Array | None) -> Covariance:
        """The same for the inputs less `center`, divided by `scale` and rotated."""
        size, result = self._rotation, Covariance(self.only_mean, self._rotation)
        scale = np.ones_like(self.mean) if scale is None else scale
        result._count = 1
        result._sums = rotate((self.mean - (0 if center is None else center)) / scale, size)
        for start in self._products:
            scales, mean = (each[start : start + self.block] for each in (scale, result.mean))
            covariance = rotate(
                rotate(self.of_block(start) / np.outer(scales, scales), size).T, size
            )
            result._products[start] = (covariance + np.outer(mean, mean)).astype(F32)
        return result


def rounded_together(levels: Array, inputs: Covariance, kernel_order: Array) -> Array:
    """Round [inputs, outputs] row by row, the busiest input first. Later rows take up the error.

    A code is limited so that its sum with the one that the kernel pairs it with cannot saturate.
    """
    count = len(levels)
    codes = np.zeros((count + 1, levels.shape[1]), F32)  # An odd input out is paired with zeros.
    partners = np.empty(count, int)
    partners[kernel_order] = np.append(kernel_order, count)[np.arange(count) ^ 1]
    for start in range(0, count, inputs.block):
        covariance = inputs.of_block(start)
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
