import os

# Before any test imports ONNX Runtime, which would otherwise write to the home folder.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# Rules that undo each other fail the test that meets them, where a user would get a warning.
os.environ["IR2ONNX_STRICT_REWRITES"] = "1"
