"""What --calibrate does for --precision fp16: it measures ranges, and offers layers to the budget.

A CPU computes most fp16 operators in fp32, which hides an overflow that a GPU would have. So the
ranges are measured in fp32, and compared with what fp16 can hold.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnxgen.analysis.fp16_ranges import Range, Ranges
from onnxgen.building.builder import Builder
from onnxgen.ir.dtypes import F16, F32
from onnxgen.ir.graph import Node, Value
from onnxgen.passes.precision.groups import LayerGroup, multiplications
from onnxgen.passes.precision.statistics import Extremes, Observe

# Other inputs may give values this many times as large, or as small, as the samples did.
HEADROOM = 4
LARGEST = float(np.finfo(F16).max) / HEADROOM
SMALLEST = float(np.finfo(F16).smallest_normal) * HEADROOM


def keep_out_of_range(b: Builder, observe: Observe) -> None:
    """Leave in fp32 what makes or reads a value that is too large or too small for fp16.

    Only what seems to fit is measured: `to_fp16` deals with the rest, such as masks.
    """
    ranges = Ranges(b.main)
    nodes = [node for node in b.main.nodes if not node.output.is_constant]
    values = [*b.main.inputs, *(value for node in nodes for value in node.outputs)]
    peaks = {x: Extremes() for x in values if x.dtype == F32 and ranges.of(x) == Range.FITS}
    observe([(_peak(b, x, ranges.is_logit(x)), found) for x, found in peaks.items()])
    b.main.remove_dead_nodes()
    for value, found in peaks.items():
        if found.highest > LARGEST or 0 < found.highest < SMALLEST:
            for node in filter(None, (value.node, *value.users)):
                node.stays_float = True


def _peak(b: Builder, value: Value, is_logit: bool) -> Value:
    """The largest finite magnitude. Only this is returned by the run, which saves memory."""
    sizes = b.Relu(value) if is_logit else b.Abs(value)
    return b.ReduceMax(b.Where(b.IsInf(sizes), 0.0, sizes), keepdims=0)


def fp16_groups(b: Builder, taken: Sequence[LayerGroup]) -> list[LayerGroup]:
    """Each product with the nodes up to the next one, apart from those in the groups `taken`."""
    others = {node for group in taken for node in group.nodes}
    runs: list[list[Node]] = [[]]
    has_product = False
    for node in b.main.walk():
        if node.output.is_constant or node in others or node.stays_float:
            continue
        if multiplications(node) != 0:
            runs += [[]] if has_product else []
            has_product = True
        runs[-1].append(node)
    return [LayerGroup.of(run) for run in runs if run]
