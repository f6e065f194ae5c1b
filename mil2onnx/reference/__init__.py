"""A NumPy interpreter of MIL, written from the operators' definitions."""

from mil2onnx.reference import (
    activations,
    classical,
    compression,
    control_flow,
    convolution,
    creation,
    elementwise,
    indexing,
    linear,
    lists,
    model_io,
    nms,
    normalization,
    pooling,
    quantization,
    recurrent,
    reductions,
    resize,
    sampling,
    shapes,
    slicing,
    space_depth,
)
from mil2onnx.reference.driver import run, unsupported
from mil2onnx.reference.registry import op

__all__ = ["op", "run", "unsupported"]
