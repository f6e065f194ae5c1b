"""What the user asks of a check, and the arrays that they supply."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ir2onnx.formatting import names_text
from ir2onnx.inputs.files import read_inputs, read_npz
from ir2onnx.inputs.reader import InputReader
from ir2onnx.onnx_files import read_info
from ir2onnx.options import Keywords, Provider, Settings, as_path
from ir2onnx.parity.models import Model
from ir2onnx.parity.tolerances import INT8, Limits
from ir2onnx.sessions.feeds import checked_feeds
from ir2onnx.sources.frontends import OpenSource
from irsource.arrays import Array
from irsource.errors import Diagnostics, SourceError
from irsource.frontend import state_output
from onnxgen.options import CompileOptions
from onnxgen.output.data_file import data_path

Arrays = Path | Mapping[str, object] | None


def as_arrays(value: object, name: str) -> Arrays:
    return value if value is None or isinstance(value, Mapping) else as_path(value, name)


@dataclass(frozen=True)
class Request:
    """The arguments of one check."""

    source: Path
    model: Path | None
    settings: Settings
    provider: Provider
    limits: Limits
    inputs: Arrays
    expected: Arrays
    junit: Path | None
    html: Path | None
    input_files: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.provider == "reference":
            raise SourceError(
                "the interpreter cannot be checked against itself",
                hint="choose the provider cpu, cuda or coreml",
            )
        if self.junit and self.html and self.junit.resolve() == self.html.resolve():
            raise SourceError("--junit and --html name the same file", hint="give each its own")

    @property
    def build(self) -> CompileOptions:
        return self.settings.compile_options(self.provider)

    @property
    def files(self) -> list[Path]:
        """The files that the check reads, besides the source."""
        given = [self.model, self.model and data_path(self.model), self.inputs, self.expected]
        return [p for p in given if isinstance(p, Path)] + [*map(Path, self.input_files.values())]

    def completed(self) -> Request:
        """Add the options that a given model records, so that its flags need not be repeated."""
        if self.model is None:
            return self
        recorded = read_info(self.model).options or {}
        known = {name: recorded[name] for name in Keywords.__annotations__ if name in recorded}
        if recorded and "quantize" not in recorded:  # Releases 0.1.0 and 0.2.0 did not record it.
            known["quantize"] = "int8" if Model(self.model).precision.name == INT8.name else None
        with suppress(SourceError):  # A later version may have targets that this one lacks.
            return replace(self, settings=Settings.of(known | self.settings.given()))
        return self

    def feeds(self, source: OpenSource, diagnostics: Diagnostics) -> dict[str, Array] | None:
        """Return the inputs that the user gave, or None if samples are to be used.

        Recordings were made with the source, so they may have the names from before --rename.
        """
        ports, names = source.interface.inputs, source.renaming
        if isinstance(self.inputs, Mapping):
            given = names.accepting_old_names(self.inputs, (port.name for port in ports))
            return checked_feeds(ports, InputReader(ports).read(given, diagnostics))
        if self.inputs or self.input_files:
            return checked_feeds(
                ports, read_inputs(ports, self.inputs, self.input_files, diagnostics, names)
            )
        if self.expected is not None and any(port.kind != "state" for port in ports):
            raise SourceError(
                "recorded outputs mean nothing without their inputs", hint="add --inputs"
            )
        return None if self.expected is None else checked_feeds(ports, {})

    def recorded(self, source: OpenSource, diagnostics: Diagnostics) -> dict[str, Array] | None:
        if self.expected is None:
            return None
        given = read_npz(self.expected) if isinstance(self.expected, Path) else self.expected
        arrays = {str(name): _array(name, value) for name, value in given.items()}
        interface, names = source.interface, source.renaming
        arrays = source.cut_like_outputs(names.accepting_old_names(arrays, interface.outputs))
        states = {state_output(port.name) for port in interface.inputs if port.kind == "state"}
        if self.settings.read.outputs:
            arrays = {name: array for name, array in arrays.items() if name in interface.outputs}
        if absent := [name for name in interface.outputs if name not in {*arrays, *states}]:
            diagnostics.warn(f"{names_text(absent)} was not recorded, and so is not compared")
        return arrays


def _array(name: str, value: object) -> Array:
    with suppress(ValueError, TypeError, RuntimeError):
        array = np.asarray(value)
        is_text = array.dtype == object and all(isinstance(item, str) for item in array.flat)
        if is_text or array.dtype.kind in "biufU":
            return array
    raise SourceError(f"the expected `{name}` is not an array of real numbers or of text")
