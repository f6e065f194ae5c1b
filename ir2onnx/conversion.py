"""From an open source to an ONNX file, and the report of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import numpy as np
import onnx

from ir2onnx.advice import (
    cache_hints,
    portability_hints,
    speed_hints,
    warn_of_chosen_target,
    warn_of_data_file,
    warn_of_load_peak,
    warn_of_quantize,
)
from ir2onnx.error_handling import place_of
from ir2onnx.metadata import write_metadata
from ir2onnx.options import Settings
from ir2onnx.output_files import check_output
from ir2onnx.progress import Progress, silent
from ir2onnx.sources.frontends import OpenSource, open_source
from ir2onnx.sources.functions import check_shared_states, function_paths
from irsource.errors import Diagnostics, SourceError
from irsource.frontend import Port, Program
from irsource.gc_tuning import rare_collections
from irsource.paths import NOT_UTF8, native_path
from onnxgen.analysis.input_sizes import equal_input_sizes
from onnxgen.building.builder import Builder
from onnxgen.calibration.samples import Samples
from onnxgen.compiler import Compiled, compile_graph
from onnxgen.ir.dtypes import F32
from onnxgen.options import CompileOptions
from onnxgen.output import data_file, metadata_file
from onnxgen.output.data_file import data_path
from onnxgen.output.metadata_file import described
from onnxgen.output.writer import write_together
from onnxgen.pipeline import backend_of
from onnxgen.targets.backend import Backend
from onnxgen.targets.releases import release_text, requirement_of

# Quantized weights that would take more than this in fp32 make `cpu` the default target.
MOST_EXPANDED_BYTES = 10**9


@dataclass(frozen=True)
class Conversion:
    """Plain data, under the keys of `convert --json`."""

    format: str
    function: str
    files: list[str]
    bytes: int
    target: str
    precision: str
    opset: int
    nodes: int
    random_weights: bool
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]
    sizes: list[dict[str, Any]]
    fusions: dict[str, int]
    weights: dict[str, int]
    accuracy: dict[str, Any] | None
    hints: list[str]
    runtime: dict[str, Any]
    decisions: list[dict[str, Any]]


def compile_source(
    source: OpenSource,
    options: CompileOptions,
    diagnostics: Diagnostics,
    progress: Progress = silent,
) -> Compiled:
    progress("translating")
    builder = Builder(diagnostics)
    outputs = source.lower(builder)
    diagnostics.raise_errors()
    if equal := equal_input_sizes(builder.main):
        builder = Builder(diagnostics)
        builder.input_sizes = equal
        outputs = source.lower(builder)
    samples = _calibration_samples(source, options, diagnostics, progress)
    progress("optimising")
    compiled = compile_graph(builder, outputs, options, samples)
    warn_of_quantize(compiled, options, diagnostics)
    if compiled.backend.has_optional_inputs:
        _add_defaults(compiled.model.graph, source.interface.inputs)
    return compiled


def _calibration_samples(
    source: OpenSource, options: CompileOptions, diagnostics: Diagnostics, progress: Progress
) -> Samples | None:
    if options.calibrate is None or not options.is_lossy:
        return None
    # Only these conversions need ONNX Runtime, which is slow to import.
    from ir2onnx.calibration.reading import read_samples
    from ir2onnx.calibration.running import RuntimeSamples

    ports = source.interface.inputs
    samples = read_samples(options.calibrate, ports, source.renaming, diagnostics, progress)
    return RuntimeSamples(samples, ports, progress)


def _add_defaults(graph: onnx.GraphProto, ports: Sequence[Port]) -> None:
    """In ONNX an input is optional if an initializer has its name."""
    optional = {port.name: port for port in ports if port.has_initializer}
    for value in graph.input:
        if port := optional.get(value.name):
            shape = port.default_shape or [size or 1 for size in port.shape]
            default = np.full(shape, port.default_value, described(value)["dtype"])
            graph.initializer.append(onnx.numpy_helper.from_array(default, value.name))


def metadata_of(
    source: OpenSource,
    options: CompileOptions,
    compiled: Compiled,
    siblings: Mapping[str, str] | None = None,
) -> dict[str, str]:
    return write_metadata(
        source.program,
        source.interface,
        options,
        precision=compiled.precision,
        random_weights=source.has_random_weights,
        split=compiled.split_states,
        siblings=siblings,
        renamed=source.renaming.names,
        last_logits=source.last_logits,
        label_indices=compiled.label_indices,
        memory=asdict(compiled.memory),
        accuracy=asdict(compiled.accuracy) if compiled.accuracy else None,
    )


def _repeatable_rounding(options: CompileOptions) -> AbstractContextManager[object]:
    """NumPy's products vary in their last bit with the number of threads, and int8 codes would."""
    if not options.quantize:
        return nullcontext()
    from threadpoolctl import threadpool_limits

    return cast("AbstractContextManager[object]", threadpool_limits(1, "blas"))


def convert_source(
    source: OpenSource,
    options: CompileOptions,
    output: Path,
    diagnostics: Diagnostics,
    progress: Progress = silent,
    *,
    sync: bool = True,
    others: Sequence[OpenSource] = (),
) -> Conversion:
    """`others` are more functions of the model, whose files share the data file of `output`."""
    sources = [source, *others]
    programs = [each.program for each in sources]
    check_shared_states(programs)
    if others and options.calibrate is not None:
        raise SourceError(
            "--calibrate takes one function, since each has inputs of its own",
            hint="convert the functions one at a time, or leave out --calibrate",
        )
    paths = function_paths(programs, output)
    for path in *paths, data_path(output):
        check_output(path, source.files)
    backend = backend_of(options)
    for path in map(metadata_file.path_of, paths if backend.has_metadata_file else ()):
        check_output(path, source.files)
        if path.exists() and not metadata_file.is_ours(path):
            raise SourceError(
                f"the model's metadata would overwrite {path}, which ir2onnx did not write",
                hint="give the output another name, or move that file",
            )
    names = {program.function: path.name for program, path in zip(programs, paths, strict=True)}
    with _repeatable_rounding(options):
        results = [compile_source(each, options, diagnostics, progress) for each in sources]
    exports = {
        path: (result, metadata_of(each, options, result, names if others else None))
        for path, each, result in zip(paths, sources, results, strict=True)
    }
    progress("writing")
    try:
        with _repeatable_rounding(options):  # Weights are computed as they are written.
            files = write_together(
                exports,
                partial(progress, "writing"),
                sync=sync,
                prefers_one_file=backend.prefers_one_file,
                has_metadata_file=backend.has_metadata_file,
            )
    except OSError as error:
        error.filename = str(output)  # Rather than the draft beside it.
        raise
    data = files[-1] if files[-1].suffix == ".data" and files[-1] not in paths else None
    if data and backend.prefers_one_file:
        warn_of_data_file(data, options, diagnostics)
    if data and data != data_path(output):
        diagnostics.warn(
            f"{data_path(output)} is in use by another model or program, so it was kept, "
            f"and the new weights are in {data}",
            hint="ship that file with the model",
        )
    program, compiled = source.program, results[0]
    graph = compiled.model.graph
    return Conversion(
        format=program.format,
        function=program.function,
        files=[str(file) for file in files],
        bytes=sum(file.stat().st_size for file in files),
        target=options.target,
        precision=compiled.precision,
        opset=compiled.opset,
        nodes=len(graph.node),
        random_weights=source.has_random_weights,
        inputs=[described(value) for value in graph.input],
        outputs=[described(value) for value in graph.output],
        sizes=source.described_sizes(),
        fusions=dict(compiled.fusions),
        weights=asdict(compiled.packing) | asdict(compiled.memory),
        accuracy=asdict(compiled.accuracy) if compiled.accuracy else None,
        hints=[
            *speed_hints(compiled),
            *cache_hints(program, compiled, options),
            *portability_hints(compiled, options),
        ],
        runtime=_runtime(compiled),
        decisions=[decision for result in results for decision in _decisions(result)],
    )


@rare_collections()
def convert_path(
    path: Path,
    output: Path,
    settings: Settings,
    diagnostics: Diagnostics,
    progress: Progress = silent,
) -> Conversion:
    check_output(output, [path])
    if NOT_UTF8.search(output.name):  # A model holds the name of its data file as text.
        raise SourceError(f"the name {output.name} is not valid UTF-8", hint="give another with -o")
    progress("reading")
    each = [replace(settings, functions=(name,)) for name in settings.functions] or [settings]
    with ExitStack() as cleanup:
        source, *others = (
            cleanup.enter_context(open_source(path, one.read_options(), diagnostics))
            for one in each
        )
        options = _options_for([source, *others], settings, diagnostics)
        conversion = convert_source(source, options, output, diagnostics, progress, others=others)
    warn_of_load_peak(conversion.weights, options, diagnostics)
    return conversion


def _options_for(
    sources: Sequence[OpenSource], settings: Settings, diagnostics: Diagnostics
) -> CompileOptions:
    """Without --target, weights that are too large to expand stay packed, which takes `cpu`."""
    options = settings.compile_options()
    if settings.chose_target or options.expand_weights:
        return options
    packing = replace(options, target="cpu")
    size = max(_packable_fp32_bytes(source.program, backend_of(packing)) for source in sources)
    if size <= MOST_EXPANDED_BYTES:
        return options
    warn_of_chosen_target(size, diagnostics)
    return packing


def _packable_fp32_bytes(program: Program, backend: Backend) -> int:
    weights = (each.weight for each in program.stored_weights() if backend.packs(each.compression))
    return sum(weight.size * F32.itemsize for weight in weights if weight.dtype.kind in "iu")


def converted_model(
    path: Path, output: Path | None, settings: Settings, diagnostics: Diagnostics
) -> onnx.ModelProto:
    if output:
        convert_path(path, output, settings, diagnostics)
        return onnx.load(output, format="protobuf", load_external_data=False)
    if settings.functions[1:]:
        raise SourceError("several functions make several files", hint="give an `output`")
    with TemporaryDirectory(prefix="ir2onnx-") as scratch:
        draft = Path(scratch, "model.onnx")
        convert_path(path, draft, settings, diagnostics)
        model = onnx.load(native_path(draft))
    onnx.helper.set_model_props(
        model, {e.key: e.value for e in model.metadata_props if e.key != data_file.KEY}
    )
    return model


def fusion_decisions(
    path: Path, settings: Settings, diagnostics: Diagnostics
) -> list[dict[str, Any]]:
    with open_source(path, settings.read_options(), diagnostics) as source:
        options = _options_for([source], settings, diagnostics)
        return _decisions(compile_source(source, options, diagnostics))


def _decisions(compiled: Compiled) -> list[dict[str, Any]]:
    return [
        {
            "fusion": decision.fusion,
            "made": decision.reason is None,
            "reason": decision.reason,
            "value": decision.site and decision.site.name,
            **place_of(decision.site.span if decision.site else None),
        }
        for decision in compiled.decisions
    ]


def _runtime(compiled: Compiled) -> dict[str, Any]:
    needed = requirement_of(compiled.model, compiled.backend.oldest_release)
    return {
        "oldest": release_text(needed.release),
        "flags": list(needed.flags),
        "oldest_with_flags": release_text(needed.oldest_with_flags),
    }
