"""What takes the place of absent weights: inputs, or random values that suit their use."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from irsource.errors import SourceError, located
from irsource.standins import Role, random_weight
from mil2onnx.binding import weight_name
from mil2onnx.graph import Names, map_operands, map_statements, prune, variables, with_operands
from mil2onnx.model import absent_blob, fixed_shape
from mil2onnx.syntax import Blob, Block, Operand, Ref, Statement, TensorType, Variable, walk

_POSITIVE_ARGUMENTS = {"gamma", "variance", "scale", "weight_scale", "input_scale"}
_POSITIVE_OPERATORS = {
    "mul",
    "real_div",
    "floor_div",
    "mod",
    "pow",
    "sqrt",
    "rsqrt",
    "log",
    "inverse",
}
_SMALL_OPERATORS = {"add", "sub", "prelu"}
_SMALL_ARGUMENTS = ("bias", "beta", "mean", "peephole", "initial_", "attn_mask")
_CODES = ("quantized_data", "data", "indices")


def is_absent(operand: Operand) -> bool:
    return isinstance(operand, Blob) and operand.weight.state == "absent"


def absent_as_inputs(body: Block) -> Block:
    """Each becomes a parameter. A compressed weight is asked for as the tensor it expands to."""
    body = _expanded(body, "constexpr_")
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


def _expanded(body: Block, kind: str) -> Block:
    """Turn each chain of decompressions that lacks an operand into one absent, plain weight.

    Only chains with an operator whose name contains `kind` are turned.
    """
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
        if kind not in statement.op or not isinstance(declared, TensorType):
            return statement
        with located(statement.span):
            if declared.element is None or declared.shape is None:
                raise SourceError("this weight has no type", hint="supply it with --weights")
            whole = absent_blob(blob.path, blob.offset, declared, blob.span)
        return replace(statement, op="const", arguments={"val": whole})

    return prune(map_statements(body, rewrite))


@dataclass(frozen=True)
class _Use:
    statement: Statement
    argument: str


@dataclass(frozen=True)
class _Recipe:
    role: Role
    fan_in: int = 1
    magnitude: float = 1.0


def absent_as_random(body: Block) -> Block:
    # A random mask would not have as many set bits as there are values, so these become dense.
    body = _expanded(body, "sparse")
    chooser = _Chooser(body)

    def stand_in(statement: Statement, argument: str, blob: Operand) -> Operand:
        if not (isinstance(blob, Blob) and is_absent(blob)):
            return blob
        old = blob.weight
        recipe = chooser.recipe(_Use(statement, argument), old.shape, old.dtype.kind == "f")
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


class _Chooser:
    """Chooses by the first use of a value that does more than pass it on."""

    def __init__(self, body: Block) -> None:
        self._types = {variable.name: variable.type for variable in variables(body)}
        self._uses: dict[str, _Use] = {}
        for statement in reversed(list(walk(body.statements))):
            for argument, operand in statement.operands():
                if isinstance(operand, Ref):
                    self._uses[operand.name] = self._onward(_Use(statement, argument))

    def _onward(self, use: _Use) -> _Use:
        passes = use.statement.op in ("const", "cast", "constexpr_cast", "identity")
        results = use.statement.results
        return self._uses.get(results[0].name, use) if passes and results else use

    def recipe(self, use: _Use, shape: tuple[int, ...], is_float: bool) -> _Recipe:
        use = self._onward(use)
        if use.statement.op.startswith("constexpr_") and use.statement.results:
            return self._for_compressed(use, is_float)
        return _for_plain(use, shape) if is_float else _Recipe("index")

    def _for_compressed(self, use: _Use, is_float: bool) -> _Recipe:
        if use.argument in ("zero_point", "offset"):
            return _Recipe("zero_point")
        if use.argument in _CODES:
            return _Recipe("kernel")
        result = use.statement.results[0]
        shape = fixed_shape(result.type) if isinstance(result.type, TensorType) else None
        whole = _for_plain(self._uses.get(result.name, use), shape or ())
        if use.argument != "scale":
            return whole if is_float else _Recipe("kernel")
        return _Recipe("scale", magnitude=1 / (self._spread(use) * math.sqrt(whole.fan_in)))

    def _spread(self, use: _Use) -> float:
        """The standard deviation of the codes that a scale multiplies."""
        codes = next((x for name, x in use.statement.operands() if name in _CODES), None)
        declared = self._types.get(codes.name) if isinstance(codes, Ref) else None
        declared = codes.type if isinstance(codes, Blob) else declared
        element = declared.element if isinstance(declared, TensorType) else None
        if element and element.startswith("fp"):
            return 1.0
        return (16 if element in ("int4", "uint4") else 256) / math.sqrt(12)


def _for_plain(use: _Use, shape: tuple[int, ...]) -> _Recipe:
    op, argument = use.statement.op, use.argument
    if argument == "epsilon":
        return _Recipe("scale", magnitude=1e-5)
    if argument in _POSITIVE_ARGUMENTS or op in _POSITIVE_OPERATORS:
        return _Recipe("scale")
    if argument.startswith(_SMALL_ARGUMENTS) or op in _SMALL_OPERATORS:
        return _Recipe("bias")
    if op.startswith("gather"):
        return _Recipe("kernel")
    if op == "conv_transpose":
        return _Recipe("kernel", max(math.prod(shape[:1] + shape[2:]), 1))
    return _Recipe(
        "kernel", max(*shape[-2:], 1, 1) if op == "matmul" else math.prod(shape[1:]) or 1
    )
