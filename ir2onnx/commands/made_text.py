"""How an ONNX model was made, in words and flags, for `inspect`."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import Any

from ir2onnx.options import flag_of
from onnxgen.options import CompileOptions


def made_lines(made: Mapping[str, Any]) -> list[str]:
    lines = [f"by {made['producer'] or 'an unknown tool'}, for opset {made['opset']}"]
    if made["options"] is not None:
        lines.append(f"with {shlex.join(_flags(made['options']))}")
        if not made["all_options_recorded"]:
            lines.append("and perhaps more: its release did not record flags such as --quantize")
    if made["snr_db"]:
        lines.append(f"with --calibrate, where it reached {min(made['snr_db'].values()):.1f} dB")
    if made["random_weights"]:
        lines.append("with random weights, so its outputs mean nothing")
    return [f"  {line}" for line in lines]


def _flags(options: Mapping[str, Any]) -> list[str]:
    """The target and the precision, and each other option that is not at its default."""
    defaults = {"function": "main", **vars(CompileOptions()), "target": None}
    words = []
    for name, value in options.items():
        if value is None or value == defaults.get(name, False):
            continue
        if isinstance(value, bool):
            words.append(flag_of(name))
        elif isinstance(value, Mapping):
            for key, item in value.items():
                words += [flag_of(name), f"{key}={_text(item)}"]
        elif value not in ([], ()):
            words += [flag_of(name), _text(value)]
    return words


def _text(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join("?" if item is None else str(item) for item in value)
    return str(value)
