"""`ir2onnx run`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from ir2onnx.commands.explain import explained
from ir2onnx.commands.flags import (
    budget_flag,
    input_flags,
    path,
    provider_flag,
    source_flags,
    threads_flag,
)
from ir2onnx.commands.reporting import Outcome, Reporter
from ir2onnx.formatting import shape_text, table
from ir2onnx.options import Provider, SessionOptions, Settings
from irsource.errors import SourceError


@click.command(short_help="Run a source or an ONNX model once.")
@click.argument("source", metavar="SOURCE_OR_ONNX", type=path)
@input_flags
@click.option(
    "-o",
    "--output",
    type=path,
    metavar="OUT.npz",
    help="Save the outputs, also as OUT.csv, or an image as OUT.png.",
)
@provider_flag("reference")
@threads_flag
@budget_flag
@source_flags
@click.pass_obj
def run(
    reporter: Reporter,
    source: Path,
    inputs: Path | None,
    input_files: dict[str, str],
    output: Path | None,
    provider: Provider,
    threads: int | None,
    settings: Settings,
    explain: bool,
) -> Outcome:
    """Run a source or an ONNX model once, and summarise its outputs.

    Without inputs, seeded samples are used. The provider `reference` is the NumPy interpreter.
    With --input NAME=FOLDER, it runs once for each picture there, and prints a line for each.
    """
    from ir2onnx.commands.array_summary import describe_array, top_labels
    from ir2onnx.commands.run_folder import folder_input, run_folder
    from ir2onnx.commands.run_table import run_table, save_table
    from ir2onnx.commands.save_picture import FORMATS, save_picture
    from ir2onnx.inputs.files import inputs_for
    from ir2onnx.inputs.tables import SUFFIXES, WORKBOOKS, is_table
    from ir2onnx.opening import open_runner
    from ir2onnx.output_files import check_output, save_npz

    diagnostics, options = reporter.diagnostics, SessionOptions(provider, threads)
    if output and output.suffix.lower() in WORKBOOKS:
        raise SourceError(
            f"ir2onnx cannot write the workbook {output}",
            hint=f"write -o {output.with_suffix('.csv')}, which a spreadsheet opens",
        )
    rows = inputs if is_table(inputs) else None
    with open_runner(
        source, settings, options, diagnostics, reporter.progress, bulk=bool(rows)
    ) as runner:
        if folder := folder_input(runner, inputs, input_files, diagnostics):
            outcome = run_folder(reporter, runner, folder, output, provider)
            return explained(outcome, runner.decisions if explain else None)
        if output:
            given = [source, *filter(None, [inputs]), *map(Path, input_files.values())]
            check_output(output, [*given, *runner.files])
        reporter.progress("running")
        if rows:
            feeds, results = {}, run_table(runner, rows, input_files, diagnostics)
        else:
            feeds = inputs_for(runner, inputs, input_files, diagnostics)
            results = runner.step(feeds, diagnostics)
        if output and output.suffix.lower() in FORMATS:
            save_picture(output, results, runner.interface, diagnostics)
        elif output and output.suffix.lower() in SUFFIXES:
            save_table(output, results, runner.interface.labels)
        elif output:
            save_npz(output, results.items())
        document = {
            "provider": provider,
            "sampled": bool(feeds) and not (inputs or input_files),
            "inputs": [describe_array(name, array) for name, array in feeds.items()],
            "outputs": [describe_array(name, array) for name, array in results.items()],
            "top": top_labels(runner.interface.labels, results),
            "file": output and str(output),
        }
        decisions = runner.decisions if explain else None
    return explained(Outcome(document, _summary(document)), decisions)


def _summary(report: Mapping[str, Any]) -> list[str]:
    inputs = " with seeded sample inputs" if report["sampled"] else ""
    rows = [_row("input", array) for array in report["inputs"][:8]]
    if len(report["inputs"]) > len(rows):
        rows.append(("input", f"and {len(report['inputs']) - len(rows)} more", "", ""))
    return [
        f"ran on {report['provider']}{inputs}",
        *table([*rows, *(_row("output", array) for array in report["outputs"])]),
        *table(("label ", f"{top['score']:.4f}", str(top["label"])) for top in report["top"]),
        *([f"wrote {report['file']}"] if report["file"] else []),
    ]


def _row(role: str, array: Mapping[str, Any]) -> tuple[str, str, str, str]:
    from ir2onnx.commands.array_summary import values_text

    return role, array["name"], f"{array['dtype']} {shape_text(array['shape'])}", values_text(array)
