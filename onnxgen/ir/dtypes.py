"""Element types. They are NumPy's, so frontends, weights and graphs all use the same ones."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto, helper

from irsource.arrays import DType

BOOL: DType = np.dtype(np.bool_)
I8: DType = np.dtype(np.int8)
I16: DType = np.dtype(np.int16)
I32: DType = np.dtype(np.int32)
I64: DType = np.dtype(np.int64)
U8: DType = np.dtype(np.uint8)
U16: DType = np.dtype(np.uint16)
U32: DType = np.dtype(np.uint32)
U64: DType = np.dtype(np.uint64)
F16: DType = np.dtype(np.float16)
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)
STRING: DType = np.dtype(object)


def to_onnx(dtype: DType) -> int:
    return TensorProto.STRING if dtype.kind in "OUS" else helper.np_dtype_to_tensor_dtype(dtype)


def from_onnx(code: int) -> DType:
    return STRING if code == TensorProto.STRING else helper.tensor_dtype_to_np_dtype(code)


def type_range(dtype: DType) -> tuple[float, float]:
    """The least and the greatest number of a type; infinite for a float."""
    if dtype.kind not in "iu":
        return (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
    return float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)


def is_lossless(source: DType, target: DType) -> bool:
    """Whether a cast keeps every value. Stricter than NumPy, which allows int64 to float64."""
    if source.kind in "iu" and target.kind == "f":
        return source.itemsize < target.itemsize
    return bool(np.can_cast(source, target, "safe"))
