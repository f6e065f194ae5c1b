"""The record through which `ir2onnx` uses the frontend of a source format."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from irsource.arrays import Array
from irsource.errors import Diagnostics
from irsource.frontend import Observer, Program, ReadOptions, Site, StoredWeight

if TYPE_CHECKING:
    from onnxgen.building.builder import Builder
    from onnxgen.ir.graph import Value

P = TypeVar("P", bound=Program)
P_contra = TypeVar("P_contra", bound=Program, contravariant=True)


class Lowering(Protocol[P_contra]):
    def lower(self, program: P_contra, b: Builder) -> dict[str, Value]: ...

    def unsupported(self, program: P_contra) -> list[Site]: ...


class Interpreter(Protocol[P_contra]):
    def run(
        self,
        program: P_contra,
        inputs: Mapping[str, Array],
        diagnostics: Diagnostics,
        *,
        observe: Observer | None = None,
        true_half: bool = False,
    ) -> dict[str, Array]: ...

    def unsupported(self, program: P_contra) -> list[Site]: ...


@dataclass(frozen=True)
class Frontend(Generic[P]):
    """The parts of a frontend. The two large ones are imported only when they are asked for."""

    read: Callable[[Path, ReadOptions, Diagnostics], P]
    lowering: Callable[[], Lowering[P]]
    interpreter: Callable[[], Interpreter[P]]
    # What --save-weights writes. The flag asks for the stored parts of compressed weights too.
    exported_weights: Callable[[P, bool], list[StoredWeight]] = lambda p, _: p.stored_weights()
    # The first statement whose quantisation scale was printed with too few digits, if any.
    rounded_scale: Callable[[P], Site | None] = lambda program: None
