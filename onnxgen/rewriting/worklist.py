"""Which nodes the rule driver must offer again after a rewrite."""

from __future__ import annotations

from collections.abc import Iterable

from onnxgen.building.emitter import EAGER_ELEMENTS
from onnxgen.ir.graph import Node, Value

# How many nodes above its root the deepest pattern (attention, through its views) looks.
REACH = 24
# One use more or less of a value that is shared this widely decides no rule.
MANY_USES = 32


class Worklist:
    """Tracks the nodes that are due to be offered to the rules.

    A node is settled once it has been offered, until a value that its rules can see changes.
    """

    def __init__(self) -> None:
        self._settled: set[Node] = set()
        self._stale: set[Node] = set()

    def take(self, node: Node) -> bool:
        """Whether `node` is due. It counts as settled from now on."""
        if node in self._settled:
            return False
        self._settled.add(node)
        self._stale.discard(node)
        return True

    def has_stale_nodes(self) -> bool:
        return any(node.alive for node in self._stale)

    def invalidate(self, values: Iterable[Value]) -> None:
        """Mark as due the producers of values whose uses changed, and the nodes below them.

        The search stops at a node that is due already, as a sweep has not passed it yet.
        """
        level = []
        for value in values:
            # Equal small literals are one value, so their users have nothing in common.
            if value.weight is None or value.weight.size > EAGER_ELEMENTS:
                level += [value.node] if value.node else []
                level += value.users if len(value.uses) <= MANY_USES else []
        for _ in range(REACH):
            found = self._settled.intersection(level)
            if not found:
                break
            self._settled -= found
            self._stale |= found
            level = [user for node in found for value in node.outputs for user, _ in value.uses]
