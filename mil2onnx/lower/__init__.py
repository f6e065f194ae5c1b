"""Translates a MIL program into ONNX operators. Importing a family registers its operators."""

from mil2onnx.lower import (  # noqa: F401
    compression,
    control_flow,
    edges,
    lists,
    quantization,
    recurrent,
    suppression,
)
from mil2onnx.lower.driver import lower, unsupported
from mil2onnx.lower.registry import op

__all__ = ["lower", "op", "unsupported"]
