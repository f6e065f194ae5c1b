"""The rule driver. It owns traversal, replacement and dead nodes; rules hold no state."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from irsource.errors import SourceError, located
from irsource.frontend import Site
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import differ
from onnxgen.ir.graph import CONTROL_FLOW, Graph, Node, Value, origin_of, redirect, remove_if_dead
from onnxgen.ir.symbols import Unreadable
from onnxgen.rewriting.budget import Budget
from onnxgen.rewriting.rules import Declined, Rule
from onnxgen.rewriting.worklist import Worklist
from onnxgen.semantics.evaluation import is_computable

_ANY_TYPES = nullcontext()
MAX_SWEEPS = 8


@dataclass(frozen=True)
class Decision:
    """Whether a fusion was made, for --explain. `reason` is None if it was."""

    fusion: str
    site: Site | None
    reason: str | None = None


@dataclass(frozen=True)
class Rewrite:
    """One application of an optimizing rule."""

    rule: str
    site: Site | None


class Rewriter:
    """Applies rules to a builder's graph, and records what they did.

    All optimizing rules of a conversion share one budget. When it is spent, or after `limit`
    rewrites, the graph stays as it is, except for what required rules must still change.
    """

    def __init__(self, b: Builder, limit: int | None = None) -> None:
        self.b = b
        self.rewrites: list[Rewrite] = []
        self._limit = limit
        self._shared_budget = self._budget = Budget(b.main, b.diagnostics)
        self._skipped: Container[Rule] = ()
        self._worklist = Worklist()
        self._decisions: dict[tuple[str, Site | None], Decision] = {}

    @property
    def decisions(self) -> list[Decision]:
        return list(self._decisions.values())

    def decide(self, fusion: str, site: Site | None, reason: str | None) -> None:
        """Record a decision for --explain. `reason` is None if the fusion was made."""
        self._decisions[fusion, site] = Decision(fusion, site, reason)

    def admits(self, name: str, site: Site | None) -> bool:
        """Record a rewrite that a pass makes by itself; False if that would exceed the limit."""
        if self._limit is not None and len(self.rewrites) >= self._limit:
            return False
        self.rewrites.append(Rewrite(name, site))
        return True

    def run(
        self, rules: Iterable[Rule], required: bool = False, exhausted: Container[Rule] = ()
    ) -> bool:
        """Apply `rules` to a fixed point, and say whether any fired.

        `required` ones ignore the limit, have a budget of their own, and also see nodes with
        `exact_types`. The first sweep offers every node; later ones only those on the worklist.
        `exhausted` rules are known not to fire on the graph as it is, so they wait until another
        one has.
        """
        by_root: dict[str, list[Rule]] = {}
        for entry in rules:
            for root in entry.roots:
                by_root.setdefault(root, []).append(entry)
        if (by_root.keys() | CONTROL_FLOW).isdisjoint([node.op for node in self.b.main.nodes]):
            return False
        self._budget = Budget(self.b.main, self.b.diagnostics) if required else self._shared_budget
        self._skipped = exhausted
        self._worklist = Worklist()
        changed = False
        for _ in range(MAX_SWEEPS):
            changed |= self._sweep(self.b.main, by_root, required)
            if not self._worklist.has_stale_nodes():
                break
        if changed:
            self.b.main.forget_dead_nodes()
        return changed

    def _sweep(self, graph: Graph, by_root: dict[str, list[Rule]], required: bool) -> bool:
        pending, graph.nodes = graph.nodes[::-1], []
        changed = False
        with self.b.inside(graph), self.b.at(None):
            while pending:
                node = pending.pop()
                if not node.alive:
                    continue
                for subgraph in node.subgraphs if node.op in CONTROL_FLOW else ():
                    # An extra use of each captured value stops rules from sinking it into a loop.
                    keeper = Node("Output", _captured(node) if node.op == "Loop" else [])
                    if self._sweep(subgraph, by_root, required):
                        changed = True
                        self._worklist.invalidate(node.outputs)
                    remove_if_dead(keeper)
                start = len(graph.nodes)
                is_due = self._worklist.take(node) and (required or not node.exact_types)
                offered = by_root.get(node.op) if is_due else None
                if offered and required:
                    self._budget.reserve_for(node)
                if offered and self._budget.left and self._offer(offered, node, required):
                    # New nodes are offered at once, so one sweep carries a change down a chain.
                    pending += reversed(graph.nodes[start:])
                    del graph.nodes[start:]
                    changed = True
                else:
                    if offered:  # A rule that declines may have built nodes, which are dead now.
                        graph.nodes[start:] = [new for new in graph.nodes[start:] if new.alive]
                    graph.nodes.append(node)
        return changed

    def _offer(self, rules: Iterable[Rule], node: Node, required: bool) -> bool:
        b = self.b
        b.symbols.nearby = node.operands if required else ()
        b.site = node.site
        try:
            with b.exact_types() if node.exact_types else _ANY_TYPES:
                for entry in rules:
                    if entry not in self._skipped and self._apply(entry, node, required):
                        self._skipped = ()
                        self._budget.spend(entry.name)
                        return True
        except SourceError:
            with located(node.site.span if node.site else None):
                raise
        return False

    def _apply(self, entry: Rule, node: Node, required: bool) -> bool:
        if self._limit is not None and not required and len(self.rewrites) >= self._limit:
            return False
        b, start = self.b, len(self.b.graph.nodes)
        try:
            outcome = entry.function(b, node)
        except Unreadable:
            outcome = Declined("a dynamic dimension cannot be read here")
        if outcome is None and len(b.graph.nodes) == start:
            return False
        if outcome is not None and not isinstance(outcome, Declined):
            _name_new_weights(node, b.graph.nodes[start:])
            outcome = self._replace(
                entry, node, [outcome] if isinstance(outcome, Value) else outcome
            )
        for new in reversed(b.graph.nodes[start:]):
            new.was_half |= node.was_half
            new.stays_float |= node.stays_float
            new.calibration = new.calibration or node.calibration
            remove_if_dead(new)
            if new.alive:
                self._worklist.invalidate(new.operands)
        if not node.alive and not required:
            self.rewrites.append(Rewrite(entry.name, node.site))
        if entry.fusion and (not node.alive or isinstance(outcome, Declined)):
            reason = outcome.reason if isinstance(outcome, Declined) else None
            self.decide(entry.fusion, node.site, reason)
        return not node.alive

    def _replace(self, entry: Rule, node: Node, results: Sequence[Value]) -> Declined | None:
        pairs = list(zip(node.outputs, results, strict=True))
        for old, new in pairs:
            if old.dtype != new.dtype or (
                old.dims != new.dims
                and (old.rank != new.rank or any(map(differ, old.dims, new.dims)))
            ):
                raise AssertionError(f"{entry.name} would replace {old} by {new}")
        if any(old.dims != new.dims for old, new in pairs):
            return Declined("its dynamic dimensions cannot be proven equal")
        for old, new in pairs:
            replace(self.b, old, new)
        self._worklist.invalidate([*results, *remove_if_dead(node)])
        return None


def _name_new_weights(old: Node, nodes: Sequence[Node]) -> None:
    """Give the weights that a rule has derived, such as packed ones, the origin of its own."""
    for x in (x for node in nodes for x in node.operands):
        if x.is_parameter and x.rank > 1 and not (x.label or x.origin):
            x.origin = origin_of(old.operands)


def _captured(loop: Node) -> list[Value]:
    """The non-constant results of outer nodes that the loop or its body uses."""
    inner = set(loop.with_nested())
    used = (value for value in loop.reads() if not value.is_constant)
    return [value for value in used if value.node and value.node not in inner]


def replace(b: Builder, old: Value, new: Value) -> None:
    """Make the users of `old` use `new`, which the caller knows to be equal."""
    if old.label:
        b.label(new, old.label)
    if old.flat_label:
        b.label_flat(new, old.flat_label)
    if new.is_parameter:
        new.origin = new.origin or old.origin
    b.symbols.replaced(old, new)
    redirect(old, new)
    # If `new` is constant, its users may have become constant too.
    pending = [new] if new.is_constant and not old.is_constant else []
    while pending:
        for user in pending.pop().users:
            if user.outputs and not user.output.is_constant and is_computable(user):
                for value in user.outputs:
                    value.is_constant = True
                pending += user.outputs
