"""The element types of standard operators: what ONNX allows, and what ONNX Runtime can run."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
from onnx import TensorProto, defs

from irsource.arrays import DType
from onnxgen.ir.dtypes import F16, F32, F64, I32, I64, U8, from_onnx, is_lossless
from onnxgen.options import WORKING_OPSET

# The data types for which ONNX Runtime 1.23 has a CPU kernel, as NumPy's one-letter codes.
# An operator that is not listed has a kernel for every type that ONNX allows.
_KERNEL_TYPES = {
    "f": """Acos Acosh Asin Asinh Atan Atanh AveragePool Celu Col2Im Conv ConvTranspose Cos Cosh
        Det Elu Erf GRU Gelu GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample HardSigmoid
        HardSwish Hardmax InstanceNormalization LRN LSTM LeakyRelu LpPool MaxRoiPool MaxUnpool Mean
        Mish PRelu RNN Selu Sinh Softplus Softsign Tan ThresholdedRelu""",
    "fd": "Gemm SpaceToDepth",
    "Bfd": "DepthToSpace",
    "biqBfd": "ArgMax ArgMin ReduceMax ReduceMin",
    "BIQ": "BitShift",
    "biqBIQfd": "Clip",
    "iqfd": """CumSum Einsum Pow ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean
        ReduceProd ReduceSum ReduceSumSquare TopK""",
    "iqIQfd": "MatMul Max Min",
    "?iqBf": "NonZero",
    "?biqBIQfd": "Pad",
    "bifd": "Relu",
    "biBf": "Resize",
    "?qfd": "Trilu",
    "bqfd": "Unique",
    "iqBfdO": "Where",
}


def kernel_table(ops_by_codes: dict[str, str]) -> dict[str, frozenset[DType]]:
    """Each operator's types, from lists of operators under NumPy's one-letter codes."""
    return {
        op: frozenset(np.dtype(code) for code in codes)
        for codes, ops in ops_by_codes.items()
        for op in ops.split()
    }


KERNEL_TYPES = kernel_table(_KERNEL_TYPES)
_SCHEMA_TYPES = {
    f"tensor({TensorProto.DataType.Name(code).lower()})": from_onnx(code) for code in range(1, 14)
}


@dataclass(frozen=True)
class Signature:
    """The type variable of each input and output. The last one repeats for variadic operators."""

    schema: defs.OpSchema
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    allowed: dict[str, frozenset[DType]]
    data_variable: str | None

    def input_variable(self, index: int) -> str:
        return self.inputs[min(index, len(self.inputs) - 1)]

    def output_variable(self, index: int) -> str:
        return self.outputs[min(index, len(self.outputs) - 1)]


@cache
def signature(op: str) -> Signature:
    schema = defs.get_schema(op, WORKING_OPSET)
    allowed = {
        formal.type_str: frozenset(_SCHEMA_TYPES[t] for t in formal.types if t in _SCHEMA_TYPES)
        for formal in (*schema.inputs, *schema.outputs)
    }
    inputs = tuple(formal.type_str for formal in schema.inputs)
    data = inputs[op == "Where"] if inputs else None
    return Signature(schema, inputs, tuple(f.type_str for f in schema.outputs), allowed, data)


@cache
def running_type(op: str, dtype: DType) -> DType | None:
    """The type in which ONNX Runtime can run `op` on `dtype`: that type, or else a wider one.

    If no kernel's type is wide enough (for fp64 and 64-bit integers), the closest one is returned.
    """
    found = signature(op)
    allowed = found.allowed[found.data_variable or ""]
    usable = KERNEL_TYPES.get(op, allowed) & allowed
    # ONNX Runtime widens fp16 itself where a provider lacks the kernel.
    if dtype in usable or (dtype == F16 and F16 in allowed and F32 in usable):
        return dtype
    for wider in U8, I32, I64, np.dtype(np.uint32), F32, F64:
        if wider in usable and is_lossless(dtype, wider):
            return wider
    nearest = {"f": [F32], "u": [I64, F64, F32], "i": [F64, F32]}.get(dtype.kind, [])
    return next((other for other in nearest if other in usable), None)
