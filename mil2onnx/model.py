"""A source as it was parsed: every function, before a choice is made or a weight is bound."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

import numpy as np

from irsource.errors import DAMAGED, Diagnostics, SourceError, suggest
from irsource.frontend import Keys, OutputColor, Port
from irsource.limits import MAX_RANK
from irsource.source import Span
from irsource.weights import Weight
from mil2onnx.program import DTYPES, NEWEST_OPSET, SUB_BYTE_BITS, Blob, Block, TensorType

OLDEST_OPSET = 15


@dataclass(frozen=True, eq=False)
class Function:
    """A parsed function, with what the model says about its inputs and outputs.

    `ports` has an entry for each parameter, but the parameter's type is the one that counts.

    A `stripped` function lost every `<...>`; one that is `cut_off` has no outputs.

    `keys` has those of each input or output that is a dictionary. `output_names` are what later
    stages call the outputs, where that may differ from the names of the values.
    """

    body: Block
    ports: Mapping[str, Port]
    output_descriptions: Mapping[str, str] = field(default_factory=dict)
    labels: tuple[str, ...] | tuple[int, ...] = ()
    stripped: bool = False
    cut_off: bool = False
    model_type: str = "program (MIL)"
    output_colors: Mapping[str, OutputColor] = field(default_factory=dict)
    keys: Mapping[str, Keys] = field(default_factory=dict)
    output_names: tuple[str, ...] = ()

    @property
    def given(self) -> dict[str, str]:
        """The name of each output's value, by the name under which a pipeline knows it."""
        values = [output.name for output in self.body.outputs]
        return dict(zip(self.output_names or values, values, strict=True))


@dataclass(frozen=True, eq=False)
class Model:
    functions: Mapping[str, Function]
    default: str | None = None
    about: Mapping[str, str] = field(default_factory=dict)
    files: tuple[Path, ...] = ()
    # Every function's name, where a reader has skipped those that were not asked for.
    names: tuple[str, ...] = ()

    def choose(self, name: str | None = None) -> str:
        if name is None:
            usual = [found for found in (self.default, "main") if found in self.functions]
            if usual or len(self.functions) == 1:
                return (usual and usual[0]) or next(iter(self.functions))
            raise SourceError(
                f"there are {len(self.functions)} functions, and none is the default",
                hint=f"choose one with --function; {suggest('', self.functions, 'functions')}",
            )
        if name not in self.functions:
            raise SourceError(
                f"there is no function `{name}`", hint=suggest(name, self.functions, "functions")
            )
        return name


@dataclass(frozen=True)
class Request:
    """The options that a reader needs. A size of None is dynamic.

    `shapes` are the user's, and `fed` are those that the earlier stages of a pipeline give.
    `keys` are those of the dictionaries that earlier stages take or give. If `batched`, an array
    that has no batch axis gains one. A stage `is_followed` if it is not the last.
    """

    diagnostics: Diagnostics
    partial: bool = False
    outputs: Sequence[str] = ()
    shapes: Mapping[str, tuple[int | None, ...]] = field(default_factory=dict)
    fed: Mapping[str, tuple[int | None, ...]] = field(default_factory=dict)
    function: str | None = None
    keys: Mapping[str, Keys] = field(default_factory=dict)
    batched: bool = False
    cut_inputs: Sequence[str] = ()
    is_followed: bool = False


def blank_port(name: str) -> Port:
    return Port(name, np.dtype(np.float32), ())


def known_opset(version: int, name: str) -> int:
    if not OLDEST_OPSET <= version <= NEWEST_OPSET:
        raise SourceError(
            f"unknown opset `{name}`",
            hint=f"export the model for a target from iOS {OLDEST_OPSET} to iOS {NEWEST_OPSET}",
        )
    return version


def checked_shape(sizes: Sequence[int | None]) -> tuple[int | None, ...]:
    if len(sizes) > MAX_RANK:
        raise SourceError(f"a rank of {len(sizes)} passes the limit of {MAX_RANK}", hint=DAMAGED)
    elements = 1
    for size in sizes:
        elements *= size or 1
    if elements >= 1 << 56 or any(size is not None and size < 0 for size in sizes):
        raise SourceError(f"no tensor can have the shape {list(sizes)}", hint=DAMAGED)
    return tuple(sizes)


def fixed_shape(declared: TensorType) -> tuple[int, ...] | None:
    if declared.shape is None or None in declared.shape:
        return None
    return tuple(size or 0 for size in declared.shape)


def absent_blob(path: str, offset: int, declared: TensorType, span: Span) -> Blob:
    """A reference to a weight file, which stays absent until it is bound."""

    def load() -> NoReturn:
        raise SourceError(
            f"the weight at offset {offset} of {path} is missing",
            span,
            hint="supply it with --weights, or pass --missing-weights random",
        )

    shape = fixed_shape(declared)
    if declared.element in ("string", "bool") or (declared.element and shape is None):
        raise SourceError(f"a weight file cannot hold a {declared}", hint=DAMAGED)
    element = declared.element or "uint8"
    bits = SUB_BYTE_BITS.get(element)
    weight = Weight(DTYPES[element], shape or (), load, bits, load if bits else None, "absent")
    return Blob(path, offset, declared, span, weight)
