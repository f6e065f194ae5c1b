"""Puts back together a product whose weight has a zero point.

CanonicalizeOps writes `sum(x * (w - z))` as `sum(x * w) - z * sum(x)`, and for a convolution it
gets the sum over each window from an average pool. One product is exact too, and much faster.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from relay2onnx.program import Call, Operand

Definitions = Mapping[str, Call]


def fuse_zero_point(call: Call, definitions: Definitions) -> Call:
    """Rewrite `sum(x * w) - z * sum(x)` as one `qnn.conv2d` or `qnn.dense`; keep other calls."""
    if call.op != "subtract" or len(call.operands) != 2:
        return call
    product = _made_by(call.operands[0], definitions, "nn.conv2d", "nn.dense", operands=2)
    if product is None or product.attributes.get("out_dtype") != "int32":
        return call
    sums, zero = _without_factor(call.operands[1], definitions)
    read = _window_sums_of if product.op == "nn.conv2d" else _row_sums_of
    cast = _made_by(read(sums, product.attributes, definitions), definitions, "cast")
    if cast is None or cast.attributes.get("dtype") != "int32":
        return call
    if not isinstance(x := product.operands[0], str) or str(cast.operands[0]) != x:
        return call
    zeros, one = [np.array(n, np.int32) for n in (0, zero)], np.array(1, np.float32)
    operands = (*product.operands, *zeros, one, one)
    return replace(call, op=f"q{product.op}", operands=operands, attributes=product.attributes)


def _made_by(x: Operand | None, found: Definitions, *ops: str, operands: int = 1) -> Call | None:
    call = found.get(x) if isinstance(x, str) else None
    is_match = call and call.op in ops and len(call.operands) == operands and not call.lost
    return call if is_match else None


def _without_factor(x: Operand, definitions: Definitions) -> tuple[Operand, int]:
    if call := _made_by(x, definitions, "multiply", operands=2):
        for factor, other in call.operands, call.operands[::-1]:
            if isinstance(factor, np.ndarray) and factor.dtype == np.int32:
                return other, int(factor)
    return x, 1


def _summed(x: Operand, axis: int, definitions: Definitions) -> Operand | None:
    call = _made_by(x, definitions, "sum")
    if call is None or call.attributes.get("axis") != [axis] or call.attributes.get("exclude"):
        return None
    return call.operands[0] if call.attributes.get("keepdims") else None


def _row_sums_of(x: Operand, dense: Mapping[str, Any], definitions: Definitions) -> Operand | None:
    call = _made_by(x, definitions, "sum")
    declared = call.types[0] if call else None
    return _summed(x, len(declared.shape) - 1, definitions) if declared else None


def _window_sums_of(
    x: Operand, conv: Mapping[str, Any], definitions: Definitions
) -> Operand | None:
    layout, kernel = conv.get("data_layout", "NCHW"), conv.get("kernel_size")
    strides = conv.get("strides", [1, 1])
    is_pair = isinstance(kernel, list) and [type(size) for size in kernel] == [int, int]
    if layout not in ("NCHW", "NHWC") or not is_pair or not _is_plain(conv):
        return None
    if pool := _made_by(x, definitions, "nn.avg_pool2d"):
        given = pool.attributes
        found = given.get("layout", "NCHW"), given.get("pool_size"), given.get("strides", [1, 1])
        x, taps = _without_factor(pool.operands[0], definitions)
        if found != (layout, kernel, strides) or taps != math.prod(conv["kernel_size"]):
            return None
        if not _is_plain(given):
            return None
    elif not kernel == strides == [1, 1]:
        return None
    if (groups := conv.get("groups", 1)) == 1:
        return _summed(x, layout.index("C"), definitions)
    return x if groups == conv.get("channels") else None


def _is_plain(window: Mapping[str, Any]) -> bool:
    is_padded = window.get("padding", [0]) not in ([0], [0] * 2, [0] * 4)
    is_dilated = window.get("dilation", [1, 1]) != [1, 1]
    return not (is_padded or is_dilated or window.get("ceil_mode") or window.get("out_layout"))
