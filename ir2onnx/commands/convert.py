"""`ir2onnx convert`."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from ir2onnx.commands.explain import explained
from ir2onnx.commands.flags import budget_flag, path, source_flags
from ir2onnx.commands.output_names import distinct_stems, make_folder, stem_of
from ir2onnx.commands.reporting import Outcome, Reporter
from ir2onnx.commands.several import each_source
from ir2onnx.commands.sizes_text import size_text
from ir2onnx.formatting import bytes_text, counted, names_text, shape_text, table
from ir2onnx.options import Settings
from ir2onnx.progress import Progress
from irsource.errors import Diagnostics, SourceError

_PORTS_SHOWN = 12
_NOTABLE_BYTES = 10**7


@click.command(short_help="Convert a Core ML model or a Relay text to ONNX.")
@click.argument("sources", metavar="SOURCE...", type=path, nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    type=path,
    metavar="MODEL.onnx",
    help="Default: the source's name, in the current folder. A folder for several sources.",
)
@budget_flag
@source_flags
@click.pass_obj
def convert(
    reporter: Reporter,
    sources: Sequence[Path],
    output: Path | None,
    settings: Settings,
    explain: bool,
) -> Outcome:
    """Convert SOURCE to ONNX, or several sources into the folder that -o names.

    SOURCE is an .mlmodelc, an .mlpackage, an .mlmodel, a MIL or Relay text, or an archive of one.
    """
    if len(sources) == 1:
        output = output or Path(f"{stem_of(sources[0])}.onnx")
        return _one(sources[0], output, settings, explain, reporter.diagnostics, reporter.progress)
    from ir2onnx.output_files import check_output

    hint = "write -o FOLDER for several sources, or SOURCE -o MODEL.onnx for one"
    if output is None:
        raise SourceError(f"{len(sources)} sources are given, but no folder for them", hint=hint)
    make_folder(output, "-o", [".onnx"], hint)
    stems = distinct_stems(sources, without_dots=len(settings.functions) > 1)

    def work(source: Path, diagnostics: Diagnostics, progress: Progress) -> Outcome:
        model = output / f"{stems[source]}.onnx"
        check_output(model, sources)
        return _one(source, model, settings, explain, diagnostics, progress)

    return each_source(reporter, list(stems), work, _files_text)


def _one(
    source: Path,
    output: Path,
    settings: Settings,
    explain: bool,
    diagnostics: Diagnostics,
    progress: Progress,
) -> Outcome:
    start = time.perf_counter()
    from ir2onnx.conversion import convert_path

    conversion = convert_path(source, output, settings, diagnostics, progress)
    document = asdict(conversion) | {"seconds": round(time.perf_counter() - start, 3)}
    del document["decisions"]
    return explained(
        Outcome(document, _summary(document)), conversion.decisions if explain else None
    )


def _files_text(report: Mapping[str, Any]) -> str:
    return f"{' and '.join(report['files'])}: {bytes_text(report['bytes'])}"


def _summary(report: Mapping[str, Any]) -> list[str]:
    fusions = ", ".join(f"{count} {kind}" for kind, count in report["fusions"].items())
    weights = ", random weights" if report["random_weights"] else ""
    return [
        f"wrote {_files_text(report)} in {report['seconds']:.1f} s",
        *table([*_port_rows("input", report["inputs"]), *_port_rows("output", report["outputs"])]),
        *(f"  size    {size['name']}: {size_text(size)}" for size in report["sizes"]),
        f"  fused   {fusions.replace('_', ' ') or 'nothing'}",
        *_weight_lines(report["weights"]),
        *_accuracy_lines(report["accuracy"]),
        f"  model   {counted(report['nodes'], 'node')}, opset {report['opset']}, "
        f"target {report['target']}, precision {report['precision']}{weights}",
        _runtime_line(report["runtime"]),
        *(f"hint: {hint}" for hint in report["hints"]),
    ]


def _runtime_line(runtime: Mapping[str, Any]) -> str:
    line = f"  needs   ONNX Runtime {runtime['oldest']} or later"
    older = f"; for {runtime['oldest_with_flags']}, convert with {' '.join(runtime['flags'])}"
    return line + older * bool(runtime["flags"])


def _weight_lines(counts: Mapping[str, int]) -> list[str]:
    facts = [f"{counts['packed']} packed at run time"] if counts["packed"] else []
    if counts["expanded"]:
        size = bytes_text(counts["expanded_bytes"])
        facts.append(f"{counts['expanded']} expanded at load, to {size}")
    if counts["expanded"] or counts["peak_bytes"] - counts["weight_bytes"] >= _NOTABLE_BYTES:
        facts.append(f"about {bytes_text(counts['peak_bytes'])} at the peak of loading")
    return [f"  weights {'; '.join(facts)}"] if facts else []


def _accuracy_lines(accuracy: Mapping[str, Any] | None) -> list[str]:
    if accuracy is None:
        return []
    name, worst = min(accuracy["snr_db"].items(), key=lambda item: item[1])
    of_output = f" for `{name}`, the worst output," if len(accuracy["snr_db"]) > 1 else ""
    kept, speedup = accuracy["float_layers"], accuracy["speedup"]
    layers = counted(len(kept) + accuracy["reduced_layers"], "layer")
    return [
        f"  reached {worst:.1f} dB{of_output} "
        f"on {counted(accuracy['held_out_samples'], 'held-out sample')}, "
        f"after fitting on {accuracy['fitting_samples']}",
        f"  float   {len(kept)} of {layers}" + (f": {names_text(kept)}" if kept else ""),
        *([f"  speed   {speedup:.2f} times that of fp32 on this machine"] if speedup else []),
    ]


def _port_rows(role: str, ports: Sequence[Mapping[str, Any]]) -> list[tuple[str, str, str]]:
    rows = [(role, port["name"], f"{port['dtype']} {shape_text(port['shape'])}") for port in ports]
    rest = len(rows) - _PORTS_SHOWN
    return [*rows[:_PORTS_SHOWN], (role, f"and {rest} more", "")] if rest > 1 else rows
