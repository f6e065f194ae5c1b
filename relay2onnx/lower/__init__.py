"""Lowers Relay operators to ONNX. Importing a family registers its operators."""

from relay2onnx.lower import (  # noqa: F401
    activations,
    blocks,
    casts,
    contractions,
    convolution,
    creation,
    dense,
    dynamic,
    elementwise,
    indexing,
    layouts,
    norms,
    padding,
    pooling,
    reductions,
    resize,
    shapes,
    slicing,
    sorting,
    sparse,
    spectra,
)
from relay2onnx.lower.driver import lower, unsupported
from relay2onnx.lower.registry import op

__all__ = ["lower", "op", "unsupported"]
