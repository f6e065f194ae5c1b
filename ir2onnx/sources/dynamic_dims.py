"""A source seen with the dimensions that `--input-shape` names or makes dynamic."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ir2onnx.sources.renaming import Renaming
from irsource.arrays import Array
from irsource.dynamic_dims import DynamicAxis, Size
from irsource.errors import Diagnostics, SourceError
from irsource.frontend import Interface, Port, Program, state_output
from onnxgen.building.builder import Builder
from onnxgen.dynamic_shapes.driver import DynamicDim, make_dynamic
from onnxgen.ir.graph import Value

Axis = tuple[str, int]
Lower = Callable[[Builder], dict[str, Value]]


@dataclass(frozen=True)
class DynamicProgram:
    """A program with its dynamic dimensions.

    `program` is the source as written. `names` are for the axes that it leaves flexible itself.
    """

    program: Program
    sizes: Sequence[DynamicDim]
    names: Mapping[Axis, str | int]

    def lower(self, lower: Lower, b: Builder) -> tuple[dict[str, Value], list[DynamicDim]]:
        """Lower at the source's sizes, which checks the declared types, and then rebuild."""
        b.input_sizes = {**b.input_sizes, **self.names}
        b.for_dynamic_shapes = bool(self.sizes)
        outputs = lower(b)
        b.diagnostics.raise_errors()
        return make_dynamic(b, outputs, self.sizes, state_inputs(self.program.interface))

    def described(self, renaming: Renaming) -> list[dict[str, Any]]:
        sizes = [describe_size(size) for size in self.sizes if size.static is None]
        for size in sizes:
            size["axes"] = [axis | {"input": renaming.new(axis["input"])} for axis in size["axes"]]
            size["padding"] = renaming.by_new_names(size["padding"])
        return sizes

    def changes_sizes(self, inputs: Mapping[str, Array]) -> bool:
        axes = ((size.source, *size.axes[0]) for size in self.sizes)
        return any(inputs[name].shape[axis] != source for source, name, axis in axes)

    @cached_property
    def interface(self) -> Interface:
        """The program's interface, with the inputs that the converted model has."""
        interface = self.program.interface
        ports = tuple(_dynamic_port(port, self.sizes, self.names) for port in interface.inputs)
        return replace(interface, inputs=ports)


def find_dynamic(
    program: Program, lower: Lower, shapes: Mapping[str, Sequence[Size]], diagnostics: Diagnostics
) -> DynamicProgram:
    dynamic = DynamicProgram(program, *_requests(program.interface.inputs, shapes))
    if not dynamic.sizes:
        return dynamic
    dynamic = replace(dynamic, sizes=dynamic.lower(lower, Builder())[1])
    for size in dynamic.sizes:
        if size.is_surprising:
            diagnostics.warn(
                f"{size.subject} is taken as a batch: the source runs on each slice of it alone",
                hint="if that is meant, call it `batch`",
            )
    return dynamic


def describe_size(size: DynamicDim) -> dict[str, Any]:
    return {
        "name": size.name,
        "kind": size.kind,
        "axes": [{"input": name, "axis": axis} for name, axis in size.axes],
        "source_size": size.source,
        "least": size.least,
        "most": size.most,
        "step": size.multiple,
        "padding": dict(size.padding),
        "row_by_row": size.row_by_row,
    }


def state_inputs(interface: Interface) -> dict[str, str]:
    return {state_output(port.name): port.name for port in interface.inputs if port.kind == "state"}


def _requests(
    ports: Sequence[Port], shapes: Mapping[str, Sequence[Size]]
) -> tuple[list[DynamicDim], dict[Axis, str | int]]:
    """The dimensions asked for, and for flexible axes a name or the number to lower them with."""
    groups: dict[object, list[tuple[Port, int]]] = {}
    for port in ports:
        given = shapes.get(port.name, ())
        pairs = list(zip(port.shape, given, strict=False))
        for axis, (fixed, size) in enumerate(pairs):
            if isinstance(size, str):
                groups.setdefault(size, []).append((port, axis))
            elif fixed not in (None, size):
                # Unnamed sizes go together across inputs if they agree in the source.
                nth = pairs[:axis].count((fixed, size)) if size is None or fixed == 1 else 0
                groups.setdefault((fixed, size, nth), []).append((port, axis))
    sizes, names = [], dict[Axis, str | int]()
    for key, members in groups.items():
        axes = tuple((port.name, axis) for port, axis in members)
        name = key if isinstance(key, str) else "{}_{}".format(*axes[0])
        fixed_sizes = {
            n: port.name for port, axis in members if (n := port.shape[axis]) is not None
        }
        if len(fixed_sizes) > 1:
            found = " and ".join(f"{size} in `{port}`" for size, port in fixed_sizes.items())
            raise SourceError(
                f"--input-shape: `{name}` is one size, but the source has {found}",
                hint="give different sizes different names",
            )
        source = next(iter(fixed_sizes), None)
        flexible = ((port.name, axis) for port, axis in members if port.shape[axis] is None)
        names |= dict.fromkeys(flexible, name if source is None else source)
        if source is not None:
            sizes.append(DynamicDim(name, axes, source, key[1] if isinstance(key, tuple) else None))
    return sizes, names


def _dynamic_port(port: Port, sizes: Sequence[DynamicDim], names: Mapping[Axis, str | int]) -> Port:
    shape, usual = list(port.shape), list(port.default_shape or port.shape)
    ranges = list(port.ranges or ((n, n) if n is not None else (1, None) for n in shape))
    named = ((axis, names.get((port.name, axis))) for axis in range(len(shape)))
    axes = [DynamicAxis(axis, name, "flexible") for axis, name in named if isinstance(name, str)]
    flexible = len(axes)
    for size in sizes:
        for axis in (axis for name, axis in size.axes if name == port.name):
            padding = size.padding.get(port.name)
            axes.append(
                DynamicAxis(
                    axis, size.name, size.kind or "batch", size.source, size.multiple, padding
                )
            )
            shape[axis], usual[axis] = size.static, size.static or size.source
            ranges[axis] = (size.static or size.least, size.static or size.most)
    port = replace(port, dynamic_axes=tuple(sorted(axes, key=lambda found: found.axis)))
    if len(axes) == flexible:
        return port
    if None not in shape:
        return replace(port, shape=tuple(shape))
    for axis, column in enumerate(zip(*port.enumerated or (), strict=True)):
        if port.shape[axis] is None:  # A list of whole shapes no longer holds, but its span does.
            ranges[axis] = min(column), max(column)
    default = tuple(size for size in usual if size is not None)
    return replace(
        port,
        shape=tuple(shape),
        default_shape=default if len(default) == len(shape) else None,
        ranges=tuple(ranges),
        enumerated=None,
    )
