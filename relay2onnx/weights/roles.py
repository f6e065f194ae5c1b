"""What an absent constant is used for, so that a random one keeps the results finite."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from irsource.errors import SourceError
from irsource.random_weights import Role, random_weight
from irsource.weights import Weight
from relay2onnx.program import Block, Call, TensorType, Untyped, calls_in, leaves
from relay2onnx.weights.shape_constants import REARRANGING, shape_deciders


@dataclass(frozen=True)
class Use:
    """How a constant is used.

    `contents` is set where the constant decides a shape, and is empty if nothing gives them.
    """

    role: Role
    magnitude: float = 1.0
    output_channels: int | None = None
    contents: tuple[int, ...] | None = None


_BIAS, _POSITIVE, _INDEX = Use("bias"), Use("scale"), Use("index")
_QUANTIZATION_SCALE, _ZERO_POINT = Use("scale", 0.02), Use("zero_point")
_NEEDS_POSITIVE = {"sqrt", "rsqrt", "log", "log2", "log10", "power", "acosh"}
_GAINS = {"multiply", "divide", "floor_divide", "mod", "floor_mod", "trunc_divide", "trunc_mod"}
_INDEXED = {"take", "gather", "gather_nd", "scatter_elements", "scatter_nd", "adv_index"}
_INDEX_ARITHMETIC = {"add", "subtract", "minimum", "maximum", "clip", "where", *_GAINS, *_INDEXED}


def uses_of_constants(block: Block, inputs: Collection[str]) -> dict[str, Use]:
    """The use of each value by name, traced back through operators that move or index elements."""
    found: dict[str, Use] = {}
    for call in reversed(calls_in(block)):
        later = next((found[name] for name in call.results if name in found), _BIAS)
        for position, operand in enumerate(call.operands):
            for place, leaf in enumerate(leaves([operand])):
                name = leaf.name if isinstance(leaf, Untyped) else leaf
                if isinstance(name, str):
                    use, earlier = _use(call, position, place, later), found.get(name, _BIAS)
                    is_stricter = use.role == "index" and earlier.role != "index"
                    found[name] = use if earlier == _BIAS or is_stricter else earlier
    shapes = shape_deciders(block, inputs)
    return found | {name: replace(_INDEX, contents=contents) for name, contents in shapes.items()}


def _use(call: Call, position: int, place: int, later: Use) -> Use:
    """How a call uses one of its operands, given how its result is used `later`.

    `place` counts the fields of an operand that is a tuple.
    """
    op = call.op
    if position == 1 and any(word in op for word in ("conv", "dense", "matmul")):
        channels = call.attributes.get("channels") or call.attributes.get("units")
        return Use("kernel", output_channels=channels if isinstance(channels, int) else None)
    if op.startswith("qnn.") and position > 0:
        return _QUANTIZATION_SCALE
    if op in _INDEXED and (position == 1 or (op == "adv_index" and place > 0)):
        return _INDEX
    if later.role == "index" and op in _INDEX_ARITHMETIC:
        return _index_term(op, position)
    if op in REARRANGING:
        return later
    if op in _NEEDS_POSITIVE or op in _GAINS or (op == "add" and later == _POSITIVE):
        return _POSITIVE
    if op.endswith("_norm") and position in (1, 4):
        return _POSITIVE
    return Use("kernel") if op in _INDEXED else _BIAS


def _index_term(op: str, position: int) -> Use:
    """How an operand is used if the result becomes an index.

    The result becomes an index, as in a decision tree's tables. Zeros keep it in range.
    """
    if position == 1 and ("divide" in op or "mod" in op):
        return _POSITIVE
    return _BIAS if op == "where" and position == 0 else _INDEX


def stand_in(name: str, declared: TensorType, use: Use = _BIAS) -> Weight:
    dtype, shape = declared.dtype, tuple(size or 0 for size in declared.shape)
    if use.contents is not None:
        if shape != (len(use.contents),) or not use.contents:
            raise SourceError(
                f"`{name}` decides a shape or an attribute, so it cannot be random",
                hint=f"supply `{name}` with --weights, in an .npz file",
            )
        return replace(Weight.of(np.array(use.contents, dtype)), state="random")
    if use == _QUANTIZATION_SCALE and dtype.kind != "f":
        use = _ZERO_POINT
    if use == _BIAS and not shape and dtype.kind == "f":
        use = Use("scale", 0.05)  # A lone number may well be an epsilon.
    fan_in = math.prod(shape) // use.output_channels if use.output_channels else None
    return random_weight(name, dtype, shape, use.role, fan_in=fan_in, magnitude=use.magnitude)
