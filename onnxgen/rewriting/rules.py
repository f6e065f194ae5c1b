"""What a rewrite rule is, and what it may return."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnxgen.building.builder import Builder
from onnxgen.ir.graph import Node, Value


@dataclass(frozen=True)
class Declined:
    """The outcome for a node that nearly matched. `reason` is for --explain."""

    reason: str


Outcome = Value | Sequence[Value] | Declined | None
RuleFunction = Callable[[Builder, Node], Outcome]


@dataclass(frozen=True, eq=False)
class Rule:
    """A rewrite of the operators in `roots`. `fusion` is its name in --explain, if it has one."""

    function: RuleFunction
    roots: frozenset[str]
    fusion: str | None = None

    @property
    def name(self) -> str:
        return self.function.__name__


def rule(*roots: str, fusion: str | None = None) -> Callable[[RuleFunction], Rule]:
    """Make a rule of a function, which is called on each node whose operator is in `roots`.

    It returns replacements for the node's outputs, None for no match, or `Declined`.
    """
    return lambda function: Rule(function, frozenset(roots), fusion)


def withheld(entry: Rule, reason: str) -> Rule:
    """A rule that only reports, for --explain, where `entry` would have fired."""

    def report(b: Builder, node: Node) -> Outcome:
        return entry.function(b, node) and Declined(reason)

    return Rule(report, entry.roots, entry.fusion)
