"""Opens a source with the frontend of its format."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ir2onnx.sources.by_rows import interpret_dynamic
from ir2onnx.sources.last_positions import LastPositions
from ir2onnx.sources.locate import Located, locate
from ir2onnx.sources.renaming import Renaming, renaming_of
from irsource.archive import without_scratch_folders
from irsource.arrays import Array
from irsource.errors import Diagnostics, SourceError
from irsource.frontend import Interface, Observer, Program, ReadOptions
from irsource.gc_tuning import rare_collections
from onnxgen.frontend import Frontend

if TYPE_CHECKING:
    from ir2onnx.sources.dynamic_dims import DynamicProgram
    from onnxgen.building.builder import Builder
    from onnxgen.ir.graph import Value


@dataclass(frozen=True)
class OpenSource:
    """A program whose weights can still be read. `files` are those never to be overwritten.

    `program` and `dynamic` have the source's names. All else has those that `renaming` gives.
    """

    frontend: Frontend[Any]
    program: Program
    files: tuple[Path, ...]
    dynamic: DynamicProgram | None = None
    renaming: Renaming = field(default_factory=Renaming)
    last_logits: bool = False

    @property
    def interface(self) -> Interface:
        """The converted model's interface. The program's own lacks the dynamic dimensions."""
        return self.renaming.interface((self.dynamic or self.program).interface)

    @property
    def has_random_weights(self) -> bool:
        return any(stored.weight.state == "random" for stored in self.program.stored_weights())

    @cached_property
    def _last_positions(self) -> LastPositions:
        """What --last-logits cuts, by the source's names. Only a lowering shows it."""
        if not self.last_logits:
            return LastPositions({})
        from onnxgen.building.builder import Builder
        from onnxgen.passes.last_logits import position_axes

        builder = Builder(Diagnostics())
        outputs = replace(self, last_logits=False).lower(builder)
        return LastPositions(self.renaming.by_old_names(position_axes(builder.main, outputs)))

    @rare_collections()
    def lower(self, builder: Builder) -> dict[str, Value]:
        lower = partial(self.frontend.lowering().lower, self.program)
        sizes, names = builder.input_sizes, self.renaming
        builder.input_sizes = {(names.old(name), axis): n for (name, axis), n in sizes.items()}
        outputs = self.dynamic.lower(lower, builder)[0] if self.dynamic else lower(builder)
        for value in builder.main.inputs:
            value.label = value.label and names.new(value.label)
        builder.main.states = list(map(names.new, builder.main.states))
        outputs = names.by_new_names(outputs)
        if self.last_logits and not builder.diagnostics.errors:
            from onnxgen.passes.last_logits import keep_last_logits

            return keep_last_logits(builder, outputs)
        return outputs

    def described_sizes(self) -> list[dict[str, Any]]:
        """The dynamic dimensions, as `convert --json` lists them."""
        return self.dynamic.described(self.renaming) if self.dynamic else []

    def changes_sizes(self, inputs: Mapping[str, Array]) -> bool:
        """Whether these inputs give a dynamic dimension another size than the source has."""
        return bool(self.dynamic and self.dynamic.changes_sizes(self.renaming.by_old_names(inputs)))

    def at_source_sizes(self, inputs: Mapping[str, Array]) -> list[dict[str, Array]]:
        """The inputs that the interpreter makes of these: single rows, or padded sequences."""
        calls, run = [], self.frontend.interpreter().run

        def record(feeds: Mapping[str, Array]) -> dict[str, Array]:
            calls.append(self.renaming.by_new_names(feeds))
            return run(self.program, feeds, diagnostics=Diagnostics())

        sizes = self.dynamic.sizes if self.dynamic else ()
        interpret_dynamic(record, sizes, self.renaming.by_old_names(inputs))
        return calls

    def interpret(
        self,
        inputs: Mapping[str, Array],
        diagnostics: Diagnostics,
        *,
        observe: Observer | None = None,
        true_half: bool = False,
    ) -> dict[str, Array]:
        run = partial(
            self.frontend.interpreter().run,
            self.program,
            diagnostics=diagnostics,
            observe=observe and self._last_positions.observer(observe),
            true_half=true_half,
        )
        sizes, names = self.dynamic.sizes if self.dynamic else (), self.renaming
        outputs = interpret_dynamic(run, sizes, names.by_old_names(inputs))
        return names.by_new_names(self._last_positions.of_outputs(outputs))

    def cut_like_outputs(self, recorded: Mapping[str, Array]) -> dict[str, Array]:
        """Outputs that were recorded with the source, as --last-logits leaves them."""
        names = self.renaming
        return names.by_new_names(self._last_positions.of_outputs(names.by_old_names(recorded)))


def _frontend(source_format: str) -> Frontend[Any]:
    if source_format == "mil":
        import mil2onnx.frontend

        return mil2onnx.frontend.FRONTEND
    import relay2onnx.frontend

    return relay2onnx.frontend.FRONTEND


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
    # --input-shape takes an input by either name. One that is both is the source's.
    old_names = {new: old for old, new in options.rename.items() if new not in options.rename}
    shapes = {old_names.get(name, name): shape for name, shape in options.input_shape.items()}
    options = replace(options, weights=options.weights or located.weights, input_shape=shapes)
    frontend = _frontend(located.format)
    program = frontend.read(located.path, options, diagnostics)
    diagnostics.raise_errors()
    if without_scratch_folders(str(located.path)) != str(located.path):
        for text in {site.span.source for site in program.sites()}:
            text.name = without_scratch_folders(text.name)
    weights = [options.weights] if options.weights else []
    source = OpenSource(frontend, program, (given, *given.parents, *weights, *program.files))
    renaming = renaming_of(program, options.rename, diagnostics)
    source = _with_dynamic_dims(source, options, diagnostics)
    return replace(source, renaming=renaming, last_logits=options.last_logits)


def _with_dynamic_dims(
    source: OpenSource, options: ReadOptions, diagnostics: Diagnostics
) -> OpenSource:
    shapes = {name.removeprefix("%"): shape for name, shape in options.input_shape.items()}
    ports = source.interface.inputs
    has_static_batch = any(None not in port.shape[:1] for port in ports)
    if options.bulk and has_static_batch and all(port.is_feature for port in ports):
        options = replace(options, free=(*options.free, "batch"))
    if options.free:
        from ir2onnx.sources.dynamic_candidates import with_free_names

        shapes = with_free_names(source, options.free, shapes, diagnostics)
    if all(shapes.get(p.name, p.shape) == p.shape for p in ports):
        return source  # The reader has fixed what was asked.
    from ir2onnx.sources.dynamic_dims import find_dynamic

    dynamic = find_dynamic(source.program, source.lower, shapes, diagnostics)
    return replace(source, dynamic=dynamic)
