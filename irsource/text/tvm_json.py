"""Recognizes the JSON that TVM saves, and takes it out of a pickle without running the pickle."""

from __future__ import annotations

import io
import pickletools
import re
import warnings
from contextlib import suppress
from pathlib import Path

from irsource.errors import SourceError
from irsource.limits import MAX_TEXT_BYTES
from irsource.text.unwrap import RELAY_START

# Protocols 0 and 1 have no header, and start with the first global that they import.
PICKLE = re.compile(rb"\x80[\x02-\x05]|[(\]}dlpq\d\n\0-\2]{0,16}c(?:tvm[\w.]*|copy_reg)\n")
_HEAD = 1 << 16
_QUOTE = r'\\?"'
_SPACE = r"(?:\s|\\[nr])*+"
_START = re.compile(rf'"?\{{{_SPACE}{_QUOTE}(?:root|nodes|b64ndarrays|attrs){_QUOTE}{_SPACE}:')
_SIGN = re.compile(rf"{_QUOTE}(?:root|type_key|b64ndarrays|tvm_version){_QUOTE}{_SPACE}:")
_TEXT = re.compile(rf"{RELAY_START}|#\[metadata\]|METADATA:|meta ?data|%\d++ = ")
_ROOT = re.compile(r'"type_key":\s*+"(?:IRModule|relay\.Module|relay\.Function)"')


def json_start(text: str) -> int | None:
    """The offset of a saved TVM object. None for other JSON, and for a Relay text's metadata."""
    start = _START.search(text, 0, _HEAD)
    if not start or _TEXT.search(text, 0, start.start()):
        return None
    return start.start() if _SIGN.search(text, start.start(), start.start() + 200) else None


def pickled_modules(path: Path) -> list[str]:
    """The modules and functions in a pickle: TVM pickles each as its JSON, in one string."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        return []
    data = path.read_bytes()
    if b'"b64ndarrays"' not in data:
        return []
    found = []
    # `genops` only decodes opcodes. What it has read before any damage is still whole.
    with suppress(ValueError, OverflowError), warnings.catch_warnings(action="ignore"):
        for _, argument, _ in pickletools.genops(io.BytesIO(data)):
            text = argument.decode(errors="replace") if isinstance(argument, bytes) else argument
            if isinstance(text, str) and json_start(text) == 0 and _ROOT.search(text, 0, 200):
                found.append(text)
    return found


def pickled_module(path: Path) -> str:
    found = pickled_modules(path)
    if len(found) != 1:
        raise SourceError(
            f"{path} is a pickle that holds {len(found)} whole Relay modules, not one",
            hint="`python -m pickletools FILE` lists its strings without running it; "
            "save the JSON of the module that you want in a file of its own",
        )
    return found[0]
