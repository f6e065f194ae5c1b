"""Infers what a text leaves out: the types of operands and literals, and lost attributes.

Only the lowering knows the type of each operator's result. So this step lowers the function into
a graph that is thrown away, and completes each call just before it is lowered.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from irsource.binder import FAILED
from irsource.errors import Diagnostic, Diagnostics
from irsource.frontend import Port
from onnxgen.building.builder import Builder
from relay2onnx.lower import op
from relay2onnx.lower.control_flow import Result
from relay2onnx.lower.driver import Abandoned, Walker, type_of
from relay2onnx.program import Block, Call, If, Statement, TensorType, While, calls_in, leaves
from relay2onnx.repair.calls import CallRepair, is_incomplete

Inputs = Mapping[str, Port | None]


def infer_types(
    body: Block, inputs: Inputs, diagnostics: Diagnostics
) -> tuple[Block, tuple[Diagnostic, ...]]:
    """Return `body` with its calls completed, and the errors that left any call incomplete.

    An untyped parameter gets its entry in `inputs` at its first use.
    """
    walker = _Inference(body, inputs, diagnostics)
    if not any(map(walker.repair.needs_types, calls_in(body))):
        return body, ()
    walker.block(body)
    body = walker.completed_block(body)
    has_gaps = any(map(is_incomplete, calls_in(body)))
    return body, tuple(dict.fromkeys(walker.b.diagnostics.errors)) if has_gaps else ()


def result_type(block: Block, inputs: Inputs, diagnostics: Diagnostics) -> TensorType:
    """The type of the block's only result."""
    walker = _Inference(block, inputs, diagnostics)
    (result,) = walker.block(block)
    walker.b.diagnostics.raise_errors()
    return type_of(result)


class _Inference(Walker):
    def __init__(self, body: Block, inputs: Inputs, diagnostics: Diagnostics) -> None:
        super().__init__(Builder(), [port for port in inputs.values() if port])
        self.repair = CallRepair(body, inputs, diagnostics)
        self._completed: dict[Call, Call] = {}

    def results_of(self, statement: Statement) -> list[Result]:
        if not isinstance(statement, Call) or statement.op not in op:
            return super().results_of(statement)
        names = [leaf for leaf in leaves(statement.operands) if isinstance(leaf, str)]
        if not any(self.value(name) is FAILED for name in names):
            call, ports = self.repair.complete(statement, lambda name: type_of(self.values[name]))
            self.add_inputs(ports)
            self._completed[statement] = call
        elif statement.lost:
            raise Abandoned
        return super().results_of(self._completed.get(statement, statement))

    def completed_block(self, block: Block) -> Block:
        return replace(block, statements=tuple(map(self._completed_statement, block.statements)))

    def _completed_statement(self, statement: Statement) -> Statement:
        done = self.completed_block
        match statement:
            case If(then=then, otherwise=otherwise):
                return replace(statement, then=done(then), otherwise=done(otherwise))
            case While(condition=condition, body=body):
                return replace(statement, condition=done(condition), body=done(body))
        return self._completed.get(statement, statement)
