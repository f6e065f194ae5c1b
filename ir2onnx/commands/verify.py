"""`ir2onnx verify`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from ir2onnx.commands.flags import Command, input_flags, path, provider_flag, source_flags
from ir2onnx.commands.reporting import Outcome, Reporter
from ir2onnx.options import EVERY_OUTPUT, Provider, Settings
from irsource.errors import SourceError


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


class _JUnitCommand(click.Command):
    """A command that also writes the errors of its own flags to the file that `--junit` names."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, list(args))
        except (click.UsageError, SourceError) as error:
            lenient = click.Context(self, resilient_parsing=True, ignore_unknown_options=True)
            super().parse_args(lenient, args)
            _report(error, lenient.params)
            raise

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SourceError as error:
            _report(error, ctx.params)
            raise


def _report(error: Exception, flags: Mapping[str, Any]) -> None:
    from ir2onnx.parity.junit_report import write_error

    if isinstance(error, click.UsageError):
        error = SourceError(error.format_message())
    if junit := flags.get("junit"):
        paths = flags.get("paths") or ()
        write_error(junit, next(iter(paths), Path()), paths, error)


@click.command(
    cls=_JUnitCommand, short_help="Check a conversion, and name the line where it goes wrong."
)
@click.argument(
    "paths", metavar="SOURCE [MODEL.onnx | SOURCE...]", type=path, nargs=-1, required=True
)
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
    paths: Sequence[Path],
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
    Several sources are checked one after the other, with the same flags; --html is then a folder.
    """
    from ir2onnx.commands.verify_sources import verify_one, verify_several
    from ir2onnx.parity.request import Request
    from ir2onnx.parity.tolerances import Limits

    source = paths[0]
    model = paths[1] if len(paths) == 2 and _is_model(paths[1]) else None
    limits = Limits(rtol, atol, min_snr)
    request = Request(
        source, model, settings, provider, limits, inputs, expected, junit, html, input_files
    )
    if model or len(paths) == 1:
        return verify_one(request, reporter, explain)
    return verify_several(request, paths, reporter, explain)


def _is_model(path: Path) -> bool:
    """Whether the second of two arguments is an ONNX file, by its name or by its content."""
    from ir2onnx.sources.detect import kind_of

    with suppress(SourceError, OSError):
        return path.suffix.lower() == ".onnx" or (path.is_file() and kind_of(path) == "onnx")
    return False
