"""Convolutions and pools, in two and three dimensions."""

from __future__ import annotations

from typing import Any

from irsource.errors import DAMAGED, SourceError
from mil2onnx.neuralnetwork.graph import Graph
from mil2onnx.neuralnetwork.layers.arguments import borders, pair
from mil2onnx.neuralnetwork.layers.registry import layer
from mil2onnx.neuralnetwork.shape_rules import conv_transpose
from mil2onnx.neuralnetwork.tensors import Tensor, show
from mil2onnx.neuralnetwork.weights import weight
from mil2onnx.proto.records import Record

_SIDES = ("Front", "Back", "Top", "Bottom", "Left", "Right")
_GLOBAL = {"max": "reduce_max", "avg": "reduce_mean", "l2": "reduce_l2_norm"}


def _padding(p: Record) -> dict[str, Any]:
    if "same" in p:
        return {"pad_type": p.same.asymmetryMode, "pad": [0] * 4}
    if "includeLastPixel" in p:
        height, width = pair(p.includeLastPixel.paddingAmounts, 0)
        return {"pad_type": "custom", "pad": [height, height, width, width], "ceil_mode": True}
    return {"pad_type": "custom", "pad": borders(p.valid.paddingAmounts)}


def _padding_3d(p: Record) -> dict[str, Any]:
    pad = [getattr(p, f"customPadding{side}") * (p.paddingType == "custom") for side in _SIDES]
    return {"pad_type": p.paddingType, "pad": pad}


def _triple(p: Record, field: str) -> list[int]:
    return [getattr(p, field + axis) or 1 for axis in ("Depth", "Height", "Width")]


@layer("convolution")
def convolution(g: Graph, p: Record, x: Tensor, kernels: Tensor | None = None) -> Tensor:
    groups, kernel = p.nGroups or 1, pair(p.kernelSize, 3)
    arguments = {
        "bias": weight(g, p, "bias", [p.outputChannels]) if p.hasBias else None,
        "strides": pair(p.stride, 1),
        "dilations": pair(p.dilationFactor, 1),
        "groups": groups,
        **_padding(p),
    }
    if not p.isDeconvolution:
        kernels = kernels or weight(g, p, "weights", [p.outputChannels, p.kernelChannels, *kernel])
        return g.on_images(x, lambda x: g.op("conv", x=x, weight=kernels, **arguments))
    if kernels:
        raise SourceError("a deconvolution cannot take its weights as an input", hint=DAMAGED)
    each = p.outputChannels // groups
    scales = [1, each, 1, 1], [groups, each, 1, 1]
    arguments["weight"] = weight(g, p, "weights", [p.kernelChannels, each, *kernel], *scales)
    return g.on_images(x, lambda x: _deconvolution(g, x, p.outputShape, arguments))


@layer("convolution3d")
def convolution_3d(g: Graph, p: Record, x: Tensor) -> Tensor:
    groups, kernel = p.nGroups or 1, _triple(p, "kernel")
    arguments = {
        "bias": weight(g, p, "bias", [p.outputChannels]) if p.hasBias else None,
        "strides": _triple(p, "stride"),
        "dilations": _triple(p, "dilation"),
        "groups": groups,
        **_padding_3d(p),
    }
    if not p.isDeconvolution:
        kernels = weight(g, p, "weights", [p.outputChannels, p.inputChannels // groups, *kernel])
        return g.op("conv", x=x, weight=kernels, **arguments)
    if groups > 1:
        g.warn("its groups are read as coremltools writes them, which no test of Apple's confirms")
    kernels = weight(g, p, "weights", [p.outputChannels // groups, p.inputChannels, *kernel])
    arguments["weight"] = g.transpose(kernels, [1, 0, 2, 3, 4])
    return _deconvolution(g, x, p.outputShape, arguments)


def _deconvolution(g: Graph, x: Tensor, stated: list[int], arguments: dict[str, Any]) -> Tensor:
    shape = conv_transpose(x, **arguments)
    if not stated or list(shape[2:]) == stated:
        return g.op("conv_transpose", x=x, **arguments)
    if None in shape:
        g.warn(f"its output shape {stated} is ignored, since its input is dynamic")
        return g.op("conv_transpose", x=x, **arguments)
    g.warn(
        f"its padding gives the shape {show(shape[2:])}, but it states {stated}; "
        "the difference is taken at the end of each axis, which Apple does not specify"
    )
    return g.op("conv_transpose", x=x, output_shape=[*shape[:2], *stated], **arguments)


@layer("pooling")
def pooling(g: Graph, p: Record, x: Tensor) -> Tensor:
    if p.globalPooling:
        return g.op(_GLOBAL[p.type], x=x, axes=[-2, -1], keep_dims=True)
    arguments = {
        "kernel_sizes": pair(p.kernelSize, 3),
        "strides": pair(p.stride, 1),
        "exclude_padding_from_average": p.avgPoolExcludePadding if p.type == "avg" else None,
        **_padding(p),
    }
    return g.on_images(x, lambda x: g.op(f"{p.type}_pool", x=x, **arguments))


@layer("pooling3d")
def pooling_3d(g: Graph, p: Record, x: Tensor) -> Tensor:
    return g.op(
        f"{p.type}_pool",
        x=x,
        kernel_sizes=_triple(p, "kernel"),
        strides=_triple(p, "stride"),
        exclude_padding_from_average=p.countExcludePadding if p.type == "avg" else None,
        **_padding_3d(p),
    )


@layer("globalPooling3d")
def global_pooling_3d(g: Graph, p: Record, x: Tensor) -> Tensor:
    return g.op(_GLOBAL[p.type], x=x, axes=[-3, -2, -1], keep_dims=True)
