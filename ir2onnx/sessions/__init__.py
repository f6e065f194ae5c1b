"""Running a model: on a provider of ONNX Runtime, or in the NumPy interpreter."""
