"""Run a script with all of ir2onnx imported: python tools/preloaded.py SCRIPT [ARGUMENT...]

The commands import lazily, so a checker that forks for each case would import again every time.
"""

import importlib
import pkgutil
import runpy
import sys

import onnx.defs

if __name__ == "__main__":
    for name in "ir2onnx", "mil2onnx", "relay2onnx", "onnxgen":
        for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
            if not module.name.endswith("__main__"):
                importlib.import_module(module.name)
    onnx.defs.get_schema("Add")  # The first look-up builds the table of schemas.
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
