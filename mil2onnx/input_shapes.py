"""The inputs of the chosen function, with `--input-shape` applied."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from irsource.dynamic_dims import Size, shape_to_read
from irsource.errors import Diagnostics, SourceError, suggest
from irsource.frontend import Port
from mil2onnx.model import checked_shape
from mil2onnx.program import DTYPES, Block, TensorType, Variable

Shape = tuple[Size, ...]


def apply_input_shapes(
    body: Block, ports: Mapping[str, Port], shapes: Mapping[str, Shape], warnings: Diagnostics
) -> Block:
    parameters = {parameter.name: parameter for parameter in body.parameters}
    problems = Diagnostics()
    for name, shape in shapes.items():
        if name not in parameters:
            hint = suggest(name, parameters, "inputs")
            problems.error(f"--input-shape: there is no input `{name}`", hint=hint)
            continue
        parameter = parameters[name]
        with problems.collecting(parameter.span, "--input-shape"):
            port = port_of(parameter, ports[name])
            declared = _tensor_type(parameter)
            if declared.shape is not None:
                _check(port, shape)
            sizes = shape_to_read(declared.shape, shape)
            if port.enumerated and not any(_fits(entry, sizes) for entry in port.enumerated):
                message = f"{list(shape)} is not among the shapes that the model lists for `{name}`"
                warnings.warn(message, parameter.span)
            static = TensorType(declared.element, checked_shape(sizes))
            parameters[name] = replace(parameter, type=static)
    problems.raise_errors()
    return replace(body, parameters=tuple(parameters.values()))


def require_shapes(body: Block, warnings: Diagnostics, only_warn: bool) -> None:
    problems = Diagnostics()
    report = warnings.warn if only_warn else problems.error
    for parameter in body.parameters:
        if _tensor_type(parameter).shape is None:
            report(
                f"the source does not give the shape of the input `{parameter.name}`",
                parameter.span,
                hint=f"give its sizes, as in --input-shape {parameter.name}=1x3x224x224",
            )
    problems.raise_errors()


def _tensor_type(parameter: Variable) -> TensorType:
    return parameter.type if isinstance(parameter.type, TensorType) else TensorType()


def _check(port: Port, shape: Shape) -> None:
    pattern = "x".join("?" if size is None else str(size) for size in port.shape)
    hint = f"the shape of `{port.name}` is {pattern or 'a scalar'}"
    if len(shape) != len(port.shape):
        message = f"`{port.name}` has rank {len(port.shape)}, not {len(shape)}"
        raise SourceError(message, hint=hint)
    for axis, (given, fixed) in enumerate(zip(shape, port.shape, strict=True)):
        if fixed is not None or not isinstance(given, int):
            continue
        lowest, highest = port.ranges[axis] if port.ranges else (0, None)
        if given < lowest or (highest is not None and given > highest):
            allowed = f"at least {lowest}" if highest is None else f"from {lowest} to {highest}"
            raise SourceError(
                f"axis {axis} of `{port.name}` must be {allowed}, not {given}",
                hint="choose a size in that range",
            )


def _fits(sizes: tuple[int, ...], pattern: Shape) -> bool:
    return len(sizes) == len(pattern) and all(
        size >= 0 and (size == wanted or not isinstance(wanted, int))
        for size, wanted in zip(sizes, pattern, strict=True)
    )


def port_of(parameter: Variable, described: Port) -> Port:
    """Describe an input, keeping its flexible shapes only where they fit the declared type."""
    declared = _tensor_type(parameter)
    shape = declared.shape or ()
    default, ranges, listed = described.default_shape, described.ranges, described.enumerated
    is_dynamic = None in shape
    return replace(
        described,
        dtype=DTYPES[declared.element or "fp32"],
        shape=shape,
        default_shape=default if is_dynamic and default and _fits(default, shape) else None,
        ranges=ranges if is_dynamic and ranges and len(ranges) == len(shape) else None,
        enumerated=listed
        if is_dynamic and listed and all(_fits(entry, shape) for entry in listed)
        else None,
    )


def narrow_enumerated(ports: Mapping[str, Port], shapes: Mapping[str, Shape]) -> dict[str, Port]:
    """Narrow the enumerated shapes of all inputs to those that go with the given shapes."""
    narrowed = dict(ports)
    for name, shape in shapes.items():
        choices = narrowed[name].enumerated or ()
        columns = zip(shape, zip(*choices, strict=True), strict=False)
        chosen = tuple(size if len(set(column)) > 1 else None for size, column in columns)
        kept = [index for index, choice in enumerate(choices) if _fits(choice, chosen)]
        for other, port in narrowed.items():
            if 0 < len(kept) < len(choices) == len(port.enumerated or ()) and port.enumerated:
                left = tuple(port.enumerated[index] for index in kept)
                narrowed[other] = replace(port, enumerated=left, default_shape=left[0])
    return narrowed
