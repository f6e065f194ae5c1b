"""The command line. Each command imports its machinery when it runs, so `--help` is quick."""

from __future__ import annotations

from collections.abc import Sequence

import click

from ir2onnx.commands.bench import bench
from ir2onnx.commands.convert import convert
from ir2onnx.commands.inspect import inspect
from ir2onnx.commands.launch import launch
from ir2onnx.commands.run import run
from ir2onnx.commands.verify import verify


def _show_version(context: click.Context, flag: click.Parameter, wanted: bool) -> None:
    if wanted:
        from importlib.metadata import distributions

        versions = (found.version for found in distributions(name="ir2onnx"))
        click.echo(f"ir2onnx {next(versions, '(not installed)')}")
        context.exit()


@click.group(commands=[convert, run, verify, inspect, bench])
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version and exit.",
)
def group() -> None:
    """Compile Core ML programs (MIL) and TVM Relay text to fast, checked ONNX.

    Exit status: 0 done, 1 a parity check failed, 2 bad input or usage, 3 a bug in ir2onnx.
    """


def main(words: Sequence[str] | None = None) -> int:
    return launch(group, "ir2onnx", words)


def mil_main(words: Sequence[str] | None = None) -> int:
    return launch(convert, "mil2onnx", words)


def relay_main(words: Sequence[str] | None = None) -> int:
    return launch(convert, "relay2onnx", words)
