"""Dynamic dimensions in words, for `convert` and `inspect`."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from irsource.dynamic_dims import multiple_text

Described = Mapping[str, Any]


def size_text(size: Described) -> str:
    if size["kind"] == "batch":
        return "any number of rows" + (", run one by one in a loop" if size["row_by_row"] else "")
    if size["kind"] == "length":
        fills = ", ".join(f"{name} with {fill:g}" for name, fill in size["padding"].items() if fill)
        padded = f"padding {fills}" if fills else "padding with 0"
        return f"{size['least']} to {size['most']}, with the same results as {padded}"
    multiple = f", {multiple_text(size['source_size'], size['step'])}" * (size["step"] > 1)
    return f"at least {size['least']}{multiple}"


def input_shape_flags(sizes: Sequence[Described], inputs: Sequence[Described]) -> str:
    """The flags that make all of `sizes` dynamic."""
    names = {(at["input"], at["axis"]): size["name"] for size in sizes for at in size["axes"]}
    words = []
    for port in inputs:
        name = port["name"]
        if any(name == other for other, _ in names):
            fixed = ("?" if size is None else size for size in port["shape"])
            shape = (names.get((name, axis), size) for axis, size in enumerate(fixed))
            words += ["--input-shape", f"{name}={','.join(map(str, shape))}"]
    return shlex.join(words)
