"""Scripts for developers. Run each as `python -m tools.NAME`."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# Rules that undo each other are a finding, where a user would get a warning.
os.environ["IR2ONNX_STRICT_REWRITES"] = "1"
