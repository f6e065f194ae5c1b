"""Turns a tail-recursive function into a `While`.

The function's body is a tree of `if`s whose leaves either call it again or return. Three copies of
that tree make the loop: the condition tests whether a recursive call is reached, the body computes
that call's arguments, and the code after the loop computes the returned value.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from irsource.errors import SourceError
from irsource.source import Span
from relay2onnx.normalize.statements import Emitter
from relay2onnx.normalize.values import (
    Closure,
    Path,
    RecursiveCall,
    RecursiveIf,
    Value,
    leaf_types,
    require_alike,
    shaped_like,
    static_lists,
    tensors,
)
from relay2onnx.program import Block, Tensor, While


class Loop:
    """Builds the `While` for one tail-recursive function.

    `inline` emits one copy of the function's body for some arguments.
    """

    def __init__(
        self, out: Emitter, closure: Closure, inline: Callable[[list[Value]], Value], span: Span
    ) -> None:
        self._out = out
        self._closure = closure
        self._inline = inline
        self._span = span

    def emit(self, arguments: list[Value], name: str) -> Value:
        out, parameters = self._out, self._closure.function.parameters
        arguments = self._with_growing_lists(arguments)
        labels: list[str] = []
        initial, types = [], []
        for parameter, argument in zip(parameters, arguments, strict=True):
            initial += tensors(argument, self._span)
            types += leaf_types(argument, parameter.type)
            labels += [parameter.name] * (len(initial) - len(labels))
        varying = self._varying(arguments, labels)

        def state(names: tuple[str, ...]) -> list[Value]:
            leaves: dict[int, Tensor] = dict(zip(varying, names, strict=True))
            items = (leaves.get(i, leaf) for i, leaf in enumerate(initial))
            return [shaped_like(argument, items) for argument in arguments]

        carried = tuple(out.name(labels[i]) for i in varying)
        body = out.apart(lambda: self._next_arguments(state(carried)))
        following = tensors(body.value, self._span)
        test = out.apart(lambda: self._goes_on(self._inline(state(carried))))
        results = out.names(f"{name}.carried", len(varying))
        out.statements.append(
            While(
                carried,
                tuple(types[i] for i in varying),
                tuple(initial[i] for i in varying),
                Block(tuple(test.statements), tuple(tensors(test.value, self._span))),
                Block(tuple(body.statements), tuple(following[i] for i in varying)),
                results,
                self._span,
            )
        )
        return self._only(self._inline(state(results)), name, calls=False)

    def _with_growing_lists(self, arguments: list[Value]) -> list[Value]:
        """Turn each list whose length an iteration changes into a run-time list."""
        out = self._out
        while count := static_lists(tuple(arguments)):
            mark = out.mark()
            following = self._recursion(arguments)
            out.undo(mark)
            pairs = zip(arguments, cast("tuple[Value, ...]", following), strict=True)
            arguments = [out.conformed(*pair, self._span) for pair in pairs]
            if static_lists(tuple(arguments)) == count:
                break
        return arguments

    def _varying(self, arguments: list[Value], labels: list[str]) -> list[int]:
        """Indices of the loop-carried tensors. Loop invariants, such as weights, are left out."""
        mark = self._out.mark()
        names = [self._out.name(label) for label in labels]
        items = iter(names)
        after = self._next_arguments([shaped_like(argument, items) for argument in arguments])
        self._out.undo(mark)
        return [i for i, leaf in enumerate(tensors(after, self._span)) if leaf is not names[i]]

    def _next_arguments(self, arguments: list[Value]) -> Value:
        following = self._out.conformed(self._recursion(arguments), tuple(arguments), self._span)
        require_alike(tuple(arguments), following, "the arguments of its calls", self._span)
        return following

    def _recursion(self, arguments: list[Value]) -> Value:
        tree = self._inline(arguments)
        if not (self._reaches(tree, calls=True) and self._reaches(tree, calls=False)):
            raise SourceError(
                "this function calls itself on every path, and never ends", self._span
            )
        return self._only(tree, "%next", calls=True)

    def _is_call(self, leaf: Value) -> bool:
        return isinstance(leaf, RecursiveCall) and leaf.closure is self._closure

    def _reaches(self, tree: Value, calls: bool) -> bool:
        if isinstance(tree, RecursiveIf):
            return any(self._reaches(path.value, calls) for path in (tree.then, tree.otherwise))
        return self._is_call(tree) == calls

    def _only(self, tree: Value, name: str, calls: bool) -> Value:
        """Emit only the paths of `tree` that recurse (`calls`), or only those that return."""
        if not isinstance(tree, RecursiveIf):
            return tuple(tree.arguments) if calls and isinstance(tree, RecursiveCall) else tree
        paths = [path for path in (tree.then, tree.otherwise) if self._reaches(path.value, calls)]
        if len(paths) == 2:
            return self._both(tree, name, lambda branch: self._only(branch, name, calls))
        self._out.statements += paths[0].statements
        return self._only(paths[0].value, name, calls)

    def _goes_on(self, tree: Value) -> Value:
        if not isinstance(tree, RecursiveIf):
            return np.array(self._is_call(tree))
        if isinstance(tree.then.value, RecursiveIf) or isinstance(
            tree.otherwise.value, RecursiveIf
        ):
            return self._both(tree, "%continue", self._goes_on)
        first, second = self._is_call(tree.then.value), self._is_call(tree.otherwise.value)
        if first == second:
            return np.array(first)
        if first:
            return tree.condition
        return self._out.call("logical_not", [tree.condition], "%continue", tree.span)

    def _both(self, fork: RecursiveIf, name: str, finish: Callable[[Value], Value]) -> Value:
        def finished(path: Path) -> Path:
            rest = self._out.apart(lambda: finish(path.value))
            return Path(path.statements + rest.statements, rest.value)

        both = replace(fork, then=finished(fork.then), otherwise=finished(fork.otherwise))
        return self._out.choose(both, name)
