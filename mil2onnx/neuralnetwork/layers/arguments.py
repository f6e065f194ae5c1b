"""Helpers for fields that several families of layers share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from irsource.errors import DAMAGED, SourceError
from mil2onnx.proto.records import Record

T = TypeVar("T", int, float)
EPSILON = 1e-6


def pair(given: Sequence[T], default: T) -> list[T]:
    """A value for the height and one for the width."""
    if len(given) not in (0, 2):
        raise SourceError(f"{list(given)} is not a height and a width", hint=DAMAGED)
    return list(given) or [default, default]


def borders(amounts: Record) -> list[int]:
    """The amounts at the top, bottom, left and right."""
    edges = amounts.borderAmounts
    starts, ends = (
        pair([e.startEdgeSize for e in edges], 0),
        pair([e.endEdgeSize for e in edges], 0),
    )
    return [starts[0], ends[0], starts[1], ends[1]]
