"""The types of a source's values and outputs: as inferred, or else as declared."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ir2onnx.error_handling import place_of
from ir2onnx.results import Shape, SourceValue
from ir2onnx.sources.frontends import OpenSource
from irsource.arrays import DType
from irsource.errors import SourceError
from irsource.frontend import DeclaredValue, Interface
from onnxgen.building.builder import Builder
from onnxgen.ir.graph import Value

# An element type and a shape, each None if it is unknown.
TensorType = tuple[str | None, Shape | None]

_LONGEST_LINE = 2000


@dataclass
class WatchedSource:
    """A source that notes the types of its outputs when it is lowered for another purpose."""

    source: OpenSource
    outputs: dict[str, TensorType] = field(default_factory=dict)

    @property
    def interface(self) -> Interface:
        return self.source.interface

    def lower(self, builder: Builder) -> dict[str, Value]:
        outputs = self.source.lower(builder)
        self.outputs = {name: _type(value.dtype, value.dims) for name, value in outputs.items()}
        return outputs


class _WatchingBuilder(Builder):
    """Notes the type of each source value. A reader makes the names of a function unique."""

    def __init__(self) -> None:
        super().__init__()
        self.types: dict[str, TensorType] = {}

    def label(self, value: Value, name: str) -> None:
        super().label(value, name)
        self.types[name] = _type(value.dtype, value.dims)


def listed_values(source: OpenSource, lowerable: OpenSource | None) -> list[SourceValue]:
    """Each value of `source`. `lowerable` is the same source with all weights, if there is one."""
    builder = _WatchingBuilder()
    if lowerable:
        with suppress(SourceError):  # The values before an unsupported operator still have types.
            lowerable.frontend.lowering().lower(lowerable.program, builder)
    values: list[SourceValue] = []
    for value in source.program.declared_values():
        name, span = value.site.name, value.site.span
        dtype, shape = builder.types.get(name) or declared_type(value)
        is_listed = span.source.is_listing
        line = span.source.line_window(span.line, 1, _LONGEST_LINE)[0] if is_listed else None
        values.append(
            {
                "name": name,
                "op": value.site.op,
                "dtype": dtype,
                "shape": shape,
                **place_of(span),
                "text": line and line.strip(),
            }
        )
    return values


def declared_type(value: DeclaredValue) -> TensorType:
    return _type(value.dtype, value.shape)


def dtype_name(dtype: DType) -> str:
    return "string" if dtype.kind in "OU" else dtype.name


def _type(dtype: DType | None, sizes: Sequence[object] | None) -> TensorType:
    shape: Shape = [size if isinstance(size, int) else None for size in sizes or ()]
    return None if dtype is None else dtype_name(dtype), None if sizes is None else shape
