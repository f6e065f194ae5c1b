"""How a state of the source is spread over several inputs and outputs of a converted model."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from irsource.arrays import Array, DType


@dataclass(frozen=True)
class Layout:
    """The order of the elements in one part of a state.

    A part holds `block.reshape(shape).transpose(perm)` instead of its block of the state.
    """

    shape: tuple[int, ...]
    perm: tuple[int, ...]


@dataclass(frozen=True)
class StatePart:
    """One input and output pair that holds a part of a state.

    With `in_place`, the input and the output may be bound to one buffer.
    """

    input: str
    output: str
    dtype: DType
    shape: tuple[int, ...]
    layout: Layout | None = None
    in_place: bool = False


@dataclass(frozen=True)
class SplitState:
    """A state of the source and the parts that it is split into.

    The state's elements, in row-major order, fall into equal blocks: one for each part.
    """

    name: str
    dtype: DType
    shape: tuple[int, ...]
    parts: tuple[StatePart, ...]

    def __post_init__(self) -> None:
        for part in self.parts:
            layout = part.layout or Layout(part.shape, tuple(range(len(part.shape))))
            sizes = {math.prod(shape) * len(self.parts) for shape in (part.shape, layout.shape)}
            if sizes != {math.prod(self.shape)} or sorted(layout.perm) != [
                *range(len(layout.shape))
            ]:
                raise ValueError(f"`{part.input}` is not a part of `{self.name}`")

    def split(self, state: Array) -> dict[str, Array]:
        """Split a state into new arrays, keyed by the names of the parts' inputs."""
        arrays = {}
        for part, block in zip(self.parts, state.reshape(len(self.parts), -1), strict=True):
            if part.layout:
                block = block.reshape(part.layout.shape).transpose(part.layout.perm)
            arrays[part.input] = block.astype(part.dtype, order="C").reshape(part.shape)
        return arrays

    def join(self, arrays: Mapping[str, Array]) -> Array:
        """The inverse of `split`, rounded to the source's type."""
        state = np.empty(self.shape, self.dtype)
        for part, block in zip(self.parts, state.reshape(len(self.parts), -1), strict=True):
            if part.layout:
                block = block.reshape(part.layout.shape).transpose(part.layout.perm)
            with np.errstate(over="ignore"):
                block[...] = arrays[part.input].reshape(block.shape)
        return state


def split_arrays(arrays: Mapping[str, Array], split: Sequence[SplitState]) -> dict[str, Array]:
    """`arrays`, with the parts of each state among them in its place."""
    result = dict(arrays)
    for state in split:
        if state.name in arrays:
            result |= state.split(result.pop(state.name))
    return result


def join_arrays(arrays: Mapping[str, Array], split: Sequence[SplitState]) -> dict[str, Array]:
    """The inverse of `split_arrays`."""
    parts = {part.input for state in split for part in state.parts}
    others = {name: array for name, array in arrays.items() if name not in parts}
    return others | {state.name: state.join(arrays) for state in split}
