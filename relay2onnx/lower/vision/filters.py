"""Sliding-window operators that are neither convolutions nor pools."""

from __future__ import annotations

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir import dims as d
from onnxgen.ir.graph import Value
from onnxgen.recipes.pooling import average_pool
from onnxgen.recipes.windows import pad_spatial
from relay2onnx.lower.layouts import Image, to_plain
from relay2onnx.lower.registry import element_type, op
from relay2onnx.lower.windows import read_window

# One set of nodes is made for each displacement. FlowNet has 441.
MAX_DISPLACEMENTS = 4225


@op("image.dilation2d")
def dilation(
    b: Builder,
    data: Value,
    weight: Value,
    *,
    strides: list[int] | None = None,
    padding: list[int] | None = None,
    dilations: list[int] | None = None,
    data_layout: str = "NCHW",
    kernel_layout: str = "IHW",
    out_dtype: str = "",
) -> Value:
    """Grey-scale dilation. TVM pads with zeros, which take part in the maximum."""
    image, dtype = Image.of(data_layout, 2), element_type(out_dtype, data.dtype)
    kernel = b.cast(to_plain(b, weight, kernel_layout, "IHW"), dtype)
    window = read_window(kernel.shape[1:], strides, padding, dilations)
    windows = window.gather(b, b.cast(image.enter(b, data), dtype))
    raised = b.Add(windows, b.unsqueeze(kernel, [3, 4]))
    return image.leave(b, b.reduce("ReduceMax", raised, [2, 3], keepdims=False))


@op("nn.correlation")
def correlation(
    b: Builder,
    data1: Value,
    data2: Value,
    *,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    padding: list[int] | None = None,
    is_multiply: bool = True,
    layout: str = "NCHW",
) -> Value:
    image, window = Image.of(layout, 2), read_window([kernel_size] * 2, [stride1], padding)
    if stride2 < 1 or max_displacement < 0 or kernel_size % 2 == 0:
        raise SourceError("the kernel must be odd, and the displacement and its stride positive")
    reach = max_displacement // stride2 * stride2
    displacements = range(-reach, reach + 1, stride2)
    if (count := len(displacements) ** 2) > MAX_DISPLACEMENTS:
        raise SourceError(f"{count} displacements are over the limit of {MAX_DISPLACEMENTS}")
    first, second = (
        pad_spatial(b, image.enter(b, x), window.before, window.after) for x in (data1, data2)
    )
    sizes = [size - 2 * max_displacement for size in first.dims[2:]]
    if any(d.at_most(size, 0) for size in sizes):
        raise SourceError(f"a displacement of {max_displacement} leaves nothing of the image")

    def moved(x: Value, down: int, across: int) -> Value:
        starts = [max_displacement + down, max_displacement + across]
        ends = [start + size for start, size in zip(starts, sizes, strict=True)]
        return b.refine(b.Slice(x, starts, ends, [2, 3]), [*x.dims[:2], *sizes])

    centre, planes = moved(first, 0, 0), []
    for down in displacements:
        for across in displacements:
            other = moved(second, down, across)
            match = b.Mul(centre, other) if is_multiply else b.Abs(b.Sub(centre, other))
            planes.append(b.reduce("ReduceMean", match, [1]))
    pooled = average_pool(b, b.concat(planes, 1), window.unpadded())
    return image.leave(b, pooled)
