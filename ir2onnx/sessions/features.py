"""The inputs of classical models as callers have them: mappings, single rows and categories."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from irsource.arrays import Array
from irsource.errors import SourceError, suggest
from irsource.frontend import Port


def has_batch(port: Port) -> bool:
    return port.shape[:1] == (None,) and any(axis.axis == 0 for axis in port.dynamic_axes)


def as_feature(port: Port, value: object, typed: Callable[[Port, object], Array]) -> Array:
    """The array for an input. A dictionary may be a mapping, or a sequence of those."""
    if port.keys and isinstance(value, Mapping):
        value = dense(port, [value])
    elif port.keys and isinstance(value, Sequence) and value and isinstance(value[0], Mapping):
        value = dense(port, value)
    array = _with_batch_axis(port, typed(port, value))
    _check_categories(port, array)
    return array


def _with_batch_axis(port: Port, array: Array) -> Array:
    """Give a single row the batch axis that the model has, and refuse several if it has none."""
    if has_batch(port):
        return array[None] if array.shape == port.shape[1:] else array
    row = port.shape[1:] if port.shape[:1] == (1,) else port.shape
    if array.shape == port.shape or array.shape[1:] not in (row, port.shape) or not array.ndim:
        return array
    if len(array) != 1:
        raise SourceError(
            f"`{port.name}` has {len(array)} rows, but the model takes one at a time",
            hint='convert it with --free batch, or in Python with free=["batch"]',
        )
    return array.reshape([size or -1 for size in port.shape])


def dense(port: Port, mappings: Sequence[Any]) -> Array:
    """A vector for each mapping. As in Core ML, an absent key is 0 and others are ignored."""
    positions, rows = port.key_positions, np.zeros((len(mappings), len(port.keys)))
    for row, mapping in zip(rows, mappings, strict=True):
        if not isinstance(mapping, Mapping):
            example = f'{{"{port.keys[0]}": 1}}'
            raise SourceError(f"`{port.name}` must be a mapping, such as {example}")
        for key, number in mapping.items():
            if not isinstance(number, Real | np.bool_):
                raise SourceError(f"`{port.name}` must hold numbers, but has {number!r:.40}")
            if (position := positions.get(str(key))) is not None:
                row[position] = number
    return rows


def _check_categories(port: Port, array: Array) -> None:
    """Refuse a value that the model would fail on, which ONNX Runtime calls a bad index."""
    if port.is_strict and (unknown := set(array.ravel().tolist()).difference(port.categories)):
        value = min(map(str, unknown))
        raise SourceError(
            f"the model knows no category `{value}` for `{port.name}`",
            hint=suggest(value, map(str, port.categories), "categories"),
        )


def by_input(ports: Mapping[str, Port], given: Any) -> dict[Any, object] | None:
    """The inputs by name in a caller's only argument, or None if that is itself the first input.

    It may be a mapping or a data frame, whose other columns are ignored.
    """
    if isinstance(given, Mapping):
        is_dictionary = len(ports) == 1 and all(port.keys for port in ports.values())
        is_own = is_dictionary and all(isinstance(value, Real) for value in given.values())
        return None if is_own else dict(given)
    columns = given.keys() if hasattr(given, "keys") else ()
    return {name: given[name] for name in ports if name in columns} or None
