"""A network's outputs: arrays in their declared form, images, and a classifier's results."""

from __future__ import annotations

import numpy as np

from irsource.errors import DAMAGED, SourceError
from mil2onnx.literals import string_array
from mil2onnx.model import blank_port
from mil2onnx.neuralnetwork.graph import Graph
from mil2onnx.neuralnetwork.inputs import declared_shape, element_of
from mil2onnx.neuralnetwork.shape_rules import product
from mil2onnx.neuralnetwork.tensors import Shape, Tensor, show
from mil2onnx.program import Constant
from mil2onnx.proto.description import described_port
from mil2onnx.proto.records import Record


def labels_of(settings: Record) -> tuple[str, ...] | tuple[int, ...]:
    return tuple(settings.stringClassLabels.vector or settings.int64ClassLabels.vector)


def without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def as_output(g: Graph, x: Tensor, feature: Record, rank5: bool) -> Tensor:
    """Give a blob the type and shape of its output.

    Declared shapes are often absent or wrong, so they only choose among axes of size 1.
    """
    port = described_port(blank_port(""), feature)
    if port.kind == "image":
        g.warn(
            f"this {port.color} image is given as floats [1, C, H, W], where Core ML gives pixels",
            "clip it to 0..255 and round it to get a picture, as `ir2onnx run -o OUT.png` does",
        )
        x = g.floats(g.ranked(x, 4))
        return g.squeeze(x, [0]) if x.rank == 5 and x.shape[0] == 1 else x
    x = g.cast(x, element_of(feature))
    x = g.ranked(x, 5) if g.hides_sequence else x
    if not rank5 or x.rank != 5:
        return x
    declared = declared_shape(port)
    if declared and None not in declared and without_ones(declared) == without_ones(x.shape):
        return g.reshape(x, [size or 0 for size in declared])
    if x.shape[0] != 1:
        return x
    is_vector = len(declared) == 1 and x.shape[3:] == (1, 1)
    return g.squeeze(x, [0, *[1] * (x.shape[1] == 1), *[3, 4] * is_vector])


def classify(g: Graph, scores: Tensor, settings: Record) -> list[Tensor]:
    """The best label of each row, and the probabilities as `[rows, classes]`."""
    labels = labels_of(settings)
    count = product(scores.shape)
    if not labels or (count is not None and count % len(labels)):
        raise SourceError(
            f"there are {len(labels)} labels for probabilities of shape {show(scores.shape)}",
            hint=DAMAGED,
        )
    if isinstance(labels[0], str):
        stored = Constant(string_array(list(map(str, labels))), "string")
    else:
        stored = Constant(np.array(labels, np.int64), "int64")
    (classes,) = g.append("const", {"val": stored}, [Tensor((len(labels),), stored.element)])
    rows = g.reshape(g.floats(scores), [-1, len(labels)])
    if rows.shape[0] not in (1, None):
        best = g.op("reduce_argmax", x=rows, axis=1, keep_dims=False)
        return [g.op("gather", x=classes, indices=best, axis=0), rows]
    results = [Tensor(rows.shape[:1], stored.element), Tensor(rows.shape)]
    return g.append("classify", {"probabilities": rows, "classes": classes}, results)
