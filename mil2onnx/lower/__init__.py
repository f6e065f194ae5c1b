"""Translates a MIL program into ONNX operators. Importing a family registers its operators."""

from mil2onnx.lower import (  # noqa: F401
    activations,
    blocks,
    compression,
    control_flow,
    convolution,
    creation,
    edges,
    elementwise,
    indexing,
    linear,
    lists,
    normalisation,
    pooling,
    quantization,
    recurrent,
    reductions,
    resizing,
    shapes,
    slicing,
    suppression,
    warping,
)
from mil2onnx.lower.driver import lower, unsupported
from mil2onnx.lower.registry import op

__all__ = ["lower", "op", "unsupported"]
