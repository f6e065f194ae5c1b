"""The public functions. Each imports what it needs when called, so `import ir2onnx` is quick."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from ir2onnx.boundary import python_call
from ir2onnx.options import (
    InputShapes,
    MissingWeights,
    PathLike,
    Provider,
    SessionOptions,
    Settings,
    as_path,
)
from onnxgen.options import IoPrecision, Precision, Quantize, Target

if TYPE_CHECKING:
    import onnx

    from ir2onnx.sessions.session import Session


def convert(
    source: PathLike,
    output: PathLike | None = None,
    *,
    weights: PathLike | None = None,
    missing_weights: MissingWeights = "error",
    input_shape: InputShapes | None = None,
    function: str | None = None,
    outputs: Sequence[str] | None = None,
    partial: bool = False,
    target: Target = "portable",
    precision: Precision | None = None,
    io_precision: IoPrecision = "source",
    opset: int | None = None,
    quantize: Quantize | None = None,
    optimize: bool = True,
) -> onnx.ModelProto:
    """Convert a Core ML model or a Relay text. The keywords are the flags of `ir2onnx convert`.

    Without `output`, the model is returned whole and no file is left. With it, the model is
    written there; weights that went to OUTPUT.data are then not loaded into the returned one.
    """
    from ir2onnx.conversion import converted_model

    with python_call() as diagnostics:
        reading = (weights, missing_weights, input_shape, function, outputs, partial)
        settings = Settings(*reading, target, precision, io_precision, opset, quantize, optimize)
        path = None if output is None else as_path(output, "output")
        return converted_model(as_path(source, "source"), path, settings, diagnostics)


def load(
    source_or_onnx: PathLike,
    provider: Provider = "cpu",
    *,
    threads: int | None = None,
    weights: PathLike | None = None,
    missing_weights: MissingWeights = "error",
    input_shape: InputShapes | None = None,
    function: str | None = None,
    outputs: Sequence[str] | None = None,
    partial: bool = False,
    target: Target | None = None,
    precision: Precision | None = None,
    io_precision: IoPrecision = "source",
    opset: int | None = None,
    quantize: Quantize | None = None,
    optimize: bool = True,
) -> Session:
    """A callable model. A source is converted first, by default for the provider's target."""
    from ir2onnx.sessions.runner import open_runner
    from ir2onnx.sessions.session import Session

    with python_call() as diagnostics, ExitStack() as cleanup:
        path, options = as_path(source_or_onnx, "source_or_onnx"), SessionOptions(provider, threads)
        reading = (weights, missing_weights, input_shape, function, outputs, partial)
        settings = Settings(*reading, target, precision, io_precision, opset, quantize, optimize)
        runner = cleanup.enter_context(open_runner(path, settings, options, diagnostics))
        return Session(runner, cleanup.pop_all())


def inspect(
    source: PathLike,
    *,
    weights: PathLike | None = None,
    input_shape: InputShapes | None = None,
    function: str | None = None,
    outputs: Sequence[str] | None = None,
    partial: bool = False,
    save_weights: PathLike | None = None,
) -> dict[str, Any]:
    """What `ir2onnx inspect --json` prints about a source. No weights are needed."""
    from ir2onnx.inspection import inspect_source

    with python_call() as diagnostics:
        settings = Settings(weights, "error", input_shape, function, outputs, partial)
        export = None if save_weights is None else as_path(save_weights, "save_weights")
        return inspect_source(as_path(source, "source"), settings, diagnostics, export)
