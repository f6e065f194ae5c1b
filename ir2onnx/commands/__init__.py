"""The command line. Each command imports its machinery when it runs, so `--help` is quick."""

from __future__ import annotations

from collections.abc import Sequence

import click

from ir2onnx import __version__
from ir2onnx.commands.bench import bench
from ir2onnx.commands.convert import convert
from ir2onnx.commands.inspect import inspect
from ir2onnx.commands.launch import launch
from ir2onnx.commands.run import run
from ir2onnx.commands.verify import verify


@click.group(commands=[convert, run, verify, inspect, bench])
@click.version_option(__version__, message="ir2onnx %(version)s")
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
