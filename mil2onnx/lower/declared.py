"""Holds the type that a statement declares against the one that the lowering inferred."""

from __future__ import annotations

from irsource.errors import SourceError
from mil2onnx.syntax import ListType, Statement, Variable
from onnxgen.builder import Builder
from onnxgen.dims import differ, show
from onnxgen.dtypes import STRING
from onnxgen.graph import Value


def check_declared(b: Builder, statement: Statement, variable: Variable, value: Value) -> None:
    """Sizes that only the declaration knows are taken from it."""
    declared = variable.type
    if isinstance(declared, ListType):
        return
    dtype = STRING if declared.element == "string" else declared.dtype
    shape = declared.shape
    shape_fits = shape is None or (
        len(shape) == value.rank
        and not any(
            size is not None and differ(size, found)
            for size, found in zip(shape, value.dims, strict=True)
        )
    )
    dtype_fits = dtype is None or dtype == value.dtype
    if shape_fits and dtype_fits:
        if shape is not None:
            b.refine(value, shape)
        return
    message = f"is declared as {declared}, but its result is {value.dtype} {show(value.dims)}"
    if statement.op != "cast" or not dtype_fits:
        raise SourceError(
            message, hint="check its arguments, and any shape given with --input-shape"
        )
    b.warn(f"{statement.subject} {message}", "a cast keeps the shape, so the result's is used")
