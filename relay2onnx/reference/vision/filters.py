"""Morphological dilation and correlation."""

from __future__ import annotations

from itertools import product

import numpy as np

from irsource.arrays import Array
from irsource.errors import SourceError
from irsource.numerics.windows import padded, reduce_windows, windows
from relay2onnx.attribute_records import Sizes
from relay2onnx.reference.common import (
    carrier,
    in_layout,
    lowest,
    pad_pairs,
    per_axis,
    relayout,
)
from relay2onnx.reference.registry import op


@op("image.dilation2d")
def dilation2d(
    x: Array,
    weight: Array,
    *,
    strides: Sizes = None,
    padding: Sizes = None,
    dilations: Sizes = None,
    data_layout: str = "NCHW",
    kernel_layout: str = "IHW",
    out_dtype: str = "",
) -> Array:
    """The largest sum of a pixel and its weight. TVM pads with zeros."""
    kernel = relayout(weight, kernel_layout, "IHW")

    def apply(image: Array) -> Array:
        grown = padded(image.astype(carrier(out_dtype, x.dtype)), pad_pairs(padding, 2))
        view = windows(grown, kernel.shape[1:], per_axis(strides, 2), per_axis(dilations, 2))
        sums = view + kernel[:, None, None].astype(grown.dtype)
        return np.asarray(sums.max((-2, -1), initial=lowest(grown.dtype)))

    return in_layout(x, 2, data_layout, apply)


@op("nn.correlation")
def correlation(
    first: Array,
    second: Array,
    *,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    padding: Sizes = None,
    is_multiply: bool = True,
    layout: str = "NCHW",
) -> Array:
    if first.shape != second.shape:
        raise SourceError("its operands differ in shape")
    fixed, moving = (
        padded(relayout(x, layout, "NCHW"), pad_pairs(padding, 2)) for x in (first, second)
    )
    reach = max_displacement // stride2 * stride2

    def shifted(image: Array, *shift: int) -> Array:
        return padded(image, [(-max_displacement - by, by - max_displacement) for by in shift])

    planes = []
    for shift in product(range(-reach, reach + 1, stride2), repeat=2):
        a, b = shifted(fixed, 0, 0), shifted(moving, *shift)
        likeness = (a * b if is_multiply else np.abs(a - b)).mean(1)
        view = windows(likeness, [kernel_size] * 2, [stride1] * 2)
        planes.append(reduce_windows(view, 2, np.add) / kernel_size**2)
    return relayout(np.stack(planes, 1), "NCHW", layout)
