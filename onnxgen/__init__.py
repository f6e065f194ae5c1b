"""Builds, optimises and writes ONNX graphs. Knows neither source format."""
