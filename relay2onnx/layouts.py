"""Layout strings such as `NHWC` and `OIHW2i3o`, where `3o` is the inner part of the axis `O`."""

from __future__ import annotations

import re

from irsource.errors import SourceError

_PART = re.compile(r"([A-Z])|([1-9]\d{0,8})([a-z])")


def layout_parts(layout: str) -> list[tuple[str, int]]:
    """Each axis as its capital letter and its block size, which is 0 for an outer part."""
    found = list(_PART.finditer(layout))
    parts = [(part[1] or part[3].upper(), int(part[2] or 0)) for part in found]
    outer = {letter for letter, block in parts if not block}
    is_whole = sum(len(part[0]) for part in found) == len(layout)
    is_unique = len({(letter, bool(block)) for letter, block in parts}) == len(parts)
    if not (is_whole and is_unique and all(letter in outer for letter, _ in parts)):
        raise SourceError(f"`{layout}` is not a layout")
    return parts
