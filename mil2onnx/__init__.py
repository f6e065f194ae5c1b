"""The Core ML frontend. Private: use the `ir2onnx` package."""
