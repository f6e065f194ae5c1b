"""Interprets the static source for a dynamic model's inputs: row by row, and on padded input."""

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


def interpret_dynamic(run: Run, sizes: Sequence[DynamicDim], inputs: Arrays) -> dict[str, Array]:
    """The outputs for `inputs`. `run` interprets the source, and `sizes` are in rebuild order."""
    if not sizes:
        return run(inputs)
    *earlier, size = sizes
    inner = partial(interpret_dynamic, run, earlier)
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
    """Run each row alone. A source with several rows is given copies of it."""
    rows = []
    for row in range(count):
        alone = {name: inputs[name].take([row] * size.source, axis) for name, axis in size.axes}
        rows.append(run({**inputs, **alone}))
    return {
        name: _joined([row[name] for row in rows], factors[0]) if factors else rows[0][name]
        for name, factors in size.outputs.items()
    }


def _padded(run: Run, size: DynamicDim, inputs: Arrays, count: int) -> dict[str, Array]:
    padded, missing = dict(inputs), size.source - count
    for name, axis in size.axes:
        widths = [(0, missing * (index == axis)) for index in range(padded[name].ndim)]
        padded[name] = np.pad(padded[name], widths, constant_values=size.padding[name])
    outputs = run(padded)
    for name, factors in size.outputs.items():
        for factor in sorted(factors, key=lambda factor: -factor.outer):
            kept = range(factor.extent - missing)
            parts = _apart(outputs[name], factor)
            outputs[name] = _merged(parts.take(kept, factor.axis + 1), factor)
    return outputs


def _joined(rows: Sequence[Array], factor: OutputAxis) -> Array:
    if factor.is_new:
        return np.stack(rows)
    firsts = [_apart(row, factor).take([0], factor.axis + 1) for row in rows]
    return _merged(np.concatenate(firsts, factor.axis + 1), factor)


def _apart(array: Array, factor: OutputAxis) -> Array:
    inner = factor.inner if factor.outer == -1 else -1
    before, after = array.shape[: factor.axis], array.shape[factor.axis + 1 :]
    return array.reshape(*before, factor.outer, factor.extent, inner, *after)


def _merged(array: Array, factor: OutputAxis) -> Array:
    return array.reshape(*array.shape[: factor.axis], -1, *array.shape[factor.axis + 3 :])
