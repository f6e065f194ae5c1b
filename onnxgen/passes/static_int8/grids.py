"""Chooses the 256 numbers that a tensor's codes stand for, from its measured range.

One range serves the whole tensor. A range for each channel gains nothing on ResNet-18 and
MobileNetV2, and costs 10 dB on pictures that are unlike the samples.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from onnxgen.ir.graph import Node, Value
from onnxgen.passes.precision.statistics import Extremes
from onnxgen.passes.static_int8.regions import gated_by, is_copy

# Below this, x * sigmoid(x) is within 0.007 of zero.
LOWEST_SILU_INPUT = -7.0
# A narrower range is taken for a tensor that the samples have not exercised.
NARROWEST_RANGE = 1e-20


@dataclass(frozen=True)
class Grid:
    """A code `q` stands for `scale * (q - zero)`."""

    scale: float
    zero: int


def range_source(value: Value) -> Value:
    """The value whose range serves this one.

    What is only clamped, copied or joined needs no code outside the range of the result. So a
    layer saturates as its ReLU would, and the parts of a Concat need no requantizing.
    """
    while value.has_one_user:
        user = value.users[0]
        if not (user.op in ("Clip", "Relu") or is_copy(user)) or user.output.dtype != value.dtype:
            break
        value = user.output
    return value


def grid_of(value: Value, measured: Mapping[Value, Extremes]) -> Grid | None:
    """None if the samples show no usable range."""
    source = range_source(value)
    extremes = measured[source]
    low, high = extremes.lowest, extremes.highest
    if not NARROWEST_RANGE < high - low < math.inf:
        return None
    if source.made_by("HardSigmoid", "Sigmoid"):
        return Grid(1 / 255, 0)
    gate = next((user for user in source.users if gated_by(user)), None)
    if gate and gate.op == "Sigmoid":
        low = max(low, LOWEST_SILU_INPUT)
    elif gate and (closed := closing_point(gate)) < 0 and high < -254 * closed:
        # With code 0 exactly where the gate closes, the gate is a Clip of the same codes.
        zero = math.floor(255 * closed / (closed - high))
        return Grid(-closed / zero, zero)
    scale = (high - low) / 255
    return Grid(scale, round(-low / scale))


def closing_point(hard_sigmoid: Node) -> float:
    """The input up to which a HardSigmoid gives 0; NaN if it does not rise."""
    slope, offset = hard_sigmoid.attrs.get("alpha", 0.2), hard_sigmoid.attrs.get("beta", 0.5)
    return float(-offset / slope) if slope > 0 else math.nan
