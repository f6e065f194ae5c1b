"""What a dynamic dimension may mean, and what may pad a sequence. Rebuilding tests each guess."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product

from irsource.dynamic_dims import Kind
from onnxgen.dynamic_shapes.axis_factors import CONVOLUTIONS, POOLS
from onnxgen.ir.dtypes import BOOL
from onnxgen.ir.graph import Node, Value
from onnxgen.semantics.accessors import integers
from onnxgen.semantics.operators import ELEMENTWISE, MASK_LEVEL, REPEATS, VIEWS

_WORDS: dict[Kind, set[str]] = {
    "batch": {"batch", "batchsize", "bs", "b", "n", "rows"},
    "length": {"length", "len", "seq", "seqlen", "sequence", "tokens", "time", "frames"},
    "spatial": {"height", "width", "depth", "h", "w"},
}
_MASK = re.compile("mask|bias|pad", re.IGNORECASE)
_MOST_PADDINGS = 12


def is_unnamed(name: str) -> bool:
    """Whether the name was made from the input and the axis, as `mel_2` is."""
    return bool(re.fullmatch(r".*_\d+", name, re.DOTALL))


def named_kind(name: str) -> Kind | None:
    found = [] if is_unnamed(name) else re.findall("[A-Z]?[a-z]+|[A-Z]+", name)
    # In `n_tokens` the `n` says nothing.
    words = {word.lower() for word in found if len(word) > 1 or len(found) == 1}
    return next((kind for kind, known in _WORDS.items() if words & known), None)


def kinds(name: str, source: int, axes: Sequence[tuple[Value, int]]) -> list[Kind]:
    """What a size may be, by its name or else by its axis in the inputs, in the order to try."""
    if kind := named_kind(name):
        return [kind]
    if source == 1 or all(axis == 0 for _, axis in axes):
        return ["batch"]
    return ["batch", "spatial" if all(is_image(value) for value, _ in axes) else "length"]


def is_image(value: Value) -> bool:
    """Whether an input has four axes, or has three and reaches a 2-D window as it is."""
    pending = [value] if value.rank == 3 else []
    for found in pending:
        for user in _consumers(found):
            if user.op in ("ConvTranspose", *CONVOLUTIONS, *POOLS):
                return user[0].rank == 4 and 1 not in user[0].dims[2:]
            if user.op in (*ELEMENTWISE, "Pad", "Resize") and user.output not in pending:
                pending.append(user.output)
    return value.rank >= 4


def paddings(inputs: Mapping[str, Value]) -> Iterator[dict[str, float]]:
    """A number to pad each input with; zeros first."""
    for numbers in islice(product(*map(_padding_of, inputs.values())), _MOST_PADDINGS):
        yield dict(zip(inputs, numbers, strict=True))


def is_mask(value: Value) -> bool:
    return value.dtype == BOOL or bool(_MASK.search(value.label or ""))


def _padding_of(value: Value) -> list[float]:
    """The numbers that may pad an input: 0, a mask's other conventions, or a padding token."""
    numbers: list[float] = [0]
    users = list(_consumers(value))
    if is_mask(value):
        is_additive = value.is_float and all(user.op in ("Add", "Clip", "Max") for user in users)
        numbers.append(MASK_LEVEL if is_additive else 1)
    compared = (x for user in users if user.op == "Equal" for x in user.operands if x.size == 1)
    if value.dtype.kind in "iu":
        numbers += (number for x in compared for number in integers(x) or ())
    return list(dict.fromkeys(numbers))


def _consumers(value: Value) -> Iterator[Node]:
    """The nodes that use the elements of `value`, past those that only move or cast them."""
    pending = [value]
    for found in pending:
        for user in found.users:
            if user.op in ("Cast", "Identity", "Slice", "Split", *VIEWS, *REPEATS):
                pending += user.outputs
            elif user.op != "Shape":
                yield user
