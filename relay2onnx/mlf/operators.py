"""The operators of a program as the compiler sees them, for matching with its kernels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from relay2onnx.mlf.kernels import CannotBind
from relay2onnx.program import Block, Call, Operand, leaves

# How much the build folded, by `opt_level`: from 2 all that depends on constants alone becomes one
# constant, and from 1 scalar literals are compiled into the kernels.
Level = Literal[0, 1, 2]

# The build adds, merges and drops these freely, and no weight changes with them.
TRANSPARENT = frozenset(
    {
        *("reshape", "squeeze", "expand_dims", "nn.batch_flatten", "layout_transform"),
        *("cast", "copy", "nn.dropout", "nn.pad"),
    }
)


@dataclass(frozen=True)
class ConstantSlot:
    """A constant operand, which a kernel reads from a weight."""

    call: Call
    position: int


@dataclass(eq=False)
class Node:
    """One operator of the program.

    A string among `operands` is an input of the model. `op_sequences` are the runs of operators
    that a kernel's name may have for it. `may_fold_away` means that the build can fold it into the
    weights of a neighbour.
    """

    call: Call
    operands: list[Node | ConstantSlot | str]
    op_sequences: list[tuple[str, ...]]
    may_fold_away: bool = False
    users: list[Node] = field(default_factory=list)


def folding_chain(operand: Node | str) -> Iterator[Node | str]:
    """Yield `operand`, then what takes its place as each operator before it is folded away."""
    yield operand
    while isinstance(operand, Node) and operand.may_fold_away:
        operand = next(found for found in operand.operands if not isinstance(found, ConstantSlot))
        yield operand


class OperatorGraph:
    """The operators that the results need, in order, less the transparent ones."""

    def __init__(self, block: Block, level: Level) -> None:
        self.level = level
        self._values: dict[str, Node | ConstantSlot | str | None] = {}
        self.nodes: list[Node] = []
        for call in _live_calls(block):
            self._values.update(dict.fromkeys(filter(None, call.results), self._value(call)))
        results = (self._values.get(name, name) for name in block.results if isinstance(name, str))
        self.results = [found for found in results if isinstance(found, Node | str)]
        for node in self.nodes:
            node.may_fold_away = level == 2 and _is_foldable(node)

    def _value(self, call: Call) -> Node | ConstantSlot | str | None:
        """The node or operand that stands for a call's result; None if it folds to a constant."""
        operands = [
            found
            for position, operand in enumerate(call.operands)
            for found in self._operand(operand, ConstantSlot(call, position))
        ]
        if self.level == 2 and all(isinstance(found, ConstantSlot) for found in operands):
            return None
        if call.op in TRANSPARENT and operands:
            if call.op == "layout_transform" and isinstance(operands[0], ConstantSlot):
                raise CannotBind("a weight may be stored before or after its `layout_transform`")
            return operands[0]
        node = Node(call, operands, [(call.op,)])
        if call.op == "nn.bias_add":
            node.op_sequences.append(("add",))
        elif call.op == "nn.batch_norm" and self.level == 2:
            node.op_sequences = [("multiply", "add"), ("add",)]
        for operand in operands:
            if isinstance(operand, Node):
                operand.users.append(node)
        self.nodes.append(node)
        return node

    def _operand(self, operand: Operand, slot: ConstantSlot) -> Iterator[Node | ConstantSlot | str]:
        for leaf in leaves([operand]):
            if isinstance(leaf, str):
                yield self._values.get(leaf, leaf) or slot
            elif not isinstance(leaf, np.ndarray) or self.level == 0:
                yield slot


def _live_calls(block: Block) -> list[Call]:
    live = {name for name in block.results if isinstance(name, str)}
    calls = []
    for statement in reversed(block.statements):
        if live.isdisjoint(statement.results):
            continue
        if not isinstance(statement, Call):
            raise CannotBind("the module has control flow")
        if statement.op == "nn.batch_norm" and not live.isdisjoint(statement.results[1:]):
            raise CannotBind("the module uses the statistics of a batch norm")
        calls.append(statement)
        live.update(leaf for leaf in leaves(statement.operands) if isinstance(leaf, str))
    return calls[::-1]


def _is_foldable(node: Node) -> bool:
    """Whether the build can fold this operator into a neighbour's weights.

    A scale can go into a convolution's weights, and a bias into the batch norm after it.
    """
    if (
        len(node.operands) != 2
        or sum(isinstance(found, ConstantSlot) for found in node.operands) != 1
    ):
        return False
    feeds_norm = [user.call.op for user in node.users] == ["nn.batch_norm"]
    return node.call.op == "multiply" or (node.call.op in ("add", "nn.bias_add") and feeds_norm)
