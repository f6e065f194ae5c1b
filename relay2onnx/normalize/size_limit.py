"""Counts the nodes that inlining would make, before any is made."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from irsource.limits import MAX_INLINED_NODES, MAX_NESTING
from relay2onnx.normalize.statements import MAX_INLINING_STEPS, too_many_nodes, too_many_steps
from relay2onnx.text.syntax import Body, Expression, Function, Global, Refused, Variable

# Two trial copies, then the condition, the body and the exit.
_COPIES_FOR_A_LOOP = 5


def check_inlined_size(entry: Function, functions: Mapping[str, Function | Refused]) -> None:
    """Refuse a function that would pass the limits once its calls are inlined.

    A function that is passed as an argument is not counted here, but while it is inlined.
    """
    sizes: dict[Function, int] = {}
    operators: dict[Function, int] = {}

    def callees(function: Function) -> Iterator[Function]:
        return filter(None, (_resolved(callee, functions) for callee in function.callees))

    started, stack = {entry}, [(entry, callees(entry))]
    while stack:
        function, pending = stack[-1]
        if callee := next((found for found in pending if found not in started), None):
            started.add(callee)
            stack.append((callee, callees(callee)))
            continue
        stack.pop()
        sizes[function] = function.size + sum(sizes.get(found, 0) for found in callees(function))
        if function in callees(function):
            sizes[function] *= _COPIES_FOR_A_LOOP
        operators[function] = function.operators + sum(
            operators.get(found, 0) for found in callees(function)
        )
        if operators[function] > MAX_INLINED_NODES:
            raise too_many_nodes(function.span)
        if sizes[function] > MAX_INLINING_STEPS:
            raise too_many_steps(function.span)


def _resolved(
    callee: Expression | None, functions: Mapping[str, Function | Refused]
) -> Function | None:
    for _ in range(MAX_NESTING):
        if isinstance(callee, Variable):
            callee = callee.value
        elif isinstance(callee, Body):
            callee = callee.result
        elif isinstance(callee, Global):
            callee = functions.get(callee.name)
        else:
            break
    return callee if isinstance(callee, Function) else None
