"""Translates a MIL program into ONNX operators. Importing a family registers its operators."""

from mil2onnx.lower import (
    activations,
    classical_features,
    classical_predictors,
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
from mil2onnx.lower.driver import lower, unsupported
from mil2onnx.lower.registry import op

__all__ = ["lower", "op", "unsupported"]
