"""Convolutions whose weight was rearranged for one kernel. The plain weight is recovered."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from irsource.arrays import Array
from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.dims import Dim
from onnxgen.ir.dtypes import F16
from onnxgen.ir.graph import Value
from relay2onnx.attribute_records import PrepackedConvAttrs
from relay2onnx.lower.convolution import Convolution
from relay2onnx.lower.layouts import Image, from_plain, to_plain
from relay2onnx.lower.registry import element_type, op

_EARLIER = (
    "look for a dump of this module from before `relay.optimize`, or stop here with --outputs"
)
# TVM's interpolation points for tiles of up to nine inputs. Smaller tiles have their own.
_POINTS = (0, -1, 1, 1 / 2, -1 / 2, 2, -2, -1 / 4)
_FEW_POINTS = (0, -1, 1, 1 / 2, -2, -1 / 2)


def _winograd_matrix(tile: int, taps: int) -> Array:
    """The Winograd matrix G, by which a kernel g becomes `G g G^T`."""
    count = tile + taps - 2
    if tile < 2 or taps < 3 or count > len(_POINTS):
        raise SourceError(f"a tile of {tile} with {taps} taps is not supported", hint=_EARLIER)
    points = np.array((_FEW_POINTS if count <= len(_FEW_POINTS) else _POINTS)[:count])
    divisors = np.prod(points[:, None] - points + np.eye(count), axis=1)
    divisors[0] = abs(divisors[0])
    return np.vstack([points[:, None] ** np.arange(taps) / divisors[:, None], np.eye(taps)[-1]])


def _transformed(b: Builder, kernels: Value, matrix: Array) -> Value:
    """Compute `matrix @ k @ matrix.T` for each kernel k on the last two axes."""
    if not kernels.is_float:
        raise SourceError(f"a Winograd weight of {kernels.dtype} is not exact", hint=_EARLIER)
    flat = b.reshape(kernels, [d.product(kernels.dims[:2]), matrix.shape[1] ** 2])
    product = b.MatMul(flat, np.kron(matrix, matrix).T)
    return b.reshape(product, [*kernels.dims[:2], len(matrix), len(matrix)])


@op("nn.contrib_conv2d_winograd_weight_transform")
def winograd_weight(b: Builder, weight: Value, *, tile_size: int) -> Value:
    matrix = _winograd_matrix(tile_size, weight.shape[3])
    return from_plain(b, _transformed(b, weight, matrix), "HWOI", "OIHW")


def _winograd_layout(weight: Value, data_layout: str, inputs: Dim, outputs: int) -> str:
    """Infer the layout of a Winograd weight from its shape.

    Each target has its own, and the text does not name it.
    """
    if weight.rank == 5 and data_layout == "NCHW":
        return f"HWOI{weight.shape[4]}o"
    if weight.rank == 4 and d.differ(inputs, outputs):
        return "HWOI" if weight.dims[2] == outputs else "HWIO"
    raise SourceError("the order of the weight's channel axes cannot be told", hint=_EARLIER)


def _gemm_matrix(b: Builder, weight: Value) -> Value:
    """The weight as a matrix `[taps * inputs, outputs]`, still padded to whole tiles."""
    if weight.rank == 2 and weight.dtype != F16:
        return weight
    if weight.rank != 4:
        raise SourceError("the order of the weight's axes cannot be told", hint=_EARLIER)
    tile = "{}n{}k" if weight.dtype.itemsize == 1 else "{}k{}n"
    return to_plain(b, weight, "NK" + tile.format(*weight.shape[2:]), "KN")


@op(
    "nn.contrib_conv2d_winograd_without_weight_transform",
    "nn.contrib_conv2d_gemm_without_weight_transform",
)
def prepacked_conv(b: Builder, data: Value, weight: Value, attrs: PrepackedConvAttrs) -> Value:
    image = Image.of(attrs.data_layout, 2)
    inputs = image.enter(b, data).dims[1]
    channels, kernel_size = attrs.channels, attrs.kernel_size
    if attrs.tile_size is None:
        matrix = b.slice(_gemm_matrix(b, weight), 0, 0, d.product(kernel_size) * inputs)
        kernel = b.reshape(b.slice(matrix, 1, 0, channels), [*kernel_size, inputs, channels])
        kernel = to_plain(b, kernel, "HWIO", "OIHW")
    else:
        layout = _winograd_layout(weight, image.layout, inputs, channels)
        inverse = np.linalg.pinv(_winograd_matrix(attrs.tile_size, kernel_size[0]))
        kernel = _transformed(b, to_plain(b, weight, layout, "OIHW"), inverse)
    shape = Convolution(image, replace(attrs, kernel_layout="OIHW"))
    return shape.forward(b, data, kernel, element_type(attrs.out_dtype, data.dtype))
