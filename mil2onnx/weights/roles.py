"""What kind of random values suits a weight, judged by how the program uses it."""

from __future__ import annotations

import math
from dataclasses import dataclass

from irsource.random_weights import Role
from mil2onnx.model import fixed_shape
from mil2onnx.program import Blob, Block, Ref, Statement, TensorType, walk
from mil2onnx.traversal import variables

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
_NEED_POSITIVE = {"log", "sqrt", "rsqrt", "reduce_log_sum"}
# Positive operands give these a positive result.
_SIGN_KEEPING = (
    "add mul real_div matmul linear conv einsum cast identity reshape transpose squeeze "
    "expand_dims concat stack tile gather slice_by_index slice_by_size reduce_sum reduce_mean"
)


@dataclass(frozen=True)
class Use:
    statement: Statement
    argument: str


@dataclass(frozen=True)
class Recipe:
    role: Role
    fan_in: int = 1
    magnitude: float = 1.0


def kept_positive(body: Block) -> set[str]:
    """The values, such as a mel filter bank, whose sign reaches a logarithm or a root."""
    keeping = _SIGN_KEEPING.split()
    positive: set[str] = set()
    for statement in reversed(list(walk(body.statements))):
        names = [operand.name for _, operand in statement.operands() if isinstance(operand, Ref)]
        squares = statement.op == "mul" and len(set(names)) < len(names)
        passes = statement.op in keeping and not squares
        if statement.op in _NEED_POSITIVE or (passes and _gives(statement, positive)):
            positive.update(names)
    return positive


def _gives(statement: Statement, names: set[str]) -> bool:
    return any(result.name in names for result in statement.results)


class Chooser:
    """Chooses a weight's role by its first use that does more than pass it on."""

    def __init__(self, body: Block, positive: set[str]) -> None:
        self._positive = positive
        self._types = {variable.name: variable.type for variable in variables(body)}
        self._uses: dict[str, Use] = {}
        for statement in reversed(list(walk(body.statements))):
            for argument, operand in statement.operands():
                if isinstance(operand, Ref):
                    self._uses[operand.name] = self._onward(Use(statement, argument))

    def _onward(self, use: Use) -> Use:
        passes = use.statement.op in ("const", "cast", "constexpr_cast", "identity")
        results = use.statement.results
        return self._uses.get(results[0].name, use) if passes and results else use

    def recipe(self, use: Use, shape: tuple[int, ...], is_float: bool) -> Recipe:
        positive = _gives(use.statement, self._positive)
        use = self._onward(use)
        if use.statement.op.startswith("constexpr_") and use.statement.results:
            return self._for_compressed(use, is_float)
        recipe = _for_plain(use, shape) if is_float else Recipe("index")
        if positive and recipe.role in ("kernel", "bias"):
            return Recipe("scale", magnitude=1 / recipe.fan_in)
        return recipe

    def _for_compressed(self, use: Use, is_float: bool) -> Recipe:
        if use.argument in ("zero_point", "offset"):
            return Recipe("zero_point")
        if use.argument in _CODES:
            return Recipe("kernel")
        result = use.statement.results[0]
        shape = fixed_shape(result.type) if isinstance(result.type, TensorType) else None
        whole = _for_plain(self._uses.get(result.name, use), shape or ())
        if use.argument != "scale":
            return whole if is_float else Recipe("kernel")
        return Recipe("scale", magnitude=1 / (self._spread(use) * math.sqrt(whole.fan_in)))

    def _spread(self, use: Use) -> float:
        """The standard deviation of the codes that a scale multiplies."""
        codes = next((x for name, x in use.statement.operands() if name in _CODES), None)
        declared = self._types.get(codes.name) if isinstance(codes, Ref) else None
        declared = codes.type if isinstance(codes, Blob) else declared
        element = declared.element if isinstance(declared, TensorType) else None
        if element and element.startswith("fp"):
            return 1.0
        return (16 if element in ("int4", "uint4") else 256) / math.sqrt(12)


def _for_plain(use: Use, shape: tuple[int, ...]) -> Recipe:
    op, argument = use.statement.op, use.argument
    if argument == "epsilon":
        return Recipe("scale", magnitude=1e-5)
    if argument in _POSITIVE_ARGUMENTS or op in _POSITIVE_OPERATORS:
        return Recipe("scale")
    if argument.startswith(_SMALL_ARGUMENTS) or op in _SMALL_OPERATORS:
        return Recipe("bias")
    if op.startswith("gather"):
        return Recipe("kernel")
    if op == "conv_transpose":
        return Recipe("kernel", max(math.prod(shape[:1] + shape[2:]), 1))
    return Recipe("kernel", max(*shape[-2:], 1, 1) if op == "matmul" else math.prod(shape[1:]) or 1)
