"""`ir2onnx bench`."""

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
from ir2onnx.formatting import bytes_text, counted, shape_text, table
from ir2onnx.options import Provider, SessionOptions, Settings


@click.command(short_help="Measure a model's time and memory.")
@click.argument("source", metavar="SOURCE_OR_ONNX", type=path)
@input_flags
@provider_flag()
@threads_flag
@click.option(
    "--runs", type=click.IntRange(1), metavar="N", help="Timed runs. Default: a few seconds' worth."
)
@budget_flag
@source_flags
@click.pass_obj
def bench(
    reporter: Reporter,
    source: Path,
    inputs: Path | None,
    input_files: dict[str, str],
    provider: Provider,
    threads: int | None,
    runs: int | None,
    settings: Settings,
    explain: bool,
) -> Outcome:
    """Measure the time and peak memory of a model, and find its costliest source lines.

    A source is also timed against its literal translation, in turns.
    """
    from ir2onnx.benchmark.measure import measure
    from ir2onnx.inputs.files import inputs_for
    from ir2onnx.opening import open_runner

    options = SessionOptions(provider, threads, spinning=False)
    with open_runner(source, settings, options, reporter.diagnostics, reporter.progress) as runner:
        feeds = inputs_for(runner, inputs, input_files, reporter.diagnostics)
        report = measure(
            runner, feeds, settings, options, runs, reporter.diagnostics, reporter.progress
        )
        return explained(Outcome(report, _summary(report)), runner.decisions if explain else None)


def _summary(report: Mapping[str, Any]) -> list[str]:
    shapes = [f"{name} {shape_text(shape)}" for name, shape in report["input_shapes"].items()]
    threads = f" with {counted(report['threads'], 'thread')}" if report["threads"] else ""
    peak = report["peak_memory_bytes"]
    rows = [("inputs", ", ".join(shapes[:4]) + ", ..." * (len(shapes) > 4) or "none")]
    rows.append(("time", _spread(report["milliseconds"])))
    if report["speedup"]:
        rows.append(("literal", _spread(report["literal_milliseconds"])))
        rows.append(("speed-up", f"{report['speedup']:.2f} times the literal translation"))
    rows.append(
        ("memory", f"{bytes_text(peak)} at the peak of a fresh process" if peak else "not measured")
    )
    costs = [
        (
            f"{cost['share']:4.0%}",
            f"line {cost['line']}" if cost["line"] else "",
            cost["value"],
            ", ".join(cost["operators"]),
        )
        for cost in report["costliest"]
    ]
    return [
        f"{counted(report['runs'], 'run')} on {report['provider']}{threads}",
        *table(rows),
        *(["costliest", *table(costs)] if costs else []),
    ]


def _spread(times: Mapping[str, float]) -> str:
    return f"median {times['median']:.4g} ms, 80% within {times['p10']:.4g} to {times['p90']:.4g}"
