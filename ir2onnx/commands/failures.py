"""Turns an exception into a command's exit status and its errors."""

from __future__ import annotations

import os
import traceback
from pathlib import Path

from ir2onnx.commands.reporting import Outcome
from irsource.errors import Diagnostic, Error, SourceError

BAD_INPUT, BUG = 2, 3


def outcome_of(error: Exception) -> Outcome:
    if isinstance(error, SourceError):
        if error.__cause__:
            _print_traceback(error)
        return Outcome(status=BAD_INPUT, errors=error.diagnostics)
    return failure(BAD_INPUT, str(error)) if isinstance(error, Error) else _bug(error)


def failure(status: int, message: str, hint: str | None = None) -> Outcome:
    return Outcome(status=status, errors=[Diagnostic("error", message, hint=hint)])


def _print_traceback(error: Exception) -> None:
    if os.environ.get("IR2ONNX_DEBUG") == "1":
        traceback.print_exception(error)


def _bug(error: Exception) -> Outcome:
    _print_traceback(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{'/'.join(Path(frame.filename).parts[-2:])}:{frame.lineno}"
    return failure(
        BUG,
        f"this is a bug in ir2onnx: {type(error).__name__} at {place}: {error}",
        "please report it, with what the same command prints when IR2ONNX_DEBUG=1 is set",
    )
