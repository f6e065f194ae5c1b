"""Where errors and warnings leave the product, for the command line or a Python caller."""

from __future__ import annotations

import errno
import os
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ir2onnx.results import Place
from irsource.archive import without_scratch_folders
from irsource.errors import Diagnostic, Diagnostics, ModelWarning, SourceError, render_all
from irsource.source import Span

_HINTS = {
    errno.ENOSPC: "free some space, or write to another disk (TMPDIR moves temporary files)",
    errno.EACCES: "check the permissions, or choose another place",
    errno.EMFILE: "allow more open files, as with `ulimit -n 4096`",
    errno.EROFS: "choose a folder that can be written",
}
# The frames between `warnings.warn` and the caller of a public function.
_CALLER = 4


class Stopped(BaseException):
    """A signal asked the command to end. Unwinding removes the temporary files."""

    def __init__(self, number: int) -> None:
        self.number = number


def stop_on_signal(number: int, frame: object) -> None:
    raise Stopped(number)


def disable_telemetry() -> None:
    """Keep ONNX Runtime from sending usage events. It reads the variable when it is imported."""
    if "onnxruntime" not in sys.modules:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def reinstall_hint(package: str) -> str:
    """All builds of ONNX Runtime share one folder, so removing one of two breaks the other."""
    return f'`pip uninstall -y onnxruntime onnxruntime-gpu`, then `pip install "{package}"`'


def in_user_terms(diagnostic: Diagnostic) -> Diagnostic:
    """Name an archive and its member where a temporary copy was read."""
    if diagnostic.span:
        diagnostic.span.source.name = without_scratch_folders(diagnostic.span.source.name)
    hint = diagnostic.hint and without_scratch_folders(diagnostic.hint)
    return replace(diagnostic, message=without_scratch_folders(diagnostic.message), hint=hint)


def place_of(span: Span | None) -> Place:
    """How every JSON document names a place."""
    if span is None:
        return {"file": None, "line": None, "column": None}
    return {
        "file": without_scratch_folders(span.source.name),
        "line": span.line,
        "column": span.column,
    }


def _is_from_runtime(error: ImportError) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    modules = [error.name or "", *(frame.f_globals.get("__name__", "") for frame, _ in frames)]
    return any(module.partition(".")[0] == "onnxruntime" for module in modules)


@contextmanager
def user_errors() -> Iterator[None]:
    """Turn the failures of the machine into errors of ours."""
    try:
        try:
            yield
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            hint = _HINTS.get(error.errno or 0, "check the path")
            raise SourceError(f"{place}{error.strerror or error}", hint=hint) from error
        except MemoryError as error:
            raise SourceError(
                "the machine ran out of memory", hint="check the sizes of the inputs and weights"
            ) from error
        except ImportError as error:
            if not _is_from_runtime(error):
                raise
            raise SourceError(
                f"ONNX Runtime is missing or broken: {error}",
                hint=f"run {reinstall_hint('onnxruntime')}, or name the build that you want there",
            ) from error
    except SourceError as error:
        error.diagnostics = [in_user_terms(found) for found in error.diagnostics]
        raise


@contextmanager
def python_call() -> Iterator[Diagnostics]:
    """Around the body of a public function: what it collects goes to `warnings`."""
    disable_telemetry()
    diagnostics = Diagnostics()
    try:
        with user_errors():
            yield diagnostics
    finally:
        groups: dict[str, list[Diagnostic]] = {}
        for warning in map(in_user_terms, diagnostics.warnings):
            groups.setdefault(warning.message, []).append(warning)
        for group in groups.values():
            text = render_all(group).replace("warning: ", "", 1)
            warnings.warn(text, ModelWarning, stacklevel=_CALLER)
