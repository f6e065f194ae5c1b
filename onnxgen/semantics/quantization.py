"""The pseudo-ops for quantized arithmetic. All are elementwise, with broadcasting.

`passes/integer` reads them under --quantize int8, and `targets/quantization.py` lowers the rest.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from irsource.arrays import DType
from onnxgen.ir.dtypes import I32
from onnxgen.ir.graph import FUSED, Value

# (x, scale, zero), all fp32: `round(x / scale) + zero`, saturated to the type `to`. Ties go to
# even. With `ties_away` they go away from zero and NaN becomes the largest value, as in TVM.
QUANTIZE = f"{FUSED}Quantize"
# (q, scale, zero): `(q - zero) * scale` in the scale's type. The difference has the zero's type.
DEQUANTIZE = f"{FUSED}Dequantize"
# (x, multiplier, shift), the last two int64: `x * multiplier * 2^(shift - 31)` as int32, rounded
# as `rounding` says.
RESCALE = f"{FUSED}Rescale"
# (x): the nearest whole number, with ties away from zero.
ROUND_AWAY = f"{FUSED}RoundAway"

QUANTIZATION_OPS = frozenset({QUANTIZE, DEQUANTIZE, RESCALE, ROUND_AWAY})
Rounding = Literal["half_up", "half_away", "floor"]
FRACTION_BITS = 31


def result_type(op: str, operands: Sequence[Value], attrs: Mapping[str, Any]) -> DType:
    if op == QUANTIZE:
        dtype: DType = attrs["to"]
        return dtype
    return I32 if op == RESCALE else operands[op == DEQUANTIZE].dtype
