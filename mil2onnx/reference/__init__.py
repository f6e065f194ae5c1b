"""A NumPy interpreter of MIL, written from the operators' definitions."""

from mil2onnx.reference import (
    activations,
    compression,
    control,
    convolution,
    elementwise,
    images,
    indexing,
    layout,
    linear,
    normalization,
    recurrent,
    reductions,
    sampling,
    suppression,
    tensors,
)
from mil2onnx.reference.driver import run, unsupported
from mil2onnx.reference.table import op

__all__ = [
    "activations",
    "compression",
    "control",
    "convolution",
    "elementwise",
    "images",
    "indexing",
    "layout",
    "linear",
    "normalization",
    "op",
    "recurrent",
    "reductions",
    "run",
    "sampling",
    "suppression",
    "tensors",
    "unsupported",
]
