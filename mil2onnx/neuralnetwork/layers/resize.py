"""Layers that resize, crop, pad or rearrange an image."""

from __future__ import annotations

from mil2onnx.neuralnetwork.graph import Graph
from mil2onnx.neuralnetwork.layers.arguments import borders, pair
from mil2onnx.neuralnetwork.layers.registry import layer
from mil2onnx.neuralnetwork.tensors import Tensor
from mil2onnx.proto.records import Record

_PAD_MODES = {"constant": "constant", "reflection": "reflect", "replication": "replicate"}


@layer("upsample")
def upsample(g: Graph, p: Record, x: Tensor) -> Tensor:
    height, width = map(float, pair(p.fractionalScalingFactor or p.scalingFactor, 1))
    op, arguments = (
        "upsample_nearest_neighbor",
        {"scale_factor_height": height, "scale_factor_width": width},
    )
    if p.mode == "BILINEAR":
        op = "upsample_bilinear"
        arguments["align_corners"] = p.linearUpsampleMode == "ALIGN_CORNERS_TRUE"
        arguments["half_pixel_centers"] = p.linearUpsampleMode == "ALIGN_CORNERS_FALSE"
    return g.on_images(x, lambda x: g.op(op, x=x, **arguments))


@layer("resizeBilinear")
def resize_bilinear(g: Graph, p: Record, x: Tensor) -> Tensor:
    height, width = pair(p.targetSize, 1)
    sizes = {"target_size_height": height, "target_size_width": width}
    mode = p.mode.samplingMethod
    return g.on_images(x, lambda x: g.op("resize_bilinear", x=x, **sizes, sampling_mode=mode))


@layer("cropResize")
def crop_resize(g: Graph, p: Record, x: Tensor, boxes: Tensor) -> Tensor:
    height, width = pair(p.targetSize, 1)
    return g.op(
        "crop_resize",
        x=g.squeeze(g.ranked(x, 4), range(x.rank - 4)),
        roi=g.ranked(boxes, 5),
        target_height=height,
        target_width=width,
        normalized_coordinates=p.normalizedCoordinates,
        spatial_scale=p.spatialScale or 1.0,
        box_coordinate_mode=p.boxIndicesMode.boxMode,
        sampling_mode=p.mode.samplingMethod,
    )


@layer("crop")
def crop(g: Graph, p: Record, x: Tensor, like: Tensor | None = None) -> Tensor:
    if like is None:
        top, bottom, left, right = borders(p.cropAmounts)
        return g.slice(g.slice(x, -2, top, -bottom or None), -1, left, -right or None)
    sizes = g.vector([*[-1] * x.axis(-2), g.size(like, -2), g.size(like, -1)])
    return g.op("slice_by_size", x=x, begin=[*[0] * x.axis(-2), *pair(p.offset, 0)], size=sizes)


@layer("padding")
def padding(g: Graph, p: Record, x: Tensor) -> Tensor:
    mode, amounts = _PAD_MODES[p.choice(*_PAD_MODES)], borders(p.paddingAmounts)
    y = g.op("pad", x=g.ranked(x, 2), pad=amounts, mode=mode, constant_val=p.constant.value)
    return g.squeeze(y, range(2 - x.rank))


@layer("reorganizeData")
def reorganize(g: Graph, p: Record, x: Tensor) -> Tensor:
    size = {"upscale_factor" if p.mode == "pixel_shuffle" else "block_size": p.blockSize}
    return g.on_images(x, lambda x: g.op(p.mode, x=x, **size))
