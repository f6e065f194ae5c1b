"""Runs a command, and turns each way in which it can end into an exit status."""

from __future__ import annotations

import atexit
import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import click

from ir2onnx.commands.failures import BAD_INPUT, failure, outcome_of
from ir2onnx.commands.reporting import Outcome, Reporter
from ir2onnx.error_handling import Stopped, disable_telemetry, stop_on_signal, user_errors
from irsource.errors import printable

_CONTEXT: dict[str, Any] = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


def launch(command: click.Command, name: str, words: Sequence[str] | None) -> int:
    disable_telemetry()
    if words is None and "convert" in (command.name, *sys.argv[1:2]):
        # This process builds one graph and exits, so looking for cycles is wasted time.
        gc.disable()
        atexit.register(gc.freeze)
    words = sys.argv[1:] if words is None else list(words)
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    reporter = Reporter(as_json="--json" in words)
    try:
        with _stopping_on_signals():
            outcome = _outcome(command, name, words, reporter)
            if outcome is None:
                return 0
            reporter.finish(outcome)
            return outcome.status
    except (KeyboardInterrupt, Stopped) as stop:
        click.echo(f"{name}: stopped", err=True)
        return 128 + (stop.number if isinstance(stop, Stopped) else signal.SIGINT)
    except OSError as error:
        return _lost_output(error)


def _outcome(
    command: click.Command, name: str, words: list[str], reporter: Reporter
) -> Outcome | None:
    """None where click has answered by itself, as for `--help`."""
    try:
        with command.make_context(name, words, obj=reporter, **_CONTEXT) as context, user_errors():
            with reporter.progress:
                outcome: Outcome = command.invoke(context)
            return outcome
    except click.exceptions.Exit:
        return None
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return Outcome(status=BAD_INPUT)
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else name
        return failure(BAD_INPUT, error.format_message(), f"see `{path} --help`")
    except Exception as error:
        return outcome_of(error)


def _lost_output(error: OSError) -> int:
    """Standard output is closed or full. Python would try it again at exit, and complain."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            click.echo(f"error: cannot print the result: {printable(str(error))}", err=True)
    return BAD_INPUT


@contextmanager
def _stopping_on_signals() -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # A signal that is ignored, as under `nohup`, stays so.
    ours = [n for n in numbers if in_main_thread and signal.getsignal(n) == signal.SIG_DFL]
    for number in ours:
        signal.signal(number, stop_on_signal)
    try:
        yield
    finally:
        for number in ours:
            signal.signal(number, signal.SIG_DFL)
