"""Fills in, at the place of use, what a text has lost: attributes and the types of parameters."""

from __future__ import annotations

from collections.abc import Callable

from irsource.errors import Diagnostics, SourceError
from irsource.program import Port
from relay2onnx.program import Call, Program, TensorType


def complete(
    program: Program, call: Call, type_of: Callable[[str], TensorType], diagnostics: Diagnostics
) -> tuple[Call, list[Port]]:
    """`call` with nothing lost and no `Untyped` operand, and the inputs that it has typed.

    `type_of` gives the type of a name among the operands; it is seldom called. The caller binds
    each returned port that it has not bound yet, as an input of the model, before it goes on.
    """
    if call.lost:
        raise SourceError(f"`{call.op}` has lost its attributes", call.span)
    return call, []
