"""Finds the static dimensions of a source that could be dynamic."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ir2onnx.sources.dynamic_dims import describe_size, state_inputs
from ir2onnx.sources.frontends import OpenSource
from irsource.errors import SourceError
from irsource.frontend import Port
from onnxgen.building.builder import Builder
from onnxgen.dynamic_shapes.driver import DynamicDim, prepare, try_size

# With more inputs than this, the others are probably weights that were not supplied.
_MOST_INPUTS = 8
_SPATIAL_NAMES = {1: ["width"], 2: ["height", "width"], 3: ["depth", "height", "width"]}


def dynamic_candidates(source: OpenSource) -> list[dict[str, Any]]:
    """The dimensions that could be dynamic, each tried alone. None if the source does not lower."""
    b = Builder()
    b.for_dynamic_shapes = True
    try:
        outputs = source.lower(b)
        prepare(b, outputs)
    except SourceError:
        return []
    interface = source.interface
    ports = [port for port in interface.inputs if port.kind != "weight" and port.shape]
    found: list[DynamicDim] = []
    for size in _candidates(ports if len(ports) <= _MOST_INPUTS else ports[:1]):
        taken = {axis for other in found for axis in other.axes}
        is_second = size.name != "width" and any(size.name == other.name for other in found)
        if not is_second and taken.isdisjoint(size.axes):
            with suppress(SourceError):
                found.append(try_size(b, list(outputs), size, state_inputs(interface)))
    spatial = [size for size in found if size.kind == "spatial"]
    named = zip(spatial, _SPATIAL_NAMES.get(len(spatial), ()), strict=False)
    others = [size for size in found if size not in spatial]
    return [describe_size(size) for size in (*others, *(replace(s, name=n) for s, n in named))]


def _candidates(ports: Sequence[Port]) -> Iterator[DynamicDim]:
    """The axes of the likeliest data input, each with its equals in the other inputs."""
    data = [port for port in ports if port.kind != "state"]
    main = min(data, key=lambda port: "mask" in port.name.lower(), default=None)
    if main is None:
        return
    rank = len(main.shape)
    is_sequence = rank == (3 if main.dtype.kind == "f" else 2)
    may_be_time_major = is_sequence and main.shape[0] not in (None, 1)
    for axis in sorted(range(1 + may_be_time_major), key=lambda axis: main.shape[axis] != 1):
        if main.shape[axis] and main.kind != "pixel_buffer":
            yield _together("batch", ports, main, axis)
    for axis, size in enumerate(main.shape):
        if size is not None and size > 1:
            if rank < 4 or len(data) > 1:
                yield _together("length", ports, main, axis)
            if main.dtype.kind != "i" or main.dtype.itemsize == 1:
                yield _together("width", ports, main, axis)


def _together(name: str, ports: Sequence[Port], main: Port, axis: int) -> DynamicDim:
    size, axes = main.shape[axis], list[tuple[str, int]]()
    assert size is not None
    for port in ports:
        equal = [index for index, other in enumerate(port.shape) if other == size]
        if port is main or name != "length":
            equal = [axis] if axis in equal and port.kind != "state" else equal[:1]
        axes += [(port.name, index) for index in equal]
    return DynamicDim(name, tuple(axes), size)
