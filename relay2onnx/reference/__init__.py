"""A NumPy interpreter for Relay, written from TVM 0.19's definitions. It checks the lowering."""

from relay2onnx.reference import (  # noqa: F401  Importing a family registers its operators.
    convolution,
    creation,
    detection,
    elementwise,
    indexing,
    linear,
    normalisation,
    ordering,
    padding,
    pooling,
    quantised,
    reduction,
    regions,
    resize,
    sampling,
    shapes,
    sparse,
)
from relay2onnx.reference.common import op
from relay2onnx.reference.driver import run, unsupported

__all__ = ["op", "run", "unsupported"]
