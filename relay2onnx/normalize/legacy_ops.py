"""Upgrades the operators and attributes of old releases to those of TVM 0.19."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from irsource.arrays import Array, DType
from irsource.errors import SourceError
from relay2onnx.object_graph import ObjectGraph
from relay2onnx.program import Attribute, Operand
from relay2onnx.text.modules import Module

_SIGN_OF_NEW = re.compile(r"transpose_[ab]=|\di64\b| span=|image\.resize[123]d\(|virtual_device=")
_SIGN_OF_OLD = re.compile(r"image\.resize\(|nn\.pad\(%[^\s,]++, pad_")

_RENAMED = {
    "contrib.adaptive_avg_pool2d": "nn.adaptive_avg_pool2d",
    "contrib.adaptive_max_pool2d": "nn.adaptive_max_pool2d",
    "contrib.ndarray_size": "ndarray_size",
    "_contrib_reverse_reshape": "contrib_reverse_reshape",
}
_METHODS = {"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}

_BINARY_QUANTISATION = "lhs_scale lhs_zero_point rhs_scale rhs_zero_point"
_KERNEL_QUANTISATION = "input_zero_point kernel_zero_point input_scale kernel_scale"
# Attributes that have become operands, and how many operands there were before.
_NOW_OPERANDS = {
    "qnn.quantize": (1, "output_scale output_zero_point"),
    "qnn.dequantize": (1, "input_scale input_zero_point"),
    "qnn.requantize": (1, "input_scale input_zero_point output_scale output_zero_point"),
    "qnn.conv2d": (2, _KERNEL_QUANTISATION),
    "qnn.dense": (2, _KERNEL_QUANTISATION),
    "qnn.add": (2, f"{_BINARY_QUANTISATION} output_scale output_zero_point"),
    "qnn.mul": (2, f"{_BINARY_QUANTISATION} output_scale output_zero_point"),
    "vision.get_valid_counts": (1, "score_threshold"),
    "vision.non_max_suppression": (4, "iou_threshold"),
}
# For a while, these had their attributes as operands too.
_REPEATED_AS_OPERANDS = {
    "reshape": (1, "newshape"),
    "strided_slice": (1, "begin"),
    "broadcast_to": (1, "shape"),
    "full": (1, "shape"),
    "zeros": (0, "shape"),
    "ones": (0, "shape"),
    "topk": (1, "k"),
}


@dataclass(frozen=True)
class Release:
    """What is known about the TVM release that wrote a module.

    `old` is whether a text is from before TVM 0.8, or None if that is unknown.

    `half_pixel` is whether `image.resize` defaults to half-pixel coordinates. That changed after
    0.6 with no new header, so it can be unknown too. `graph` is the file's JSON, which names the
    release. `is_saved` means that the module is JSON too, so no attribute is left out.
    """

    old: bool | None
    half_pixel: bool | None = True
    graph: ObjectGraph | None = None
    is_saved: bool = False

    @classmethod
    def of(cls, module: Module) -> Release:
        graph = module.metadata.graph if module.metadata else None
        number = graph.release if graph else None
        if graph and module.is_saved:
            return cls(graph.predates((0, 8)), half_pixel=False, graph=graph, is_saved=True)
        if module.version in ("0.0.1", "0.0.2", "0.0.3"):
            return cls(True, half_pixel=False)
        if module.version == "0.0.4":
            return cls(True, half_pixel=number >= (0, 7) if number else None)
        if number and number != (0, 8):  # The builds that led up to 0.8 carry its number.
            return cls(number < (0, 8), graph=graph)
        text = module.span.source.text
        end = graph.span.start if graph else len(text)
        if _SIGN_OF_OLD.search(text, 0, end):
            return cls(True)
        return cls(False if _SIGN_OF_NEW.search(text, 0, end) else None, graph=graph)


@dataclass
class Draft:
    op: str
    operands: list[Operand]
    attributes: dict[str, Attribute]
    lost: list[str]
    assumption: str = ""


def widened(literal: Array, dtype: DType) -> Array:
    """Give a scalar literal the 64-bit type `dtype`, if it may have been printed from that.

    Old releases print int64 and float64 literals like int32 and float32 ones.
    """
    pair = literal.dtype.name, dtype.name
    if literal.ndim or pair not in {
        ("int32", "int64"),
        ("int32", "float64"),
        ("float32", "float64"),
    }:
        return literal
    return np.array(float(str(literal)) if dtype.kind == "f" else literal, dtype)


def modernize(call: Draft, release: Release) -> None:
    call.op = _RENAMED.get(call.op, call.op)
    attributes = call.attributes
    if call.op in _NOW_OPERANDS:
        _move_to_operands(call, *_NOW_OPERANDS[call.op])
    elif call.op in _REPEATED_AS_OPERANDS:
        count, key = _REPEATED_AS_OPERANDS[call.op]
        if attributes.get(key) is not None and release.old:
            del call.operands[count:]
    match call.op:
        case "image.resize" | "dyn.image.resize":
            _resize(call, release)
        case "nn.upsampling":
            if "scale" in attributes:
                attributes["scale_h"] = attributes["scale_w"] = attributes.pop("scale")
        case "nn.pad" if len(call.operands) == 1:
            call.operands.append(_literal(attributes.pop("pad_value", 0.0), "float32"))
        case "scatter" | "scatter_add":
            attributes["reduction"] = "update" if call.op == "scatter" else "add"
            call.op = "scatter_elements"
        case "contrib_reverse_reshape" | "reshape":
            if attributes.pop("reverse", False):
                call.op = "contrib_reverse_reshape"
        case "nn.batch_matmul" if not (call.lost or {"transpose_a", "transpose_b"} & {*attributes}):
            if release.old or release.is_saved:
                attributes["transpose_b"] = True
            elif release.old is None:
                call.lost.append("transpose_b")
        case "nn.conv1d_transpose" | "nn.conv2d_transpose" | "nn.conv3d_transpose":
            _transposed_kernel(call, release)
        case "vision.non_max_suppression" if len(call.operands) == 5:
            attributes.pop("max_output_size", None)
            attributes.pop("iou_threshold", None)
    if call.op == "dyn.image.resize2d" and len(call.operands) == 2:
        call.operands.append(np.zeros(4, np.float32))


def _transposed_kernel(call: Draft, release: Release) -> None:
    """Upgrade the kernel layout of a transposed convolution.

    O and I used to be swapped: in 2D until 0.8, and in 1D and 3D until 0.12.
    """
    layout, is_old = call.attributes.get("kernel_layout"), release.old
    if not isinstance(layout, str):
        return
    if "2d" not in call.op and not is_old:
        is_old = release.graph.predates((0, 12)) if release.graph else False
    if is_old is None and release.is_saved:  # The default tells: it was OIHW, and became IOHW.
        is_old = layout.startswith("OI")
        if not layout.startswith(("OI", "IO")):
            call.assumption = f"taking the kernel layout {layout} as later releases mean it"
    if is_old:
        call.attributes["kernel_layout"] = layout.translate(str.maketrans("OIoi", "IOio"))


def _literal(value: Attribute, dtype: str) -> Array:
    if not isinstance(value, int | float) or (dtype == "int32" and not abs(value) < 2**31):
        raise SourceError(f"`{value}` is not a value of type {dtype}")
    with np.errstate(over="ignore"):
        return np.array(value, dtype)


def _move_to_operands(call: Draft, count: int, names: str) -> None:
    keys = names.split()
    if len(call.operands) == count and call.attributes.keys() >= {*keys}:
        for key in keys:
            dtype = "int32" if key.endswith("zero_point") else "float32"
            call.operands.append(_literal(call.attributes.pop(key), dtype))
    elif call.op == "vision.get_valid_counts":
        call.attributes.pop("score_threshold", None)


def _resize(call: Draft, release: Release) -> None:
    attributes = call.attributes
    call.op += "2d"
    method = str(attributes.get("method", "linear")).lower()
    attributes["method"] = _METHODS.get(method, method)
    for key in ("bicubic_alpha", "bicubic_exclude"):
        if key in attributes:
            attributes[key.removeprefix("bi")] = attributes.pop(key)
    mode = "coordinate_transformation_mode"
    if attributes.pop("align_corners", False):
        attributes[mode] = "align_corners"
    elif mode not in attributes and not release.half_pixel:
        attributes[mode] = "asymmetric"
        if release.half_pixel is None and method != "nearest_neighbor":
            call.assumption = (
                "taking `image.resize` as TVM 0.6 means it; for a text from a later build, "
                f'write `{mode}="half_pixel"`'
            )
    if "rounding_method" not in attributes:
        attributes["rounding_method"] = ""
        # Before it had a rounding method, the nearest neighbour took no half-pixel offset.
        if method == "nearest_neighbor" and attributes.get(mode, "half_pixel") == "half_pixel":
            attributes[mode] = "asymmetric"
