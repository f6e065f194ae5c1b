"""Dead code elimination. It also replaces each `Untyped` operand that has a declared type."""

from __future__ import annotations

from dataclasses import replace

from irsource.errors import SourceError
from relay2onnx.program import Block, Call, If, Operand, Statement, Tensor, Untyped, While


class Pruner:
    """Removes dead code, walking backwards. Afterwards `live` holds the block's free variables."""

    def __init__(self) -> None:
        self.live: set[str] = set()

    def block(self, block: Block) -> Block:
        results = tuple(map(self._tensor, block.results))
        kept = [
            self._statement(statement)
            for statement in reversed(block.statements)
            if not self.live.isdisjoint(statement.results)
        ]
        return Block(tuple(reversed(kept)), results)

    def _statement(self, statement: Statement) -> Statement:
        needed = [name in self.live for name in statement.results]
        self.live.difference_update(statement.results)
        if isinstance(statement, Call):
            pairs = zip(statement.results, needed, strict=True)
            results = tuple(name if used else None for name, used in pairs)
            operands = tuple(map(self._operand, statement.operands))
            return replace(statement, operands=operands, results=results)
        return self._if(statement, needed) if isinstance(statement, If) else self._while(statement)

    def _if(self, statement: If, needed: list[bool]) -> If:
        kept = [index for index, used in enumerate(needed) if used]
        then, otherwise = (
            self.block(Block(block.statements, tuple(block.results[i] for i in kept)))
            for block in (statement.then, statement.otherwise)
        )
        results = tuple(statement.results[i] for i in kept)
        return If(self._tensor(statement.condition), then, otherwise, results, statement.span)

    def _while(self, statement: While) -> While:
        condition, body = self.block(statement.condition), self.block(statement.body)
        self.live.difference_update(statement.carried)
        initial = tuple(map(self._tensor, statement.initial))
        return replace(statement, initial=initial, condition=condition, body=body)

    def _operand(self, operand: Operand) -> Operand:
        if isinstance(operand, tuple):
            return tuple(map(self._operand, operand))
        if isinstance(operand, Untyped) and not operand.declared:
            self.live.add(operand.name)
            return operand
        return self._tensor(operand)

    def _tensor(self, tensor: Tensor | Untyped) -> Tensor:
        if isinstance(tensor, Untyped):
            self.live.add(tensor.name)
            if not tensor.declared:
                raise SourceError(
                    f"`{tensor.name}` has no type, and no operator shows what it is",
                    tensor.span,
                    hint="supply it with --weights, or write its type in the text",
                )
            tensor.resolved = tensor.resolved or tensor.resolve(tensor.declared)
            tensor = tensor.resolved
        if isinstance(tensor, str):
            self.live.add(tensor)
        return tensor
