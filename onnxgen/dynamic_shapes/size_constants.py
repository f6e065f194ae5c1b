"""Finds numbers that tracing has computed from the height or width, and frozen.

An unbiased variance over a 4x4 image is traced as a mean times 16/15, and `x / sqrt(h * w)` as
`x * 0.25`. Such a constant is wrong at every other size, so it is refused. One that models also
use for other reasons gets a warning.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import numpy as np

from irsource.frontend import Site
from onnxgen.dynamic_shapes.axis_factors import AxisFactor, NotDynamic
from onnxgen.dynamic_shapes.copying import Copier
from onnxgen.ir.dims import exact_quotient, product
from onnxgen.ir.graph import Graph, Node, Value
from onnxgen.semantics.evaluation import small_contents
from onnxgen.semantics.operators import ELEMENTWISE, VIEWS

_MEANS = ("ReduceMean", "GlobalAveragePool")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
# Activations, such as hard swish, and the range of a pixel. They are no sign of a size.
_EVERYDAY = (1, 2, 3, 4, 6, math.sqrt(2), 127.5, 255)
# Scales of attention, of residual branches and of pixels, which a size may equal by chance.
_COMMON = (5, 8, math.sqrt(32), 10, 100, 127, 128)


def review(graph: Graph, rebuilt: Copier) -> Iterator[tuple[str, Site | None]]:
    """The warnings for `graph`, whose values have been given their axis factors in `rebuilt`."""
    of_inputs = [n for x in graph.inputs for f in rebuilt[x].factors for n in _sizes(x, f)]
    # For the results of a mean over the axis, the number of elements that it averaged.
    averaged: dict[Value, int] = {}
    for node in graph.nodes:
        own = [n for x in node.operands for f in rebuilt[x].factors for n in _sizes(x, f)]
        statistics = [x for x in node.operands if x in averaged and x.size == node.output.size]
        counts = [averaged[x] for x in statistics]
        if node.op in _MEANS and (count := _averaged_count(node, rebuilt)):
            averaged[node.output] = count
        elif counts and node.op in (*ELEMENTWISE, *VIEWS):
            averaged[node.output] = counts[0]
        for number in _scalars(node) if own or counts else ():
            reason = f"uses {number:.5g}, which seems to be computed from the source's size"
            if _is_among(number, _EVERYDAY) and not (counts and node.op in ("Mul", "Div")):
                continue
            is_held = _is_among(number, [*_of_sizes(own), *_of_counts(counts)])
            if is_held and not _is_among(number, (*_COMMON, *_EVERYDAY)):
                refusal = NotDynamic(reason)
                refusal.site = node.site
                raise refusal
            if is_held or _is_among(number, _of_sizes(of_inputs)):
                yield f"{reason}, but is taken to be a constant", node.site


def _averaged_count(mean: Node, rebuilt: Copier) -> int | None:
    if not rebuilt[mean[0]].factors or rebuilt[mean.output].factors:
        return None
    count = exact_quotient(mean[0].size, mean.output.size)
    return count if isinstance(count, int) else None


def _sizes(value: Value, factor: AxisFactor) -> list[float]:
    """The numbers that code takes from a tensor's shape: a side, the area, and so on."""
    dims, side = value.dims, factor.extent
    first = min(factor.axis, len(dims) - 2)
    is_image = dims[factor.axis] == side and len(dims) > 3
    area = product(dims[first : first + 2]) if is_image else dims[factor.axis]
    found: list[float] = [side, side - 1, (side - 1) / 2]
    if isinstance(area, int):  # If not, the other side is dynamic, and has been through this.
        found += [area, area - 1, math.sqrt(area), math.log(area)]
    return found


def _of_sizes(sizes: Iterable[float]) -> list[float]:
    return [size for size in sizes if size > 1]


def _of_counts(counts: Iterable[int]) -> list[float]:
    """What turns a mean into a sum, a norm, or an unbiased variance or deviation."""
    ratios = [ratio for n in counts if n > 1 for ratio in (n, n - 1, n / (n - 1))]
    return _of_sizes([*ratios, *map(math.sqrt, ratios)])


def _scalars(node: Node) -> list[float]:
    """The magnitudes of a node's constant operands that have one number, or one for each axis."""
    found: list[float] = []
    for x in node.operands if node.op in (*_ARITHMETIC, "Concat") and node.output.is_float else ():
        array = small_contents(x, 1 << 16)
        if array is not None and array.size and (array.size == 2 or array.min() == array.max()):
            found += np.unique(np.abs(array)).tolist()
    return [number for number in found if 0 < number < math.inf and number != 1]


def _is_among(number: float, candidates: Iterable[float]) -> bool:
    """Whether `number` is one of `candidates` or its reciprocal, rounded to fp32 or to fp16."""
    exact = np.array(list(candidates), float)
    exact = np.concatenate([exact, 1 / exact])
    with np.errstate(over="ignore"):
        is_rounded = exact.astype(np.float16).astype(float) == number
    return bool((is_rounded | np.isclose(exact, number, rtol=3e-7, atol=0)).any())
