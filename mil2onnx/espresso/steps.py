"""What a compiled layer is read from, and the source layers that it is read as."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from mil2onnx.proto.records import Record

# The five axes, in the order of a blob's shape. Attributes number them from the end.
AXES = ("seq", "n", "k", "h", "w")
Step = tuple[str, Record]


@dataclass(frozen=True)
class Operands:
    """How many inputs a layer has, and the shape that the compiler recorded for the first."""

    count: int
    shape: tuple[int, ...]


def step(kind: str, /, **fields: Any) -> list[Step]:
    return [(kind, Record(kind, **fields))]
