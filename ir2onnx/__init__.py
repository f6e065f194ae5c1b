"""Compile Core ML programs (MIL) and TVM Relay text to ONNX. Only the names below are public."""

from ir2onnx.api import convert, inspect, load, verify
from irsource.errors import Error

__all__ = ["Error", "convert", "inspect", "load", "verify"]
