"""Holds the type that a statement declares against the one that the lowering inferred."""

from __future__ import annotations

from irsource.errors import SourceError
from mil2onnx.program import ListType, Statement, Variable
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import differ, show
from onnxgen.ir.dtypes import F16, F32, STRING
from onnxgen.ir.graph import Value


def as_declared(b: Builder, statement: Statement, variable: Variable, value: Value) -> Value:
    """Sizes that only the declaration knows are taken from it."""
    declared = variable.type
    if isinstance(declared, ListType):
        return value
    if declared.shape == value.dims and declared.dtype is value.dtype:
        return value
    dtype = STRING if declared.element == "string" else declared.dtype
    shape = (None,) * value.rank if declared.shape is None else declared.shape
    shape_fits = len(shape) == value.rank and not any(
        size is not None and differ(size, found)
        for size, found in zip(shape, value.dims, strict=True)
    )
    dtype_fits = dtype is None or dtype == value.dtype
    if shape_fits and dtype_fits:
        return b.refine(value, shape)
    message = f"is declared as {declared}, but its result is {value.dtype} {show(value.dims)}"
    if dtype_fits and statement.op == "cast":
        b.warn(f"{statement.subject} {message}", "a cast keeps the shape, so the result's is used")
        return value
    # For ios15 coremltools turns an fp16 input into fp32, and leaves its users' types as they were.
    if shape_fits and statement.opset == 15 and (declared.element, value.dtype) == ("fp16", F32):
        b.warn(f"{statement.subject} {message}", "the result is cast to fp16")
        return b.refine(b.cast(value, F16), shape)
    raise SourceError(message, hint="check its arguments, and any shape given with --input-shape")
