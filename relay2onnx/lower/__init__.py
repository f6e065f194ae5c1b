"""Lowers Relay operators to ONNX. Importing a family registers its operators."""

from relay2onnx.lower import (  # noqa: F401
    activations,
    anchors,
    blocks,
    casts,
    contractions,
    convolution,
    coordinates,
    creation,
    dense,
    dynamic,
    elementwise,
    filters,
    fixed_point,
    indexing,
    layouts,
    losses,
    norms,
    padding,
    pooling,
    prepacked,
    quantization,
    quantized,
    quantized_products,
    reductions,
    regions,
    resize,
    shapes,
    slicing,
    sorting,
    sparse,
    spectra,
    suppression,
    threefry,
    upsampling,
    warping,
)
from relay2onnx.lower.driver import lower, unsupported
from relay2onnx.lower.registry import op

__all__ = ["lower", "op", "unsupported"]
