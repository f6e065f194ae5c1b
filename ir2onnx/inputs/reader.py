"""Reads the inputs of many calls of one model, where each may be an array, a picture or a path."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, Sequence

import numpy as np

from ir2onnx.inputs.images import picture_array, warn_of_unit_range
from ir2onnx.options import as_path
from irsource.errors import Diagnostics
from irsource.frontend import Port


class InputReader:
    """Gives each kind of warning once for an input, so that a server's log is not flooded."""

    def __init__(self, ports: Sequence[Port]) -> None:
        self._ports = {port.name: port for port in ports if port.dtype.kind in "biuf"}
        self._warned: set[tuple[str, str]] = set()

    def read(self, given: Mapping[str, object], diagnostics: Diagnostics) -> dict[str, object]:
        """Replace pictures and paths by arrays. Names, types and shapes are checked later."""
        values = dict(given)
        for name, value in given.items():
            port = self._ports.get(name)
            if port and (port.kind == "image" or not isinstance(value, np.ndarray)):
                values[name] = self._value(port, value, diagnostics)
        return values

    def _value(self, port: Port, value: object, diagnostics: Diagnostics) -> object:
        found, origin = Diagnostics(), ""
        is_image = port.kind in ("image", "pixel_buffer")
        pillow = sys.modules.get("PIL.Image")  # Whoever has a picture has imported it.
        if pillow and isinstance(value, pillow.Image):
            value = picture_array(value, f"<{value.mode} image>", port, found)
        elif isinstance(value, os.PathLike) or (isinstance(value, str) and is_image):
            from ir2onnx.inputs.files import read_file

            path = as_path(value, port.name)
            value, origin = read_file(path, port, found), str(path)
        else:
            warn_of_unit_range(port, value, found)
        for warning in found.warnings:
            kind = port.name, re.sub(r"\d+", "", warning.message.replace(origin, "", 1))
            if kind not in self._warned:
                self._warned.add(kind)
                diagnostics.warn(warning.message, hint=warning.hint)
        return value
