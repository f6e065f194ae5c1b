"""Checks what a caller gives against a model's inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ir2onnx.formatting import names_text, shape_text
from ir2onnx.sessions.features import as_feature
from irsource.arrays import Array
from irsource.dynamic_dims import Size, multiple_text
from irsource.errors import Diagnostics, SourceError, suggest
from irsource.frontend import Interface, Port


def checked_feeds(ports: Sequence[Port], given: Mapping[str, object]) -> dict[str, Array]:
    """Contiguous arrays of the right types, defaults filled in. States may be left out."""
    by_name, problems = {port.name: port for port in ports}, Diagnostics()
    feeds: dict[str, Array] = {}
    for name, value in given.items():
        if type(value) is np.ndarray and name in by_name and _is_ready(by_name[name], value):
            feeds[name] = value
            continue
        with problems.collecting():
            port = port_named(by_name, name)
            feeds[name] = (
                as_feature(port, value, _typed) if port.is_feature else _typed(port, value)
            )
            if {feeds[name].shape, port.shape} == {(), (1,)}:  # Core ML's scalars are [1].
                feeds[name] = feeds[name].reshape([1] * len(port.shape))
            _check_shape(port, feeds[name].shape)
    absent = [port for port in ports if port.name not in given and port.kind != "state"]
    if missing := [port for port in absent if port.default_value is None]:
        first = missing[0]
        problems.error(
            f"no value was given for {names_text(port.name for port in missing)}",
            hint=f"`{first.name}` is {first.dtype} {shape_text(first.shape)}",
        )
    problems.raise_errors()
    _check_same_entry(ports, feeds)
    sizes = named_sizes(ports, feeds)
    return feeds | {port.name: filled(port, port.default_value or 0, sizes) for port in absent}


def _is_ready(port: Port, value: Array) -> bool:
    """Whether an array can be fed as it is. This is asked for each token, so it must be quick."""
    if value.dtype != port.dtype or value.dtype.hasobject:
        return False
    if port.is_feature or not value.flags.c_contiguous:
        return False
    return value.shape == port.shape or _shape_problem(port, value.shape) is None


def named_sizes(ports: Sequence[Port], feeds: Mapping[str, Array]) -> dict[str, int]:
    """The sizes that `--input-shape` named. Each must be the same wherever it occurs."""
    found: dict[str, tuple[int, str]] = {}
    for port in ports:
        for dynamic in port.dynamic_axes if port.name in feeds else ():
            size = feeds[port.name].shape[dynamic.axis]
            first, other = found.setdefault(dynamic.name, (size, port.name))
            if size != first:
                raise SourceError(
                    f"the size `{dynamic.name}` is {first} in `{other}`, "
                    f"but {size} in `{port.name}`",
                    hint="a state keeps its batch until the session is reset"
                    if port.kind == "state"
                    else None,
                )
    return {name: size for name, (size, _) in found.items()}


def port_named(ports: Mapping[str, Port], name: str) -> Port:
    if name not in ports:
        raise SourceError(f"there is no input `{name}`", hint=suggest(name, ports, "inputs"))
    return ports[name]


def with_static_shapes(interface: Interface, shapes: Mapping[str, tuple[Size, ...]]) -> Interface:
    """Fix flexible sizes of a model that is already converted."""
    ports = {port.name: port for port in interface.inputs}
    for name, given in shapes.items():
        shape = tuple(size for size in given if isinstance(size, int))
        if shape != given:
            raise SourceError(
                f"--input-shape cannot make `{name}` dynamic, as the model is already converted",
                hint="give numbers, or give the source instead",
            )
        _check_shape(port_named(ports, name), shape)
        ports[name] = replace(ports[name], shape=shape)
    return replace(interface, inputs=tuple(ports.values()))


def allowed_size(port: Port, axis: int, size: int) -> int:
    """The size nearest to `size` that an axis may have."""
    fixed = port.shape[axis]
    low, high = port.ranges[axis] if port.ranges else (1, None)
    step = next((dynamic.step for dynamic in port.dynamic_axes if dynamic.axis == axis), 1)
    size = max(low + round((size - low) / step) * step, low, 1)
    return min(size, high or size) if fixed is None else fixed


def filled(port: Port, value: float, named: Mapping[str, int] | None = None) -> Array:
    usual = list(port.default_shape or [1] * len(port.shape))
    for dynamic in port.dynamic_axes:
        usual[dynamic.axis] = (named or {}).get(dynamic.name, usual[dynamic.axis])
    shape = [allowed_size(port, axis, size) for axis, size in enumerate(usual)]
    return np.full(shape, value, port.dtype)


def zero_states(ports: Sequence[Port], feeds: Mapping[str, Array]) -> dict[str, Array]:
    sizes = named_sizes(ports, feeds)
    return {port.name: filled(port, 0, sizes) for port in ports if port.kind == "state"}


def _typed(port: Port, value: object) -> Array:
    """Floats may be rounded to a narrower float; no other cast may change a value."""
    try:
        array = np.asarray(value, order="C")
    except (ValueError, TypeError, RuntimeError) as error:
        raise SourceError(f"`{port.name}` is not an array: {error}") from None
    if array.dtype.kind in "OU" and port.dtype.kind in "OU":
        if others := [item for item in array.flat if not isinstance(item, str)]:
            raise SourceError(f"`{port.name}` must hold strings, but has {others[0]!r:.40}")
        return array.astype(object)
    if array.dtype == port.dtype:
        return array
    if array.dtype.kind not in "biuf" or port.dtype.kind in "OU":
        wanted = "a string" if port.dtype.kind in "OU" else port.dtype
        raise SourceError(f"`{port.name}` must be {wanted}, but is {array.dtype}")
    with np.errstate(all="ignore"):
        cast = array.astype(port.dtype)
        rounds = array.dtype.kind == port.dtype.kind == "f"
        changed = np.isinf(cast) != np.isinf(array) if rounds else cast != array
    if changed.any():
        raise SourceError(
            f"`{port.name}` must be {port.dtype}, which cannot hold its value {array[changed][0]}",
            hint="--io-precision fp32 widens the inputs" if rounds else "convert the array first",
        )
    return cast


def _check_shape(port: Port, shape: tuple[int, ...]) -> None:
    if problem := _shape_problem(port, shape):
        rule, hint = problem
        raise SourceError(f"`{port.name}` has the shape {shape_text(shape)}, but {rule}", hint=hint)


def _shape_problem(port: Port, shape: tuple[int, ...]) -> tuple[str, str | None] | None:
    """The rule that a shape breaks and a hint, if it breaks one."""
    pairs = zip(port.shape, shape, strict=False)
    if len(shape) != len(port.shape) or any(want not in (None, got) for want, got in pairs):
        return f"the model takes {shape_text(port.shape)}", None
    if None in port.shape and port.enumerated and shape not in port.enumerated:
        shapes = ", ".join(map(shape_text, dict.fromkeys(port.enumerated)))
        return f"the model takes only {shapes}", None
    for axis, (low, high) in enumerate(port.ranges or ()):
        size = shape[axis]
        if port.shape[axis] is None and (size < low or (high is not None and size > high)):
            allowed = f"at least {low}" if high is None else f"from {low} to {high}"
            return f"the size of axis {axis} must be {allowed}", None
    for dynamic in port.dynamic_axes:
        if dynamic.source_size and (shape[dynamic.axis] - dynamic.source_size) % dynamic.step:
            allowed = multiple_text(dynamic.source_size, dynamic.step)
            rule = f"the size of axis {dynamic.axis} must be {allowed}"
            return rule, "pad, crop or resize the input"
    return None


def _check_same_entry(ports: Sequence[Port], feeds: Mapping[str, Array]) -> None:
    """Entry i of one input's enumerated shapes goes with entry i of the others."""
    groups: dict[int, dict[str, set[int]]] = {}
    for port in ports:
        if port.enumerated and None in port.shape and port.name in feeds:
            shape = feeds[port.name].shape
            fitting = {index for index, entry in enumerate(port.enumerated) if entry == shape}
            groups.setdefault(len(port.enumerated), {})[port.name] = fitting
    for group in groups.values():
        if not set.intersection(*group.values()):
            shapes = ", ".join(f"`{name}` {shape_text(feeds[name].shape)}" for name in group)
            raise SourceError(
                f"these shapes do not go together: {shapes}",
                hint="take the same entry from each input's list, which `ir2onnx inspect` shows",
            )
