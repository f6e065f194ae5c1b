"""Finds the scales of a quantized network that may have lost digits when TVM printed them."""

from __future__ import annotations

import math

import numpy as np

from irsource.arrays import Array
from irsource.errors import Diagnostics
from relay2onnx.program import Block, Call, calls_in, leaves

PRINTED_DIGITS = 6
# These take scales, but give the plain integer sums.
_IGNORE_SCALES = ("qnn.batch_matmul", "qnn.conv2d", "qnn.contrib_dense_pack", "qnn.dense")


def warn_of_rounded_scales(body: Block, diagnostics: Diagnostics) -> Call | None:
    """Warn if a text may have lost digits of a scale, and return the first call that uses one."""
    calls = calls_in(body)
    rounded = {
        x for call in calls if call.op == "round" for x in call.operands if isinstance(x, str)
    }
    found = [
        (call, scale)
        for call in calls
        if _rounds_by_scale(call, rounded)
        for scale in leaves(call.operands)
        if isinstance(scale, np.ndarray) and _may_be_cut(scale)
    ]
    if not found:
        return None
    first, scale = found[0]
    count = len({scale.item() for _, scale in found})
    diagnostics.warn(
        f"TVM prints {PRINTED_DIGITS} digits, so the scale {scale.item():g} may have lost some"
        + (f" ({count - 1} more likewise)" if count > 1 else "")
        + "; results can then be a few quantisation levels from TVM's",
        first.span,
        hint="if you have the module as JSON (tvm.ir.save_json), convert that: it has every digit",
    )
    return first


def _rounds_by_scale(call: Call, rounded: set[str]) -> bool:
    if call.op in ("divide", "multiply"):
        return call.results[0] in rounded
    is_quantized = call.op.startswith("qnn.") and call.op != "qnn.dequantize"
    return is_quantized and not call.op.startswith(_IGNORE_SCALES)


def _may_be_cut(scale: Array) -> bool:
    """Whether it fills the printed digits. One less counts too, as a last 0 is not printed."""
    number = abs(float(scale)) if scale.dtype.kind == "f" else 0.0
    if not 0 < number < math.inf or math.frexp(number)[0] == 0.5:
        return False
    return float(f"{number:.{PRINTED_DIGITS - 2}g}") != float(f"{number:.{PRINTED_DIGITS}g}")
