"""Opens a source with the frontend of its format, each part of which is imported when needed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, cast

from ir2onnx.sources.by_rows import interpret_freed
from ir2onnx.sources.locate import Located, locate
from irsource.archive import without_scratch_folders
from irsource.arrays import Array
from irsource.errors import Diagnostics, SourceError
from irsource.frontend import Observer, Program, ReadOptions, Site, StoredWeight
from irsource.gc_tuning import rare_collections

if TYPE_CHECKING:
    from ir2onnx.sources.dynamic_dims import Freed
    from onnxgen.building.builder import Builder
    from onnxgen.ir.graph import Value
    from relay2onnx.program import Program as Relay


@dataclass(frozen=True)
class OpenSource:
    """A program whose weights can still be read. `files` are those never to be overwritten."""

    program: Program
    files: tuple[Path, ...]
    freed: Freed | None = None

    @property
    def has_random_weights(self) -> bool:
        return any(stored.weight.state == "random" for stored in self.program.stored_weights())

    @rare_collections()
    def lower(self, builder: Builder) -> dict[str, Value]:
        lower = partial(self._part("lower").lower, self._as_written)
        outputs: dict[str, Value] = (
            self.freed.lower(lower, builder)[0] if self.freed else lower(builder)
        )
        return outputs

    def settle_types(self) -> None:
        """An untyped Relay parameter joins the interface only once its first use is translated."""
        if self.program.format == "relay" and None in cast("Relay", self.program).inputs.values():
            from onnxgen.building.builder import Builder

            self.lower(Builder())

    def interpret(
        self,
        inputs: Mapping[str, Array],
        diagnostics: Diagnostics,
        *,
        observe: Observer | None = None,
        true_half: bool = False,
    ) -> dict[str, Array]:
        options = {"diagnostics": diagnostics, "observe": observe, "true_half": true_half}
        run = partial(self._part("reference").run, self._as_written, **options)
        return interpret_freed(run, self.freed.sizes if self.freed else (), inputs)

    def exported_weights(self, with_parts: bool) -> list[StoredWeight]:
        """The stored tensors, and the dense form of each compressed weight."""
        if self.program.format == "relay":
            return self.program.stored_weights()
        return list(self._part("weights.export").exported_weights(self._as_written, with_parts))

    def unconvertible(self) -> list[Site]:
        return list(self._part("lower").unsupported(self.program))

    def uninterpretable(self) -> list[Site]:
        return list(self._part("reference").unsupported(self.program))

    @property
    def _as_written(self) -> Program:
        return self.freed.program if self.freed else self.program

    def _part(self, name: str) -> ModuleType:
        return _frontend(self.program.format, name)


def _frontend(source_format: str, part: str) -> ModuleType:
    return import_module(f"{source_format}2onnx.{part}")


@contextmanager
def open_source(path: Path, options: ReadOptions, diagnostics: Diagnostics) -> Iterator[OpenSource]:
    with ExitStack() as cleanup:
        yield read_located(path, locate(path, cleanup), options, diagnostics)


@rare_collections()
def read_located(
    given: Path, located: Located, options: ReadOptions, diagnostics: Diagnostics
) -> OpenSource:
    if located.format == "onnx":
        raise SourceError(
            f"{given} is already an ONNX model, not a MIL program or a Relay module",
            hint="give its source; only `run` and `bench` on cpu, cuda or coreml take ONNX alone",
        )
    options = replace(options, weights=options.weights or located.weights)
    program = _frontend(located.format, "read").read(located.path, options, diagnostics)
    diagnostics.raise_errors()
    if without_scratch_folders(str(located.path)) != str(located.path):
        for text in {site.span.source for site in program.sites()}:
            text.name = without_scratch_folders(text.name)
    weights = [options.weights] if options.weights else []
    source = OpenSource(program, (given, *given.parents, *weights, *program.files))
    return _with_free_sizes(source, options, diagnostics) if options.input_shapes else source


def _with_free_sizes(
    source: OpenSource, options: ReadOptions, diagnostics: Diagnostics
) -> OpenSource:
    with suppress(SourceError):  # Whatever converts or runs the source reports this.
        source.settle_types()
    shapes = {name.removeprefix("%"): shape for name, shape in options.input_shapes.items()}
    if all(shapes.get(p.name, p.shape) == p.shape for p in source.program.interface.inputs):
        return source  # The reader has pinned what was asked.
    from ir2onnx.sources.dynamic_dims import find_freed

    freed = find_freed(source.program, source.lower, shapes, diagnostics)
    return replace(source, program=freed.as_program(), freed=freed)
