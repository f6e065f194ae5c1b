"""What calibration needs from its caller: samples, and a way to run a model on them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from irsource.arrays import Array
from irsource.split_states import SplitState
from onnxgen.output.export import Export

# One sample to fit on, and one to check on.
LEAST_SAMPLES = 2
MOST_HELD_OUT = 32


@dataclass(frozen=True)
class Runnable(Export):
    """A model that is not written. `outputs` are those of interest."""

    outputs: Sequence[str]
    split_states: Sequence[SplitState]


@dataclass(frozen=True)
class Run:
    """The outputs for one sample, and the time that they took."""

    outputs: dict[str, Array]
    seconds: float


class Samples(Protocol):
    def __len__(self) -> int: ...

    def shapes(self, index: int) -> dict[str, tuple[int, ...]]:
        """The shape of each input in one sample."""

    def run(self, model: Runnable, indices: Sequence[int], purpose: str) -> Iterator[Run]:
        """Run the model on these samples in turn. `purpose` is shown with the progress."""


def spread(items: Sequence[int], count: int) -> list[int]:
    """At most `count` of the items, at even distances."""
    count = min(count, len(items))
    return [items[(2 * place + 1) * len(items) // (2 * count)] for place in range(count)]


def fitting_and_held_out(count: int) -> tuple[list[int], list[int]]:
    """Hold out a quarter of the samples, and two if that leaves as many to fit on."""
    wanted = min(max(count // 4, min(count // 2, 2)), MOST_HELD_OUT)
    held_out = spread(range(count), wanted)
    return [index for index in range(count) if index not in held_out], held_out
