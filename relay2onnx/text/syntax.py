"""The syntax tree. The parser has already resolved each use of a variable to its declaration."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import TypeAlias

from irsource.arrays import Array
from irsource.errors import SourceError
from irsource.source import Span
from relay2onnx.program import TensorType

# A string is the text of a type that holds no tensor we know: a function, an ADT, `bfloat16`.
Type: TypeAlias = "TensorType | tuple[Type, ...] | str"


@dataclass(eq=False, slots=True)
class Variable:
    """A parameter or a bound variable.

    A parameter has no `value`.

    `%3 = ...` only names a shared node, which may be used outside the block that prints it. For
    such a node `needs` lists the earlier ones that it uses.
    """

    name: str
    span: Span
    type: Type | None = None
    value: Expression | None = None
    needs: tuple[Variable, ...] = ()


@dataclass(eq=False, slots=True)
class Global:
    name: str
    span: Span


@dataclass(eq=False, slots=True)
class Constructor:
    """`Cons`, `Nil`, or the wrapper of a tensor in a tensor array."""

    name: str
    span: Span


@dataclass(eq=False, slots=True)
class Meta:
    """A reference into the metadata section: `meta[kind][index]`."""

    kind: str
    index: int
    span: Span
    type: Type | None = None


@dataclass(eq=False, slots=True)
class Scalar:
    array: Array


@dataclass(eq=False, slots=True)
class Operator:
    name: str
    operands: list[Expression]
    attributes: dict[str, RawAttribute]
    attribute_object: Meta | None
    type: Type | None
    span: Span


@dataclass(eq=False, slots=True)
class Application:
    callee: Expression
    arguments: list[Expression]
    span: Span


@dataclass(eq=False, slots=True)
class Tuple:
    fields: list[Expression]
    span: Span


@dataclass(eq=False, slots=True)
class Projection:
    """A field of a tuple. `%t.1.0` has the path [1, 0]."""

    whole: Expression
    path: list[int]
    span: Span


@dataclass(eq=False, slots=True)
class Conditional:
    condition: Expression
    then: Body
    otherwise: Body
    span: Span


@dataclass(eq=False, slots=True)
class Body:
    bindings: list[Variable]
    result: Expression


@dataclass(eq=False, slots=True)
class Function:
    """A global or local function.

    `size` counts its own expressions, and `operators` the operator calls among them.

    `callees` holds what each of its function calls calls. `uses_lists` is set on a global function
    in a text, if it names a list or a tensor array of the prelude.
    """

    parameters: list[Variable]
    body: Body
    span: Span
    size: int = 0
    operators: int = 0
    callees: list[Expression] = field(default_factory=list)
    uses_lists: bool = False


@dataclass(eq=False, slots=True)
class Refused:
    """Something that cannot be converted. It is an error only if an output depends on it."""

    error: SourceError


Expression: TypeAlias = (
    Variable
    | Global
    | Constructor
    | Meta
    | Scalar
    | Operator
    | Application
    | Tuple
    | Projection
    | Conditional
    | Body
    | Function
    | Refused
)
RawAttribute: TypeAlias = "int | float | bool | str | Meta | list[RawAttribute] | None"

PRELUDE_CONSTRUCTOR = re.compile(r"Cons|Nil|tensor(?:_constructor|[0-6])_(?:float|u?int|bool)\w*")


def refused(what: str, span: Span) -> Refused:
    hint = "ONNX has nothing like it; pass --outputs to convert the values that come before"
    return Refused(SourceError(f"{what} cannot be converted", span, hint=hint))


def constructor(name: str, span: Span) -> Constructor | Refused:
    if PRELUDE_CONSTRUCTOR.fullmatch(name):
        return Constructor(name, span)
    return refused(f"`{name}` works on an algebraic data type, which", span)
