"""The values and statements of a MIL function that is still being built."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from irsource.arrays import Array
from irsource.errors import SourceError
from irsource.source import Span

Shape: TypeAlias = tuple[int | None, ...]


@dataclass(eq=False)
class Tensor:
    """A value of the MIL function that is being built.

    `items` holds the contents of a short tensor, with NaN for each that is not known.

    Every blob is fp32 in Core ML. Here sizes and indices stay int32, and truth values bool, until
    a layer computes with them, so that the lowering can follow them.

    Where several tensors want one `name`, the highest `claim` gets it.
    """

    shape: Shape
    element: str = "fp32"
    items: Array | None = None
    name: str = ""
    claim: int = 0
    node: Node | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def known(self) -> Array | None:
        """All the contents, or None."""
        return None if self.items is None or np.isnan(self.items).any() else self.items

    def axis(self, axis: int, extra: int = 0) -> int:
        rank = self.rank + extra
        if not -rank <= axis < rank:
            raise SourceError(f"a tensor of shape {show(self.shape)} has no axis {axis}")
        return axis % rank

    def made_by(self, op: str) -> dict[str, Any] | None:
        """The arguments of the statement that gives this tensor, if it is an `op`."""
        return self.node.arguments if self.node and self.node.op == op else None


@dataclass(eq=False)
class Node:
    op: str
    arguments: dict[str, Any]
    results: list[Tensor]
    span: Span
    blocks: tuple[Body, ...] = ()


@dataclass(eq=False)
class Body:
    parameters: list[Tensor] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)


def show(shape: Shape) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"
