"""The TVM Relay frontend. Private: use the `ir2onnx` package."""
