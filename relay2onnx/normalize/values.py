"""The symbolic values that the inliner computes with."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias, cast

from irsource.errors import SourceError
from irsource.source import Span
from relay2onnx.program import Operand, Statement, Tensor, TensorType, Untyped
from relay2onnx.text.syntax import Function, Type, Variable


@dataclass(eq=False, slots=True)
class Frame:
    """The variables of one call of a function.

    A variable that could not be converted holds its error, which is raised if it is read.
    """

    parent: Frame | None
    values: dict[Variable, Value | SourceError] = field(default_factory=dict)

    def find(self, variable: Variable) -> Value | SourceError | None:
        frame: Frame | None = self
        while frame and variable not in frame.values:
            frame = frame.parent
        return frame.values[variable] if frame else None


@dataclass(eq=False, slots=True)
class Closure:
    function: Function
    frame: Frame


@dataclass(eq=False, slots=True)
class RecursiveCall:
    """A recursive call: its function is still being inlined."""

    closure: Closure
    arguments: list[Value]
    span: Span


@dataclass(eq=False, slots=True)
class Path:
    statements: list[Statement]
    value: Value


@dataclass(eq=False, slots=True)
class RecursiveIf:
    """An `if` with a recursive call in a branch. `loops.py` emits it as part of a loop."""

    condition: Tensor
    then: Path
    otherwise: Path
    span: Span


@dataclass(eq=False, slots=True)
class Builtin:
    """A constructor or a function of TVM's prelude, which `prelude.py` evaluates."""

    name: str
    span: Span


@dataclass(eq=False, slots=True)
class StaticList:
    """A list whose length is known while converting. Its items may be any values."""

    items: tuple[Value, ...]


@dataclass(eq=False, slots=True)
class RuntimeList:
    """A list of tensors that exists when the model runs, as the result `name` of a statement."""

    name: str


Value: TypeAlias = (
    "Tensor | Untyped | tuple[Value, ...] | Closure | RecursiveCall | RecursiveIf"
    " | Builtin | StaticList | RuntimeList"
)


def recursive_calls(value: Value) -> Iterator[RecursiveCall]:
    if isinstance(value, RecursiveCall):
        yield value
    elif isinstance(value, RecursiveIf):
        yield from recursive_calls(value.then.value)
        yield from recursive_calls(value.otherwise.value)


def refuse_recursion(value: Value) -> None:
    for call in recursive_calls(value):
        raise SourceError(
            "this recursive call is not the last thing its function does, so it is not a loop",
            call.span,
            hint="only tail recursion converts; pass --outputs to convert the values before it",
        )


def as_operand(value: Value, span: Span) -> Operand:
    refuse_recursion(value)
    if isinstance(value, tuple):
        return tuple(as_operand(item, span) for item in value)
    if isinstance(value, StaticList | RuntimeList):
        raise SourceError("a list is used here where a tensor is needed", span)
    if isinstance(value, Closure | RecursiveCall | RecursiveIf | Builtin):
        raise SourceError(
            "a function is used as a value here, which cannot be converted",
            span,
            hint="if the file holds an earlier stage of the module, convert that; or pass "
            "--outputs to convert the values before this one",
        )
    return value


def tensors(value: Value, span: Span) -> list[Tensor]:
    """The leaves of a tuple. `prune.py` later replaces any `Untyped` among them."""
    if isinstance(value, RuntimeList):
        return [value.name]
    if isinstance(value, StaticList):
        return tensors(value.items, span)
    if isinstance(value, tuple):
        return [leaf for item in value for leaf in tensors(item, span)]
    return [cast("Tensor", as_operand(value, span))]


def shaped_like(pattern: Value, items: Iterator[Tensor]) -> Value:
    if isinstance(pattern, RuntimeList):
        return RuntimeList(cast("str", next(items)))
    if isinstance(pattern, StaticList):
        return StaticList(tuple(shaped_like(item, items) for item in pattern.items))
    if isinstance(pattern, tuple):
        return tuple(shaped_like(item, items) for item in pattern)
    return next(items)


def require_alike(first: Value, second: Value, what: str, span: Span) -> None:
    if isinstance(first, StaticList) and isinstance(second, StaticList):
        require_alike(first.items, second.items, what, span)
    elif isinstance(first, StaticList | RuntimeList) != isinstance(
        second, StaticList | RuntimeList
    ):
        raise SourceError(f"{what} are a list in one case, and not in the other", span)
    elif isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
        for pair in zip(first, second, strict=True):
            require_alike(*pair, what, span)
    elif isinstance(first, tuple) or isinstance(second, tuple):
        raise SourceError(f"{what} are not tuples of one form", span)


def leaf_types(value: Value, declared: Type | None) -> list[TensorType | None]:
    if isinstance(value, StaticList):
        return leaf_types(value.items, None)
    if not isinstance(value, tuple):
        return [declared if isinstance(declared, TensorType) else None]
    fits = isinstance(declared, tuple) and len(declared) == len(value)
    fields = declared if fits and isinstance(declared, tuple) else [None] * len(value)
    return [leaf for pair in zip(value, fields, strict=True) for leaf in leaf_types(*pair)]


def static_lists(value: Value) -> int:
    if isinstance(value, StaticList):
        return 1 + static_lists(value.items)
    return sum(map(static_lists, value)) if isinstance(value, tuple) else 0
