"""Collects statements into blocks, hands out unique names, and bounds the work."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from irsource.errors import SourceError
from irsource.limits import MAX_INLINED_NODES
from irsource.source import Span
from relay2onnx.normalize.values import (
    Path,
    RecursiveCall,
    RecursiveIf,
    RuntimeList,
    StaticList,
    Value,
    as_operand,
    require_alike,
    shaped_like,
    tensors,
)
from relay2onnx.program import Attribute, Block, Call, If, Operand, Statement, Tensor

# Each variable, literal, tuple and call that is evaluated is a step. An operator takes several.
MAX_INLINING_STEPS = 16 * MAX_INLINED_NODES


class OverLimit(SourceError):
    """A limit was exceeded. Unlike other errors, this is raised even in dead code."""


def too_many_nodes(span: Span) -> OverLimit:
    return OverLimit(
        f"with its calls inlined, the function passes the limit of {MAX_INLINED_NODES:,} nodes",
        span,
        hint="convert a part of it with --function",
    )


def too_many_steps(span: Span) -> OverLimit:
    return OverLimit(
        f"inlining this function passes the limit of {MAX_INLINING_STEPS:,} expressions",
        span,
        hint="convert a part of it with --function",
    )


class Emitter:
    def __init__(self, span: Span) -> None:
        self.statements: list[Statement] = []
        self._span = span
        self._counts: Counter[str] = Counter()
        self._issued: list[str] = []
        self._budget = MAX_INLINING_STEPS

    def spend(self, steps: int = 1) -> None:
        self._budget -= steps
        if self._budget < 0:
            raise too_many_steps(self._span)

    def name(self, wanted: str) -> str:
        wanted = wanted.replace("#", "_")
        self._counts[wanted] += 1
        self._issued.append(wanted)
        if len(self._issued) > MAX_INLINED_NODES:
            raise too_many_nodes(self._span)
        return wanted if self._counts[wanted] == 1 else f"{wanted}#{self._counts[wanted]}"

    def names(self, wanted: str, count: int) -> tuple[str, ...]:
        if count == 1:
            return (self.name(wanted),)
        return tuple(self.name(f"{wanted}.{index}") for index in range(count))

    def mark(self) -> tuple[int, int]:
        return len(self.statements), len(self._issued)

    def undo(self, mark: tuple[int, int]) -> None:
        del self.statements[mark[0] :]
        self._counts.subtract(self._issued[mark[1] :])
        del self._issued[mark[1] :]

    def apart(self, build: Callable[[], Value]) -> Path:
        """Run `build` in a new block, and return its statements and its value."""
        outer, self.statements = self.statements, []
        try:
            return Path(self.statements, build())
        finally:
            self.statements = outer

    def call(
        self, op: str, operands: Sequence[Operand], name: str, span: Span, **attributes: Attribute
    ) -> str:
        """Emit an operator with one result, which is only implied in the source."""
        result = self.name(name)
        self.statements.append(Call(op, tuple(operands), attributes, (result,), (None,), span))
        return result

    def at_run_time(self, value: StaticList | RuntimeList, span: Span) -> RuntimeList:
        if isinstance(value, RuntimeList):
            return value
        if any(isinstance(item, tuple | StaticList | RuntimeList) for item in value.items):
            raise SourceError(
                "a list of tuples or of lists is sized or indexed here when the model runs",
                span,
                hint="only lists of tensors can be; pass --outputs to convert the values before it",
            )
        return RuntimeList(self.call("@list", [as_operand(value.items, span)], "%list", span))

    def conformed(self, value: Value, other: Value, span: Span) -> Value:
        """Return `value` with a run-time list wherever that of `other` may differ in length."""
        if isinstance(value, StaticList) and isinstance(other, StaticList | RuntimeList):
            if isinstance(other, RuntimeList) or len(other.items) != len(value.items):
                return self.at_run_time(value, span)
            pairs = zip(value.items, other.items, strict=True)
            return StaticList(tuple(self.conformed(*pair, span) for pair in pairs))
        if isinstance(value, tuple) and isinstance(other, tuple) and len(value) == len(other):
            return tuple(self.conformed(*pair, span) for pair in zip(value, other, strict=True))
        return value

    def _conformed_path(self, path: Path, other: Path, span: Span) -> Path:
        rest = self.apart(lambda: self.conformed(path.value, other.value, span))
        return Path(path.statements + rest.statements, rest.value)

    def choose(self, fork: RecursiveIf, name: str) -> Value:
        """Emit an `If` for the tensors in which two paths differ."""
        paths = fork.then, fork.otherwise
        if any(isinstance(path.value, RecursiveCall | RecursiveIf) for path in paths):
            return fork
        paths = (
            self._conformed_path(fork.then, fork.otherwise, fork.span),
            self._conformed_path(fork.otherwise, fork.then, fork.span),
        )
        require_alike(paths[0].value, paths[1].value, "the results of the two branches", fork.span)
        first, second = (tensors(path.value, fork.span) for path in paths)
        differing = [i for i, leaf in enumerate(first) if leaf is not second[i]]
        results = self.names(name, len(differing))
        then, otherwise = (
            Block(tuple(path.statements), tuple(leaves[i] for i in differing))
            for path, leaves in zip(paths, (first, second), strict=True)
        )
        self.statements.append(If(fork.condition, then, otherwise, results, fork.span))
        chosen: dict[int, Tensor] = dict(zip(differing, results, strict=True))
        return shaped_like(paths[0].value, (chosen.get(i, leaf) for i, leaf in enumerate(first)))
