"""Operators whose weight was rearranged for one kernel."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from irsource.arrays import Array
from irsource.errors import SourceError
from relay2onnx.attribute_records import PrepackedConvAttrs
from relay2onnx.reference.common import relayout
from relay2onnx.reference.convolution import convolution
from relay2onnx.reference.registry import op

# TVM's interpolation points: the first list has room for six, and the second for eight.
_POINTS = ([0, -1, 1, 1 / 2, -2, -1 / 2], [0, -1, 1, 1 / 2, -1 / 2, 2, -2, -1 / 4])


def _cook_toom(tile: int, taps: int) -> Array:
    """The matrix G: it evaluates a kernel at each point, and at infinity."""
    count = tile + taps - 2
    if not 3 <= count <= len(_POINTS[1]):
        raise SourceError(f"a tile of {tile} with {taps} taps is not supported")
    points = _POINTS[count > len(_POINTS[0])][:count]
    rows = []
    for point in points:
        divisor = math.prod(point - other for other in points if other != point)
        rows.append([point**tap / (divisor if point else abs(divisor)) for tap in range(taps)])
    return np.array([*rows, [0] * (taps - 1) + [1]])


@op("nn.contrib_conv2d_winograd_weight_transform")
def winograd_weight(weight: Array, *, tile_size: int) -> Array:
    matrix = _cook_toom(tile_size, weight.shape[3])
    return np.asarray(np.einsum("ay,bx,oiyx->aboi", matrix, matrix, weight), weight.dtype)


def _from_tiles(weight: Array, tile: int, taps: int, outputs: int) -> Array:
    """Recover the OIHW kernel from its Winograd transform.

    Each target orders the channel axes in its own way, so their sizes have to tell.
    """
    if weight.ndim == 5:
        layout = f"HWOI{weight.shape[4]}o"
    elif weight.shape[2] != weight.shape[3]:
        layout = "HWOI" if weight.shape[2] == outputs else "HWIO"
    else:
        raise SourceError("the order of the weight's channel axes cannot be told")
    inverse = np.linalg.pinv(_cook_toom(tile, taps))
    return np.asarray(inverse @ relayout(weight, layout, "OIHW") @ inverse.T, weight.dtype)


def _from_matrix(weight: Array, kernel_size: list[int], inputs: int, outputs: int) -> Array:
    """Recover the OIHW kernel from the matrix that it was packed into.

    The matrix is `[taps * inputs, outputs]`, padded, and perhaps cut into tiles.
    """
    if weight.ndim == 4:
        inner = "{}n{}k" if weight.itemsize == 1 else "{}k{}n"
        weight = relayout(weight, "NK" + inner.format(*weight.shape[2:]), "KN")
    used = weight[: math.prod(kernel_size) * inputs, :outputs]
    return relayout(used.reshape(*kernel_size, inputs, outputs), "HWIO", "OIHW")


@op(
    "nn.contrib_conv2d_winograd_without_weight_transform",
    "nn.contrib_conv2d_gemm_without_weight_transform",
)
def prepacked_conv(x: Array, weight: Array, attrs: PrepackedConvAttrs) -> Array:
    if attrs.tile_size is None:
        inputs = relayout(x, attrs.data_layout or "NCHW", "NCHW").shape[1]
        kernel = _from_matrix(weight, attrs.kernel_size, inputs, attrs.channels)
    else:
        kernel = _from_tiles(weight, attrs.tile_size, attrs.kernel_size[0], attrs.channels)
    return convolution(x, kernel, 2, replace(attrs, kernel_layout="OIHW"))
