"""Notices an input type that was edited by hand, while the rest of the text keeps the old size."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import Dim, Symbolic, is_symbol, symbols_in
from onnxgen.ir.graph import Value
from onnxgen.semantics.operators import UNARY

HINT = (
    "if an input's type was edited, put it back and make the dimension dynamic instead, "
    "as in --input-shape NAME=batch,3,224,224"
)
# Where a text without type comments first shows that it was written for another size.
OPERATORS = ("reshape", "nn.dense")


@contextmanager
def hinted(op: str) -> Iterator[None]:
    try:
        yield
    except SourceError as error:
        if op in OPERATORS:
            error.diagnostics = [replace(d, hint=d.hint or HINT) for d in error.diagnostics]
        raise


def check_declared(b: Builder, value: Value, declared: Sequence[int | None]) -> None:
    """Refuse a static declared size that depends on an input's dynamic dimension.

    TVM writes `?` for any size that follows from an input's `?`.
    """
    for found, size in zip(value.dims, declared, strict=True):
        if size is not None:
            _refuse_if_from_input(b, found, f"the text declares the size {size} for its result")


def check_constant_shapes(b: Builder, op: str, operands: Sequence[object], result: Value) -> None:
    """Refuse a constant shape that only fits one size of an input's dynamic dimension.

    A reshape to `[1, 512]` fixes the batch, and so does one to `[1, -1]` before a weight.
    """
    x, *others = (operand for operand in operands if isinstance(operand, Value))
    if op == "reshape" and result.is_static:
        _refuse_if_from_input(b, x.size, f"it reshapes to the constant {list(result.shape)}")
    elif op == "nn.dense" and others and others[0].is_static and not is_symbol(x.dims[-1]):
        while not x.is_static and (activation := x.made_by(*UNARY)):
            x = activation[0]
        reshape = None if x.is_static else x.made_by("Reshape")
        if reshape and reshape[0].rank and x.dims[0] == 1:
            _refuse_if_from_input(b, reshape[0].dims[0], "a reshape before it leaves only one row")


def _refuse_if_from_input(b: Builder, size: Dim, cause: str) -> None:
    """Raise if `size` follows from one dynamic dimension of an input.

    Only a size that one input's axis decides, as `2048 * batch`, is certainly meant to vary.
    """
    terms = size.terms if isinstance(size, Symbolic) else ()
    is_plain = all(atom.operation in ("symbol", "floordiv") for term, _ in terms for atom in term)
    symbols = set(symbols_in(size))
    if is_plain and len(symbols) == 1:
        value, axis = b.symbols.witness(*symbols)
        if value in b.main.inputs and b.graph is b.main:
            raise SourceError(f"axis {axis} of `{value.label}` is `?`, but {cause}", hint=HINT)
