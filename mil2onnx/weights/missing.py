"""What takes the place of absent weights: inputs, or random values that suit their use."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from irsource.errors import SourceError, located
from irsource.random_weights import random_weight
from mil2onnx.model import absent_blob
from mil2onnx.program import Blob, Block, Operand, Ref, Statement, TensorType, Variable
from mil2onnx.traversal import Names, map_operands, map_statements, prune, variables, with_operands
from mil2onnx.weights.bind import is_absent, weight_name
from mil2onnx.weights.roles import Chooser, Use, kept_positive


def absent_as_inputs(body: Block) -> Block:
    """Turn each absent weight into an input. A compressed one is asked for as its dense tensor."""
    body = _expanded(body, lambda _: True)
    names = Names(variable.name for variable in variables(body))
    added: list[Variable] = []

    def as_input(statement: Statement, argument: str, operand: Operand) -> Operand:
        if not (isinstance(operand, Blob) and is_absent(operand)):
            return operand
        name = names.fresh(weight_name(statement, argument))
        added.append(Variable(name, operand.type, operand.span))
        return Ref(name, operand.span)

    def rewrite(statement: Statement) -> Statement | None:
        value = statement.arguments.get("val")
        named = statement.op == "const" and len(statement.results) == 1
        if named and isinstance(value, Blob) and is_absent(value):
            added.append(replace(statement.results[0], type=value.type))
            return None
        return with_operands(statement, as_input)

    body = map_statements(body, rewrite)
    return replace(body, parameters=(*body.parameters, *added))


def _expanded(body: Block, chosen: Callable[[Statement], bool]) -> Block:
    """Turn each chosen decompression that lacks an operand into one absent, plain weight."""
    lacking: dict[str, Blob] = {}

    def rewrite(statement: Statement) -> Statement:
        if statement.op != "const" and not statement.op.startswith("constexpr_"):
            return statement
        origins = [
            lacking.get(x.name) if isinstance(x, Ref) else x for _, x in statement.operands()
        ]
        blob = next((x for x in origins if isinstance(x, Blob) and is_absent(x)), None)
        if blob is None:
            return statement
        lacking.update((result.name, blob) for result in statement.results)
        declared = statement.results[0].type if len(statement.results) == 1 else None
        if statement.op == "const" or not isinstance(declared, TensorType) or not chosen(statement):
            return statement
        with located(statement.span):
            if declared.element is None or declared.shape is None:
                raise SourceError("this weight has no type", hint="supply it with --weights")
            whole = absent_blob(blob.path, blob.offset, declared, blob.span)
        return replace(statement, op="const", arguments={"val": whole})

    return prune(map_statements(body, rewrite))


def absent_as_random(body: Block) -> Block:
    # Random codes would not keep a weight positive, nor a mask match the number of values.
    positive = kept_positive(body)
    body = _expanded(body, lambda found: "sparse" in found.op or found.results[0].name in positive)
    chooser = Chooser(body, positive)

    def stand_in(statement: Statement, argument: str, blob: Operand) -> Operand:
        if not (isinstance(blob, Blob) and is_absent(blob)):
            return blob
        old = blob.weight
        recipe = chooser.recipe(Use(statement, argument), old.shape, old.dtype.kind == "f")
        with located(blob.span):
            weight = random_weight(
                f"{blob.path}:{blob.offset}",
                old.dtype,
                old.shape,
                recipe.role,
                fan_in=recipe.fan_in,
                magnitude=recipe.magnitude,
                bits=old.bits,
            )
        return replace(blob, weight=weight)

    return map_operands(body, stand_in)
