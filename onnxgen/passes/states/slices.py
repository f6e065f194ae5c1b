"""Reads the bounds of a Slice node, and finds the contiguous blocks of memory that hold a slice."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onnxgen.ir.graph import Node, Value
from onnxgen.recipes.slicing import Bounds, Entry
from onnxgen.semantics.accessors import slices_of
from onnxgen.semantics.evaluation import small_contents


def _entries(vector: Value) -> list[Entry] | None:
    if (known := small_contents(vector)) is not None:
        return list(known.tolist())
    if vector.dims == (1,):
        return [vector]
    join = vector.made_by("Concat")
    parts = [_entries(part) for part in join.operands] if join else [None]
    return None if None in parts else [entry for part in parts for entry in part or ()]


def read_bounds(node: Node) -> list[Bounds] | None:
    """What a Slice takes from each axis of its input, if the axes can be told apart."""
    slices, starts, stops = slices_of(node), _entries(node[1]), _entries(node[2])
    if slices is None or starts is None or stops is None:
        return None
    cuts = [Bounds()] * node[0].rank
    for axis, start, stop in zip(slices, starts, stops, strict=True):
        cuts[axis] = Bounds(start, stop, slices[axis].step)
    return cuts


@dataclass(frozen=True)
class Block:
    """A run of elements from `offset`, seen as a tensor of `shape`, that holds the slice `cuts`."""

    offset: int
    shape: tuple[int, ...]
    cuts: tuple[Bounds, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def blocks_around(shape: Sequence[int], cuts: Sequence[Bounds]) -> Iterator[Block]:
    """Ever smaller blocks: the whole tensor, then one for each leading axis with static bounds.

    `x[2:3, :, i:j]` of shape [4, 2, 8] lies in the block of shape [1, 2, 8] at offset 32.
    """
    offset, sizes, rest = 0, list(shape), list(cuts)
    yield Block(offset, tuple(sizes), tuple(rest))
    for axis, cut in enumerate(cuts):
        if cut.step != 1 or not isinstance(cut.start, int) or not isinstance(cut.stop, int):
            return
        taken = range(shape[axis])[cut.start : cut.stop]
        if not taken:
            return
        offset += taken.start * math.prod(shape[axis + 1 :])
        sizes[axis], rest[axis] = len(taken), Bounds()
        yield Block(offset, tuple(sizes), tuple(rest))
        if len(taken) > 1:
            return
