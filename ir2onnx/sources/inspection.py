"""What a source holds, found without converting it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ir2onnx.error_handling import place_of
from ir2onnx.metadata import describe_outputs, describe_port, describe_states
from ir2onnx.options import Settings
from ir2onnx.output_files import check_output
from ir2onnx.results import Inspection
from ir2onnx.sources.dynamic_candidates import dynamic_candidates
from ir2onnx.sources.frontends import OpenSource, open_source
from ir2onnx.sources.save_weights import export_weights
from irsource.errors import Diagnostics, SourceError
from irsource.frontend import ReadOptions, Site, StoredWeight
from onnxgen.options import CompileOptions
from onnxgen.pipeline import BACKENDS, backend_of


def inspect_source(
    path: Path, settings: Settings, diagnostics: Diagnostics, export: Path | None = None
) -> Inspection:
    options = settings.read_options()
    if options.missing_weights == "error":
        options = replace(options, missing_weights="keep")
    with open_source(path, options, diagnostics) as source:
        program, interface = source.program, source.interface
        if export:
            check_output(export, source.files)
            weights = source.frontend.exported_weights(program, not settings.compile.expand_weights)
            export_weights(export, weights, diagnostics)
        operators = Counter(site.op for site in program.sites())
        return {
            "format": program.format,
            "function": program.function,
            "functions": list(program.functions),
            "inputs": [
                describe_port(port) | {"dtype": port.dtype.name, "shape": list(port.shape)}
                for port in interface.inputs
            ],
            "freeable": _candidates(source, path, options),
            "outputs": describe_outputs(interface),
            "states": describe_states(interface),
            "labels": list(interface.labels),
            "about": dict(interface.about),
            "operators": dict(sorted(operators.items(), key=lambda pair: (-pair[1], pair[0]))),
            "weights": _weights(program.stored_weights()),
            "unsupported": _places(source.frontend.lowering().unsupported(program)),
            "unchecked": _places(source.frontend.interpreter().unsupported(program)),
        }


def _candidates(source: OpenSource, path: Path, options: ReadOptions) -> list[dict[str, Any]]:
    """Lowering needs the weights, but random ones will do for those that are missing."""
    if all(stored.weight.state != "absent" for stored in source.program.stored_weights()):
        return dynamic_candidates(source)
    made_up = replace(options, missing_weights="random")
    with suppress(SourceError), open_source(path, made_up, Diagnostics()) as whole:
        return dynamic_candidates(whole)
    return []


def _weights(weights: Sequence[StoredWeight]) -> dict[str, Any]:
    forms: dict[str, list[int]] = {}
    for stored in weights:
        form = stored.compression or stored.weight.dtype.name
        forms.setdefault(form, []).append(stored.weight.stored_bytes)
    return {
        "count": len(weights),
        "bytes": sum(map(sum, forms.values())),
        "forms": [
            {"form": form, "count": len(sizes), "bytes": sum(sizes), "packed_on": _packed_on(form)}
            for form, sizes in sorted(forms.items(), key=lambda pair: -sum(pair[1]))
        ],
        "missing": [stored.name for stored in weights if stored.weight.state != "stored"],
    }


def _packed_on(form: str) -> list[str]:
    """The targets with kernels for this form. Whether a layer fits them shows when compiling."""
    return [name for name in BACKENDS if backend_of(CompileOptions(target=name)).packs(form)]


def _places(sites: Sequence[Site]) -> list[dict[str, Any]]:
    return [{"op": site.op, **place_of(site.span)} for site in sites]
