"""A network's inputs: their types, their shapes as blobs, and the preprocessing of images."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from irsource.errors import DAMAGED, SourceError
from irsource.frontend import Port
from mil2onnx.model import blank_port, checked_shape
from mil2onnx.neuralnetwork.graph import Graph
from mil2onnx.neuralnetwork.tensors import Shape, Tensor, show
from mil2onnx.neuralnetwork.weights import weight
from mil2onnx.proto.description import described_port
from mil2onnx.proto.records import Record

# DOUBLE is only a type of Core ML's interface: every network computes in fp32 or less.
_ELEMENTS = {0: "fp32", 65552: "fp16", 65568: "fp32", 65600: "fp32", 131104: "int32"}
_BIASES = {"RGB": ("red", "green", "blue"), "BGR": ("blue", "green", "red"), "GRAYSCALE": ("gray",)}
# Under the rank-5 mapping, by the ranks declared and given: the axes that a blob adds.
_ADDED_AXES: dict[tuple[int, int], Sequence[int]] = {
    (1, 1): (0, 1, 3, 4),
    (1, 2): (0, 3, 4),
    (1, 3): (3, 4),
    (1, 5): (),
    (3, 3): (0, 1),
    (3, 4): (0,),
    (3, 5): (),
}


@dataclass(frozen=True)
class Input:
    """An input of a network, and how it becomes a blob.

    `shape` is the model's input, and `sizes` is that with the sizes that the user has fixed.
    """

    port: Port
    element: str
    shape: Shape
    sizes: Shape
    added_axes: Sequence[int]

    @property
    def blob_rank(self) -> int:
        return len(self.shape) + len(self.added_axes)


def element_of(feature: Record) -> str:
    code = feature.type.array.dataType
    if code not in _ELEMENTS:
        raise SourceError(f"unknown array type {code}", hint=DAMAGED)
    return _ELEMENTS[code]


def declared_shape(port: Port) -> Shape:
    """The shape that a port declares, with None on each dynamic axis."""
    if port.ranges:
        return checked_shape([low if low == high else None for low, high in port.ranges])
    usual = port.default_shape or (port.enumerated or [()])[0]
    choices = [usual, *(shape for shape in port.enumerated or () if len(shape) == len(usual))]
    columns = zip(*choices, strict=True)
    return checked_shape([s[0] if len(set(s)) == 1 and s[0] > 0 else None for s in columns])


def read_input(name: str, feature: Record, settings: Record, given: Shape | None) -> Input:
    if "image" not in feature.type and "array" not in feature.type:
        raise SourceError("a network takes only images and arrays", hint=DAMAGED)
    port = described_port(blank_port(name), feature)
    port = replace(port, has_initializer=port.default_value is not None)
    shape, added = declared_shape(port), list[int]()
    if port.kind == "image":
        if port.color is None:
            raise SourceError("unknown color space", hint=DAMAGED)
        if settings.imageInputShapeMapping == "RANK5":
            added = [0]
            shape = (given[0], *shape[1:]) if given else shape
    elif settings.arrayInputShapeMapping == "RANK5":
        shape, added = _with_sequence(shape, given)
    elif given and len(given) != len(shape) and (not shape or given in (port.enumerated or ())):
        shape = given
    if not shape:
        hint = f"give its sizes, as in --input-shape {name}=1x3x224x224"
        raise SourceError("the model does not give its shape", hint=hint)
    sizes = shape
    if given and len(given) == len(shape):
        sizes = tuple(new if old is None else old for old, new in zip(shape, given, strict=True))
    return Input(port, element_of(feature), shape, sizes, added)


def _with_sequence(declared: Shape, given: Shape | None) -> tuple[Shape, list[int]]:
    """The shape of an input under the rank-5 mapping, and the axes that its blob adds.

    A caller may put a sequence and a batch before the declared axes.
    """
    declared = declared or (given or ())[-3:]
    rank = len(given or declared)
    if (len(declared), rank) not in _ADDED_AXES:
        if rank == len(declared) <= 5:  # Older tools let such declarations through.
            return declared, list(range(5 - rank))
        raise SourceError(
            f"it is declared as {show(declared)}, and cannot have rank {rank}",
            hint="give the declared sizes, or all five: sequence, batch, channels, height, width",
        )
    added = list(_ADDED_AXES[len(declared), rank])
    full = (*(1, 1, *(given or ())[: 2 - sum(axis < 2 for axis in added)])[-2:], *declared, 1, 1)
    return tuple(size for axis, size in enumerate(full[:5]) if axis not in added), added


def add_input(g: Graph, source: Input, preprocessing: Sequence[Record]) -> Tensor:
    """Add the parameter, and return its blob."""
    name = source.port.name
    x = Tensor(source.sizes, source.element, name=name, claim=3)
    g.body.parameters.append(x)
    x = x if x.element == "int32" else g.floats(x)
    for transform in preprocessing:
        if source.port.kind == "image" and transform.featureName in (name, ""):
            x = _preprocessed(g, x, transform, source.port)
    if g.hides_sequence and 0 in source.added_axes:
        return g.expand(x, [axis - 1 for axis in source.added_axes[1:]])
    return g.expand(x, source.added_axes)


def _preprocessed(g: Graph, x: Tensor, transform: Record, port: Port) -> Tensor:
    if "meanImage" in transform:
        return g.op("sub", x=x, y=weight(g, transform, "meanImage", (port.default_shape or ())[1:]))
    if "scaler" not in transform:
        return x
    scale = transform.scaler.channelScale
    if not scale:
        g.warn("its `channelScale` is not set, so 1 is used")
    elif scale != 1:
        x = g.op("mul", x=x, y=scale)
    biases = [
        [[getattr(transform.scaler, f"{color}Bias")]] for color in _BIASES[port.color or "RGB"]
    ]
    return g.op("add", x=x, y=g.constant(biases)) if any(bias != [[0]] for bias in biases) else x
