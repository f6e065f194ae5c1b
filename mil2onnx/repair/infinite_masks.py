"""Restores the finite attention mask that coremltools turns into a product with infinity.

Hugging Face models compute `(1 - mask) * finfo.min`. In an fp16 program that constant is rounded to
minus infinity, and zero times infinity is NaN for every token that is not masked.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from irsource.arrays import Array
from irsource.errors import Diagnostics
from mil2onnx.program import Blob, Block, Constant, Operand, Ref, Statement, walk
from mil2onnx.traversal import literal_of, map_operands, producers, prune

LARGEST = np.finfo(np.float16).max
# The operators that build a mask from a constant, and the arguments that its elements come from.
ELEMENT_ARGUMENTS = {
    **dict.fromkeys(("band_part", "cast", "expand_dims", "identity", "reshape", "tile"), ("x",)),
    **dict.fromkeys(("slice_by_index", "slice_by_size", "squeeze", "transpose"), ("x",)),
    **dict.fromkeys(("fill", "fill_like"), ("value",)),
    "constexpr_cast": ("source_val",),
    "select": ("a", "b"),
    "sub": ("x", "y"),  # `triu` is a tensor less its lower triangle.
}
_DEEPEST_MASK = 8

# A statement, the name of one of its arguments, and the constant that is given there.
Use = tuple[Statement, str, Constant | Blob]


def make_masks_finite(body: Block, diagnostics: Diagnostics) -> Block:
    """Clamp each fp16 infinity that a `mul` has for a factor. Its other uses keep it."""
    defined = producers(body)
    finite: dict[tuple[Statement, str], Constant] = {}
    products = []
    for product in (found for found in walk(body.statements) if found.op == "mul"):
        for factor, other in (("x", "y"), ("y", "x")):
            scale = literal_of(product.arguments.get(other), defined)
            if scale is not None and np.count_nonzero(scale) == scale.size:
                continue  # Without a zero there is no NaN.
            for user, name, constant in constants_of(product, factor, defined) or ():
                if replacement := clamped(constant):
                    finite[user, name] = replacement
                    products.append(product)
    if not products:
        return body
    diagnostics.warn(
        f"{products[0].subject} multiplies by infinity, which makes every zero a NaN, so the "
        f"largest fp16 number ({LARGEST:.0f}) is used in such products",
        products[0].span,
        hint="nothing to do for an attention mask: coremltools rounds its finite constant that way",
    )

    def clamp(statement: Statement, name: str, operand: Operand) -> Operand:
        return finite.get((statement, name), operand)

    return prune(map_operands(body, clamp))


def constants_of(
    user: Statement, name: str, defined: Mapping[str, Statement], depth: int = 0
) -> list[Use] | None:
    """The constants that an argument's elements come from, or None if some come from an input."""
    operand = user.arguments.get(name)
    producer = defined.get(operand.name) if isinstance(operand, Ref) else None
    if producer and producer.op == "const":
        operand = producer.arguments.get("val")
    if isinstance(operand, Constant | Blob):
        return [(user, name, operand)]
    if producer is None or producer.op not in ELEMENT_ARGUMENTS or depth == _DEEPEST_MASK:
        return None
    uses = []
    for argument in ELEMENT_ARGUMENTS[producer.op]:
        found = constants_of(producer, argument, defined, depth + 1)
        if found is None:
            return None
        uses += found
    return uses


def contents_of(constant: Constant | Blob) -> Array | None:
    """The elements of a constant, if they are fp16 and at hand."""
    if isinstance(constant, Constant):
        return constant.array if constant.array.dtype == np.float16 else None
    weight = constant.weight
    return weight.load() if weight.dtype == np.float16 and weight.state == "stored" else None


def clamped(constant: Constant | Blob) -> Constant | None:
    """The constant with finite elements, if it is fp16 and holds an infinity."""
    array = contents_of(constant)
    if array is None or not np.isinf(array).any():
        return None
    return Constant(np.asarray(np.clip(array, -LARGEST, LARGEST)), "fp16")
