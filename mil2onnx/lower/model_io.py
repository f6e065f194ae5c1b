"""The operators at a model's edge: Apple's buffer types, and a classifier's label."""

from __future__ import annotations

from irsource.errors import SourceError
from mil2onnx.lower.registry import op
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import show
from onnxgen.ir.graph import Value


@op("pixel_buffer_to_tensor")
def pixel_buffer_to_tensor(b: Builder, input_: Value) -> Value:
    if input_.rank != 3:
        raise SourceError(f"`input` must be a pixel buffer, but is a tensor {show(input_.dims)}")
    return b.transpose(input_, [2, 0, 1])


@op("tensor_to_tensor_buffer", "tensor_buffer_to_tensor")
def tensor_buffer(
    b: Builder,
    input_: Value,
    interleave_factors: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    """The identity: factors and strides say only how the value lies in memory."""
    return input_


@op("classify")
def classify(b: Builder, probabilities: Value, classes: Value) -> list[Value]:
    """The best label and the probabilities. A dynamic batch gets a label for each row."""
    if classes.rank != 1 or (probabilities.is_static and probabilities.size != classes.size):
        raise SourceError(
            f"there are {classes.size} classes for probabilities of shape "
            f"{show(probabilities.dims)}"
        )
    best = b.ArgMax(b.reshape(probabilities, [-1, classes.size]), axis=1, keepdims=0)
    return [b.Gather(classes, best), probabilities]
