"""Finds the static dimensions of a source that could be dynamic, for `inspect` and `--free`."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

from ir2onnx.formatting import shape_text
from ir2onnx.sources.dynamic_dims import Axis, describe_size, state_inputs
from irsource.dynamic_dims import Kind, Size
from irsource.errors import Diagnostics, SourceError, suggest
from irsource.frontend import Interface, Port
from onnxgen.building.builder import Builder
from onnxgen.dynamic_shapes.driver import DynamicDim, prepare, try_size
from onnxgen.dynamic_shapes.guesses import is_image, named_kind
from onnxgen.ir.graph import Value

# With more inputs than this, the others may be weights that were not supplied.
_MOST_INPUTS = 8
_SPATIAL_NAMES = {1: ["width"], 2: ["height", "width"], 3: ["depth", "height", "width"]}
# Words that tell the two sequences of an encoder-decoder model apart.
_SIDES = {"source": "encoder|source|src|memory", "target": "decoder|target|tgt"}

Refusals = list[tuple[Kind | None, SourceError]]


class Source(Protocol):
    """What the search needs of an open source."""

    @property
    def interface(self) -> Interface: ...

    def lower(self, builder: Builder) -> dict[str, Value]: ...


def dynamic_candidates(source: Source) -> list[dict[str, Any]]:
    """The dimensions that could be dynamic. A source that does not lower has none."""
    ports = source.interface.inputs
    if ports and all(port.is_feature for port in ports):  # An array gains that axis on request.
        axes = tuple((port.name, 0) for port in ports)
        return [describe_size(DynamicDim("batch", axes, 1, kind="batch"))]
    try:
        found, _ = _search(source, ("batch", "length", "spatial"))
    except SourceError:
        return []
    return [describe_size(size) for size in found]


def with_free_names(
    source: Source,
    names: Sequence[str],
    shapes: Mapping[str, tuple[Size, ...]],
    diagnostics: Diagnostics,
) -> dict[str, tuple[Size, ...]]:
    """The `shapes` of `--input-shape`, with the `names` of `--free` where they change nothing."""
    axes, merged = _axes_named(source, names, diagnostics), dict(shapes)
    for port in source.interface.inputs:
        pairs = zip(port.shape, shapes.get(port.name, port.shape), strict=True)
        merged[port.name] = tuple(
            axes.get((port.name, axis), own) if given == own else given
            for axis, (own, given) in enumerate(pairs)
        )
    return merged


def _axes_named(source: Source, names: Sequence[str], diagnostics: Diagnostics) -> dict[Axis, str]:
    """The axes that `--free` asks for, each with its name. `length` stands for every length."""
    found, refusals = _search(source, {named_kind(name) for name in names})
    axes: dict[Axis, str] = {}
    for name in names:
        chosen = [size for size in found if name in (size.name, size.kind)]
        axes |= {axis: size.name for size in chosen for axis in size.axes}
        if chosen:
            continue
        flexible = _flexible_input(source.interface.inputs, name)
        if flexible is None:
            raise _not_found(source, name, refusals)
        diagnostics.warn(
            f"--free {name} changes nothing: no static size can be the {name}, and "
            f"`{flexible.name}` is {shape_text(flexible.shape)} in the source already",
            hint="leave it out, or name another axis with --input-shape",
        )
    return axes


def _flexible_input(ports: Sequence[Port], name: str) -> Port | None:
    """An input in which the source itself leaves open a dimension that may have this name."""
    kind = named_kind(name)
    axes = slice(1) if kind == "batch" else slice(1, None)
    return next((port for port in ports if kind and None in port.shape[axes]), None)


def _not_found(source: Source, name: str, refusals: Refusals) -> SourceError:
    """The refusal that came latest in the source, as a wrong axis fails at the first layer."""
    errors = [error for kind, error in refusals if kind == named_kind(name)]
    if errors and name in ("batch", "length", *_SPATIAL_NAMES[3]):
        return max(errors, key=lambda e: span.line if (span := e.diagnostics[0].span) else 0)
    known = [size["name"] for size in dynamic_candidates(source)]
    other_way = "name the axis yourself, as in --input-shape NAME=batch,80,3000"
    return SourceError(
        f"--free: the source has no size called `{name}` that can be dynamic",
        hint=suggest(name, known, "sizes") if known else other_way,
    )


def _search(source: Source, kinds: Collection[Kind | None]) -> tuple[list[DynamicDim], Refusals]:
    """Try each likely dimension of these kinds alone."""
    b = Builder()
    b.for_dynamic_shapes = True
    outputs = source.lower(b)
    b.diagnostics.raise_errors()
    prepare(b, outputs)
    images = {value.label for value in b.main.inputs if is_image(value)}
    found: list[DynamicDim] = []
    refusals: Refusals = []
    for size in _candidates(_data_inputs(source.interface.inputs), images):
        kind, taken = named_kind(size.name), {axis for other in found for axis in other.axes}
        is_second = kind != "spatial" and any(size.name == other.name for other in found)
        if kind in kinds and not is_second and taken.isdisjoint(size.axes):
            try:
                found.append(try_size(b, list(outputs), size, state_inputs(source.interface)))
            except SourceError as error:
                refusals.append((kind, error))
    spatial = [size for size in found if size.kind == "spatial"]
    named = zip(spatial, _SPATIAL_NAMES.get(len(spatial), ()), strict=False)
    others = [size for size in found if size not in spatial]
    lengths = [size for size in others if size.kind == "length"]
    if len(lengths) == 1 and not any(_side(name) for name, _ in lengths[0].axes):
        others[others.index(lengths[0])] = replace(lengths[0], name="length")
    return [*others, *(replace(size, name=name) for size, name in named)], refusals


def _data_inputs(inputs: Sequence[Port]) -> list[Port]:
    """The inputs that hold no weights. A decoder's many caches all have the same first axis."""
    ports = [port for port in inputs if port.kind != "weight" and port.shape]
    has_one_batch = len({port.shape[0] for port in ports if port.kind != "state"}) == 1
    return ports if len(ports) <= _MOST_INPUTS or has_one_batch else ports[:1]


def _candidates(ports: Sequence[Port], images: Collection[str | None]) -> Iterator[DynamicDim]:
    """The axes of the likeliest data input, each with its equals in the other inputs."""
    data = [port for port in ports if port.kind != "state"]
    main = min(data, key=_is_mask, default=None)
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
            if main.name not in images or len(data) > 1:
                yield from _lengths("length", ports, main, axis)
            if main.dtype.kind != "i" or main.dtype.itemsize == 1:
                yield _together("width", ports, main, axis)
    for port in data:  # A second sequence has its own mask or token ids.
        is_sequence = len(port.shape) > 1 and (_is_mask(port) or port.dtype.kind == "i")
        if port is not main and is_sequence and port.shape[-1] not in (None, 1):
            name = f"{_side(port.name) or 'source'}_length"
            yield from _lengths(name, ports, port, len(port.shape) - 1)


def _lengths(name: str, ports: Sequence[Port], main: Port, axis: int) -> Iterator[DynamicDim]:
    """A length in the inputs of one sequence, and then in all inputs that have its size."""
    same_side = [port for port in ports if _side(port.name) == _side(main.name)]
    alone, shared = (_together(name, group, main, axis) for group in (same_side, ports))
    yield from [alone] if alone == shared else [alone, shared]


def _side(name: str) -> str | None:
    return next((side for side, words in _SIDES.items() if re.search(words, name)), None)


def _is_mask(port: Port) -> bool:
    return "mask" in port.name.lower()


def _together(name: str, ports: Sequence[Port], main: Port, axis: int) -> DynamicDim:
    size, axes = main.shape[axis], list[Axis]()
    assert size is not None
    for port in ports:
        equal = [index for index, other in enumerate(port.shape) if other == size]
        if port is main or named_kind(name) != "length":
            equal = [axis] if axis in equal and port.kind != "state" else equal[:1]
        axes += [(port.name, index) for index in equal]
    return DynamicDim(name, tuple(axes), size)
