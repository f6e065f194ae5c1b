"""Binds a source operator's arguments to a Python function whose signature is the schema.

An annotation says what a parameter takes:

    the operand class (`Value`, `Array`)    a tensor that is computed when the model runs
    int, float, bool, str, Literal[...]     a constant; a tensor of one element will do
    np.ndarray                              a constant tensor
    list[X]                                 several of X, or one
    A | B                                   the first that fits; `None` admits an absent value
    object                                  anything, as it was given

A parameter named like a Python keyword or builtin may carry a trailing underscore.
"""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np

from irsource.errors import Diagnostic, SourceError, suggest
from irsource.limits import MAX_LIST_ARGUMENT

# Stands for the result of a statement that failed, so that its users are still checked.
FAILED: Any = object()

_NOUNS = {int: "an integer", float: "a number", bool: "true or false", str: "a string"}


class _Misfit(Exception):
    """An argument does not fit an annotation."""


@dataclass(frozen=True)
class Parameter:
    name: str
    annotation: Any
    required: bool
    positional: bool


@cache
def parameters_of(function: Callable[..., Any], skip: int = 0) -> dict[str, Parameter]:
    """The schema of `function` by source name, less its first `skip` parameters."""
    hints = typing.get_type_hints(function)
    return {
        found.name.removesuffix("_"): Parameter(
            found.name,
            hints[found.name],
            found.default is found.empty,
            found.kind is not found.KEYWORD_ONLY,
        )
        for found in list(inspect.signature(function).parameters.values())[skip:]
    }


@dataclass(frozen=True)
class Binder:
    """Checks and converts an operator's arguments, for one kind of run-time tensor.

    `as_operand` wraps a literal; `as_constant` gives an operand's contents, or None.

    `operand` is the annotation that marks a run-time tensor, and `operand_class` its class.
    """

    operand: Any
    operand_class: type
    as_operand: Callable[[Any], Any]
    as_constant: Callable[[Any], Any]
    skip: int = 0

    def bind(
        self, function: Callable[..., Any], positional: Sequence[Any], named: Mapping[str, Any]
    ) -> dict[str, Any] | None:
        """Keyword arguments for `function`, or None if one is FAILED. Raises every misfit."""
        schema = parameters_of(function, self.skip)
        slots = [name for name, parameter in schema.items() if parameter.positional]
        problems: list[Diagnostic] = []

        def problem(message: str, hint: str | None = None) -> None:
            problems.append(Diagnostic("error", message, hint=hint))

        if len(positional) > len(slots):
            problem(f"takes at most {len(slots)} operands, but has {len(positional)}")
        given = dict(zip(slots, positional, strict=False))
        for name in given.keys() & named.keys():
            problem(f"`{name}` is given twice")
        given.update(named)
        bound, failed = {}, False
        for name, argument in given.items():
            if name not in schema:
                problem(f"unknown argument `{name}`", suggest(name, schema, "arguments"))
            elif _holds_failure(argument):
                failed = True
            else:
                annotation = schema[name].annotation
                try:
                    bound[schema[name].name] = self._convert(argument, annotation)
                except _Misfit:
                    wanted, found = self._wanted(annotation), self._found(argument)
                    problem(f"`{name}` must be {wanted}, but is {found}")
        for name, parameter in schema.items():
            if parameter.required and name not in given:
                problem(f"`{name}` is missing")
        if problems:
            raise SourceError.of(problems)
        return None if failed else bound

    def _convert(self, argument: Any, annotation: Any) -> Any:
        origin, members = typing.get_origin(annotation), typing.get_args(annotation)
        if annotation is object:
            return argument
        if origin in (typing.Union, types.UnionType):
            for member in members:
                try:
                    return self._convert(argument, member)
                except _Misfit:
                    continue
            raise _Misfit
        if (annotation is type(None)) != (argument is None):
            raise _Misfit
        if argument is None:
            return None
        if annotation == self.operand:
            return self._operand(argument)
        if origin is list:
            return [self._convert(item, members[0]) for item in self._items(argument, members[0])]
        if annotation is np.ndarray or origin is np.ndarray:
            return self._array(argument)
        if origin is Literal:
            return _one_of(self._scalar(argument), members)
        if annotation in _NOUNS:
            return _scalar_as(self._scalar(argument), annotation)
        if isinstance(argument, origin or annotation):
            return argument
        raise _Misfit

    def _operand(self, argument: Any) -> Any:
        if isinstance(argument, self.operand_class):
            return argument
        if isinstance(argument, np.ndarray | np.generic | int | float):
            return self.as_operand(argument)
        raise _Misfit

    def _is_huge(self, argument: Any) -> bool:
        """Whether a tensor is too long to become a list. This does not compute its contents."""
        size = getattr(argument, "size", 0)
        return isinstance(size, int) and size > MAX_LIST_ARGUMENT

    def _constant(self, argument: Any) -> Any:
        if not isinstance(argument, self.operand_class):
            return argument
        contents = self.as_constant(argument)
        if contents is None:
            raise _Misfit
        return contents

    def _array(self, argument: Any) -> Any:
        try:
            array = np.asarray(self._constant(argument))
        except ValueError:
            raise _Misfit from None
        if array.dtype == object:
            raise _Misfit
        return array

    def _items(self, argument: Any, member: Any) -> Sequence[Any]:
        if isinstance(argument, list | tuple):
            return argument
        if member == self.operand:
            return [argument]
        if self._is_huge(argument):
            raise _Misfit
        contents = self._constant(argument)
        return list(contents) if isinstance(contents, np.ndarray) and contents.ndim else [contents]

    def _scalar(self, argument: Any) -> Any:
        if self._is_huge(argument):
            raise _Misfit
        contents = self._constant(argument)
        if isinstance(contents, np.ndarray | np.generic):
            if contents.size != 1:
                raise _Misfit
            return contents.item()
        return contents

    def _wanted(self, annotation: Any) -> str:
        origin, members = typing.get_origin(annotation), typing.get_args(annotation)
        if annotation == self.operand:
            return "a tensor"
        if origin in (typing.Union, types.UnionType):
            return " or ".join(self._wanted(m) for m in members if m is not type(None))
        if origin is Literal:
            return "one of " + ", ".join(repr(member) for member in members)
        if origin is list:
            return f"a list in which each is {self._wanted(members[0])}"
        if annotation in _NOUNS:
            return f"{_NOUNS[annotation]} (a constant)"
        if np.ndarray in (annotation, origin):
            return "a constant tensor"
        return f"a {getattr(annotation, '__name__', annotation)}"

    def _found(self, argument: Any) -> str:
        if self._is_huge(argument):
            return f"a tensor of {argument.size:,} elements (the limit is {MAX_LIST_ARGUMENT:,})"
        try:
            contents = self._constant(argument)
        except _Misfit:
            return "not known until the model runs"
        if isinstance(contents, np.ndarray | np.generic):
            if contents.size > 8:
                return f"a {contents.dtype} tensor of shape {list(contents.shape)}"
            contents = contents.tolist()
        if isinstance(contents, list | tuple) and not all(map(np.isscalar, contents)):
            return f"a list of {len(contents)}"
        plain = contents is None or isinstance(contents, int | float | str | list | tuple)
        return repr(contents)[:80] if plain else f"a {type(contents).__name__}"


def _holds_failure(argument: Any) -> bool:
    if isinstance(argument, list | tuple):
        return any(map(_holds_failure, argument))
    return argument is FAILED


def _scalar_as(scalar: Any, kind: type) -> Any:
    if kind is str or isinstance(scalar, str):
        fits = kind is str and isinstance(scalar, str)
    elif kind is bool:
        fits = isinstance(scalar, int) and scalar in (0, 1)
    elif kind is int:
        fits = isinstance(scalar, int) or (isinstance(scalar, float) and scalar.is_integer())
    else:
        fits = isinstance(scalar, int | float)
    if not fits:
        raise _Misfit
    return kind(scalar)


def _one_of(scalar: Any, choices: Sequence[Any]) -> Any:
    """The choice that equals `scalar`.

    Both formats fold the case of many mode strings, so case alone is no misfit.
    """
    for choice in choices:
        if isinstance(scalar, str) and isinstance(choice, str):
            if scalar.lower() == choice.lower():
                return choice
        elif isinstance(scalar, int | float) and scalar == choice:
            return choice
    raise _Misfit
