"""What a source holds, found without converting it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from ir2onnx.error_handling import place_of
from ir2onnx.metadata import describe_outputs, describe_port, describe_states
from ir2onnx.options import Settings
from ir2onnx.output_files import check_output
from ir2onnx.results import DynamicSize, Input, Inspection, OperatorPlace, Output, State, Weights
from ir2onnx.sources.dynamic_candidates import dynamic_candidates
from ir2onnx.sources.frontends import OpenSource, read_located
from ir2onnx.sources.locate import Located
from ir2onnx.sources.save_weights import export_weights
from ir2onnx.sources.values import TensorType, WatchedSource, declared_type, listed_values
from ir2onnx.sources.weight_summary import summed_weights
from irsource.errors import Diagnostics, SourceError
from irsource.frontend import ReadOptions, Site, StoredWeight
from onnxgen.options import CompileOptions


def inspect_source(
    path: Path,
    located: Located,
    settings: Settings,
    diagnostics: Diagnostics,
    export: Path | None,
    with_values: bool,
) -> Inspection:
    options = settings.read_options()
    if options.missing_weights == "error":
        options = replace(options, missing_weights="keep")
    source = read_located(path, located, options, diagnostics)
    program, interface = source.program, source.interface
    if export:
        check_output(export, source.files)
        weights = source.frontend.exported_weights(program, not settings.compile.expand_weights)
        export_weights(export, weights, diagnostics)
    whole = _with_all_weights(source, path, located, options)
    watched = WatchedSource(whole or source)
    freeable = dynamic_candidates(watched) if whole else []
    inputs = [
        describe_port(port) | {"dtype": port.dtype.name, "shape": list(port.shape)}
        for port in interface.inputs
    ]
    report: Inspection = {
        "format": program.format,
        "model_type": program.model_type,
        "function": program.function,
        "functions": list(program.functions),
        "inputs": cast(list[Input], inputs),
        "freeable": cast(list[DynamicSize], freeable),
        "outputs": _outputs(source, watched.outputs),
        "states": cast(list[State], describe_states(interface)),
        "labels": list(interface.labels),
        "about": dict(interface.about),
        "operators": dict(Counter(sorted(site.op for site in program.sites())).most_common()),
        "weights": _weights(program.stored_weights()),
        "unsupported": _places(source.frontend.lowering().unsupported(program)),
        "unchecked": _places(source.frontend.interpreter().unsupported(program)),
    }
    if with_values:
        report["values"] = listed_values(source, whole)
    return report


def _with_all_weights(
    source: OpenSource, path: Path, located: Located, options: ReadOptions
) -> OpenSource | None:
    """Lowering needs the weights, but random ones will do for those that are missing."""
    if all(stored.weight.state != "absent" for stored in source.program.stored_weights()):
        return source
    with suppress(SourceError):
        made_up = replace(options, missing_weights="random")
        return read_located(path, located, made_up, Diagnostics())
    return None


def _outputs(source: OpenSource, inferred: Mapping[str, TensorType]) -> list[Output]:
    """A source that cannot be lowered has at most the types that it declares."""
    types = inferred or {v.site.name: declared_type(v) for v in source.program.declared_values()}
    outputs = []
    for output in describe_outputs(source.interface):
        dtype, shape = types.get(output["name"], (None, None))
        outputs.append(cast(Output, {**output, "dtype": dtype, "shape": shape}))
    return outputs


def _weights(weights: Sequence[StoredWeight]) -> Weights:
    sizes = [(w.compression or w.weight.dtype.name, w.weight.stored_bytes) for w in weights]
    missing = [stored.name for stored in weights if stored.weight.state != "stored"]
    return summed_weights(sizes, missing, _packed_on)


def _packed_on(form: str) -> list[str]:
    """The targets with kernels for this form. Whether a layer fits them shows when compiling."""
    if form in np.sctypeDict:  # A plain tensor. The passes take longer to import than all the rest.
        return []
    from onnxgen.pipeline import BACKENDS, backend_of

    return [name for name in BACKENDS if backend_of(CompileOptions(target=name)).packs(form)]


def _places(sites: Sequence[Site]) -> list[OperatorPlace]:
    return [{"op": site.op, **place_of(site.span)} for site in sites]
