"""What a protobuf model says about its inputs, its outputs and itself."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from irsource.frontend import OutputColor, Port
from mil2onnx.model import Function
from mil2onnx.proto.records import Record, as_dict

_COLORS: dict[int, Literal["RGB", "BGR", "GRAYSCALE"]] = {
    10: "GRAYSCALE",
    20: "RGB",
    30: "BGR",
    40: "GRAYSCALE",
}
_OUTPUT_COLORS: dict[int, OutputColor] = {**_COLORS, 40: "GRAYSCALE_FLOAT16"}
_ABOUT = ("description", "version", "author", "license")


def by_name(features: list[Record]) -> dict[str, Record]:
    return {feature.name: feature for feature in features}


def read_about(description: Record) -> dict[str, str]:
    metadata = description.metadata
    named = {key: text for key in _ABOUT if (text := getattr(metadata, key))}
    return as_dict(metadata.userDefined) | named


def described(function: Function, name: str, description: Record) -> Function:
    own = by_name(description.functions).get(name, description)
    inputs, outputs = by_name(own.input), by_name(own.output)
    ports = {
        key: described_port(port, inputs[key]) if key in inputs else port
        for key, port in function.ports.items()
    }
    texts, colors = dict(function.output_descriptions), dict(function.output_colors)
    for key, output in outputs.items():
        if output.description:
            texts[key] = output.description
        if color := _OUTPUT_COLORS.get(output.type.image.colorSpace):
            colors[key] = color
    return replace(function, ports=ports, output_descriptions=texts, output_colors=colors)


def array_ranges(array: Record) -> tuple[tuple[int, int | None], ...]:
    return tuple(map(_range, array.ranges.ranges))


def described_port(port: Port, feature: Record) -> Port:
    port = replace(port, description=feature.description or port.description)
    if "image" in feature.type:
        return _image(port, feature.type.image)
    if "array" not in feature.type:
        return port
    array = feature.type.array
    default = float(array.intDefault or array.floatDefault or array.doubleDefault)
    return replace(
        port,
        default_shape=tuple(array.shape) or None,
        ranges=array_ranges(array) or None,
        enumerated=tuple(tuple(shape.vector) for shape in array.enumerated.shapes) or None,
        default_value=default if feature.type.isOptional else port.default_value,
    )


def _range(bounds: Record) -> tuple[int, int | None]:
    return bounds.lower, None if bounds.upper < 0 else bounds.upper


def _image(port: Port, image: Record) -> Port:
    color = _COLORS.get(image.colorSpace)
    channels = 1 if color == "GRAYSCALE" else 3
    listed = tuple((1, channels, size.height, size.width) for size in image.enumerated.sizes)
    ranges = None
    if "ranges" in image:
        height, width = _range(image.ranges.height), _range(image.ranges.width)
        ranges = ((1, 1), (channels, channels), height, width)
    return replace(
        port,
        kind="image",
        color=color,
        default_shape=(1, channels, image.height, image.width),
        ranges=ranges,
        enumerated=listed or None,
    )
