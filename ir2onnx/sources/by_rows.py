"""What a freed model should give, from the unchanged source: row by row, and on padded input."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from irsource.arrays import Array
from irsource.errors import SourceError

if TYPE_CHECKING:
    from onnxgen.dynamic_shapes.driver import DynamicDim, OutputAxis

Arrays = Mapping[str, Array]
Run = Callable[[Arrays], dict[str, Array]]


def interpret_freed(run: Run, sizes: Sequence[DynamicDim], inputs: Arrays) -> dict[str, Array]:
    """`run` interprets the source. `sizes` are in the order in which they were freed."""
    if not sizes:
        return run(inputs)
    *earlier, size = sizes
    inner = partial(interpret_freed, run, earlier)
    name, axis = size.axes[0]
    count = inputs[name].shape[axis]
    if size.kind == "batch" and (count != size.source or count == 1):
        return _by_rows(inner, size, inputs, count)
    if count == size.source:
        return inner(inputs)
    if size.kind == "length":
        return _padded(inner, size, inputs, count)
    raise SourceError(
        f"the source fixes {size.subject} at {size.source}, so the interpreter cannot say "
        f"what it gives for {count}",
        hint="check it with recorded outputs, by verify --inputs and --expected",
    )


def _by_rows(run: Run, size: DynamicDim, inputs: Arrays, count: int) -> dict[str, Array]:
    """A source with several rows is given copies of one."""
    rows = []
    for row in range(count):
        alone = {name: inputs[name].take([row] * size.source, axis) for name, axis in size.axes}
        rows.append(run({**inputs, **alone}))
    return {
        name: _joined([row[name] for row in rows], places[0]) if places else rows[0][name]
        for name, places in size.outputs.items()
    }


def _padded(run: Run, size: DynamicDim, inputs: Arrays, count: int) -> dict[str, Array]:
    padded, missing = dict(inputs), size.source - count
    for name, axis in size.axes:
        widths = [(0, missing * (index == axis)) for index in range(padded[name].ndim)]
        padded[name] = np.pad(padded[name], widths, constant_values=size.padding[name])
    outputs = run(padded)
    for name, places in size.outputs.items():
        for place in sorted(places, key=lambda place: -place.outer):
            kept = range(place.extent - missing)
            parts = _apart(outputs[name], place)
            outputs[name] = _merged(parts.take(kept, place.axis + 1), place)
    return outputs


def _joined(rows: Sequence[Array], place: OutputAxis) -> Array:
    if place.is_new:
        return np.stack(rows)
    firsts = [_apart(row, place).take([0], place.axis + 1) for row in rows]
    return _merged(np.concatenate(firsts, place.axis + 1), place)


def _apart(array: Array, place: OutputAxis) -> Array:
    inner = place.inner if place.outer == -1 else -1
    before, after = array.shape[: place.axis], array.shape[place.axis + 1 :]
    return array.reshape(*before, place.outer, place.extent, inner, *after)


def _merged(array: Array, place: OutputAxis) -> Array:
    return array.reshape(*array.shape[: place.axis], -1, *array.shape[place.axis + 3 :])
