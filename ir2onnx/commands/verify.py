"""`ir2onnx verify`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import click

from ir2onnx.commands.explain import explained
from ir2onnx.commands.flags import Command, input_flags, path, provider_flag, source_flags
from ir2onnx.commands.reporting import Outcome, Reporter
from ir2onnx.options import EVERY_OUTPUT, Provider, Settings


def _numbers(
    context: click.Context, flag: click.Parameter, words: tuple[str, ...]
) -> dict[str, float]:
    numbers = {}
    for word in words:
        name, _, value = word.rpartition("=")
        try:
            numbers[name or EVERY_OUTPUT] = float(value)
        except ValueError:
            raise click.BadParameter(f"write a number or NAME=NUMBER, not `{word}`") from None
    return numbers


def _limit_flag(flag: str, metavar: str, text: str) -> Callable[[Command], Command]:
    return click.option(
        flag, metavar=f"[NAME=]{metavar}", multiple=True, callback=_numbers, help=text
    )


@click.command(short_help="Check a conversion, and name the line where it goes wrong.")
@click.argument("source", metavar="SOURCE", type=path)
@click.argument("model", metavar="[MODEL.onnx]", type=path, required=False)
@input_flags
@click.option("--expected", type=path, metavar="OUT.npz", help="Recorded outputs, by name.")
@provider_flag()
@_limit_flag("--rtol", "R", "Relative tolerance, of every output or of one. Repeatable.")
@_limit_flag("--atol", "A", "Absolute tolerance, likewise.")
@_limit_flag("--min-snr", "DB", "Least signal-to-noise ratio, likewise.")
@click.option("--junit", type=path, metavar="FILE", help="Write a JUnit XML report.")
@click.option("--html", type=path, metavar="FILE", help="Write a page that plots the error.")
@source_flags
@click.pass_obj
def verify(
    reporter: Reporter,
    source: Path,
    model: Path | None,
    inputs: Path | None,
    input_files: dict[str, str],
    expected: Path | None,
    provider: Provider,
    rtol: dict[str, float],
    atol: dict[str, float],
    min_snr: dict[str, float],
    junit: Path | None,
    html: Path | None,
    settings: Settings,
    explain: bool,
) -> Outcome:
    """Compare a conversion of SOURCE, or MODEL.onnx, with the NumPy interpreter or a recording.

    Without inputs, seeded samples are used. Tolerances follow the model's precision. On a failure,
    the exit status is 1, and the first source value that diverges is named with its line.
    """
    from ir2onnx.parity.check import check
    from ir2onnx.parity.junit_report import errors_to_junit
    from ir2onnx.parity.request import Request
    from ir2onnx.parity.tolerances import Limits

    with errors_to_junit(junit, source, []):  # `check` reports the later ones.
        limits = Limits(rtol, atol, min_snr)
        request = Request(
            source, model, settings, provider, limits, inputs, expected, junit, html, input_files
        )
    result = check(request, reporter.diagnostics, reporter.progress)
    outcome = Outcome(dict(result.document()), result.lines(), status=0 if result.ok else 1)
    return explained(outcome, result.decisions if explain else None)
