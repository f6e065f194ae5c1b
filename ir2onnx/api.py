"""The public functions. Each imports what it needs when called, so `import ir2onnx` is quick."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Unpack

from ir2onnx.error_handling import python_call
from ir2onnx.options import (
    ConvertKeywords,
    InspectKeywords,
    Keywords,
    Limit,
    PathLike,
    Provider,
    SessionOptions,
    Settings,
    as_path,
)
from ir2onnx.results import Inspection

if TYPE_CHECKING:
    import onnx

    from ir2onnx.parity.report import Report
    from ir2onnx.sessions.session import Session


def convert(
    source: PathLike,
    output: PathLike | None = None,
    **options: Unpack[ConvertKeywords],
) -> onnx.ModelProto:
    """Convert a Core ML model or a Relay text. The keywords are the flags of `ir2onnx convert`.

    Without `output`, the model is returned whole and no file is left. With it, the model is
    written there; weights that went to OUTPUT.data are then not loaded into the returned one.
    """
    from ir2onnx.conversion import converted_model

    with python_call() as diagnostics:
        settings = Settings.of(options, ConvertKeywords)
        path = None if output is None else as_path(output, "output")
        return converted_model(as_path(source, "source"), path, settings, diagnostics)


def load(
    source_or_onnx: PathLike,
    provider: Provider = "cpu",
    *,
    threads: int | None = None,
    **options: Unpack[ConvertKeywords],
) -> Session:
    """A callable model. A source is converted first, by default for the provider's target."""
    from ir2onnx.inputs.reader import InputReader
    from ir2onnx.opening import open_functions
    from ir2onnx.sessions.session import Session

    with python_call() as diagnostics, ExitStack() as cleanup:
        path, running = as_path(source_or_onnx, "source_or_onnx"), SessionOptions(provider, threads)
        settings = Settings.of(options, ConvertKeywords)
        functions = cleanup.enter_context(open_functions(path, settings, running, diagnostics))
        return Session(functions, cleanup.pop_all(), InputReader)


def inspect(
    source: PathLike,
    *,
    save_weights: PathLike | None = None,
    values: bool = False,
    **options: Unpack[InspectKeywords],
) -> Inspection:
    """What `ir2onnx inspect --json` prints about a source or a model. It needs no weights."""
    from ir2onnx.inspection import inspect_path

    with python_call() as diagnostics:
        settings = Settings.of(options, InspectKeywords)
        export = None if save_weights is None else as_path(save_weights, "save_weights")
        return inspect_path(as_path(source, "source"), settings, diagnostics, export, values=values)


def verify(
    source: PathLike,
    model: PathLike | None = None,
    *,
    inputs: PathLike | Mapping[str, object] | None = None,
    expected: PathLike | Mapping[str, object] | None = None,
    provider: Provider = "cpu",
    rtol: Limit = None,
    atol: Limit = None,
    min_snr: Limit = None,
    junit: PathLike | None = None,
    html: PathLike | None = None,
    **options: Unpack[Keywords],
) -> Report:
    """Compare a conversion, or the ONNX file `model`, with the interpreter or with `expected`.

    A failed check gives a false report; only bad input raises. A tolerance is a number, or numbers
    by output name, where `"*"` stands for the other outputs.
    """
    with python_call() as diagnostics:  # It also reports an ONNX Runtime that fails to import.
        from ir2onnx.parity.check import check
        from ir2onnx.parity.report import Report
        from ir2onnx.parity.request import Request, as_arrays
        from ir2onnx.parity.tolerances import Limits

        request = Request(
            as_path(source, "source"),
            None if model is None else as_path(model, "model"),
            Settings.of(options),
            provider,
            Limits(rtol, atol, min_snr),
            as_arrays(inputs, "inputs"),
            as_arrays(expected, "expected"),
            None if junit is None else as_path(junit, "junit"),
            None if html is None else as_path(html, "html"),
        )
        return Report(check(request, diagnostics))
