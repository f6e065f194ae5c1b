"""Reads a text file in any encoding that editors and shells save."""

from __future__ import annotations

from json import detect_encoding
from math import inf
from pathlib import Path

from charset_normalizer import from_bytes

from irsource.errors import Diagnostics, SourceError
from irsource.limits import MAX_TEXT_BYTES


def read_text(
    path: Path,
    name: str,
    diagnostics: Diagnostics | None = None,
    expected: str = "the text of a MIL or Relay program",
    hint: str = "give a MIL program or a Relay module; if this is its text, save it as UTF-8",
) -> str:
    """The text in a file. `expected` and `hint` word the error for a binary one."""
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise SourceError(
                f"{name} is larger than the limit of {MAX_TEXT_BYTES >> 30} GiB for a text",
                hint="save the program without its constants, and pass those with --weights",
            )
        data = path.read_bytes()
    except OSError as error:
        raise SourceError(
            f"cannot read {name}: {error.strerror}", hint="check the path and its permissions"
        ) from None
    # Its scores are meant for prose. With a sample of one byte and no threshold, validity alone
    # decides: Unicode in the form that the first bytes show, and otherwise Windows-1252.
    match = from_bytes(
        data,
        steps=1,
        chunk_size=1,
        threshold=inf,
        cp_isolation=[detect_encoding(data).removesuffix("-sig"), "cp1252"],
        preemptive_behaviour=False,
    ).best()
    if match is None or "\0" in str(match)[:100]:
        raise SourceError(
            f"{name} holds binary data, not {expected}",
            hint=hint,
        )
    if match.encoding == "cp1252" and diagnostics:
        diagnostics.warn(
            f"{name} is not valid UTF-8, so it is read as Windows-1252",
            hint="if names or labels with accents come out wrong, save the file as UTF-8",
        )
    text = str(match)
    if not text or text.isspace():
        raise SourceError(f"{name} is empty", hint="download or save the file again")
    return text
