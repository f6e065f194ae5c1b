"""The dimensions that `--input-shape` names or makes dynamic."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from irsource.errors import SourceError
from irsource.limits import MAX_RANK

# As the user gives it: a number, a name, or None for `?`.
Size: TypeAlias = int | str | None
# `flexible` is a size that the source already leaves open, and that only gains a name.
Kind = Literal["batch", "length", "spatial", "flexible"]

_WITHOUT_NAMES = re.compile(r"(?:(?:\d+|-1|\?)(?:\s*[xX,\xd7]\s*(?:\d+|-1|\?))*,?)?")
_LARGEST_SIZE = 2**63 - 1


@dataclass(frozen=True)
class DynamicAxis:
    """An axis of an input whose size no longer is, or need not be, `source_size`.

    Axes with one `name` have one size, which differs from `source_size` by a multiple of `step`,
    as the metadata calls it.
    A shorter length stands for the source's input filled up with `padding`.
    """

    axis: int
    name: str
    kind: Kind
    source_size: int | None = None
    step: int = 1
    padding: float | None = None


def multiple_text(source_size: int, multiple: int) -> str:
    rest = source_size % multiple
    return f"a multiple of {multiple}" + (f" plus {rest}" if rest else "")


def parse_shape(name: str, shape: object) -> tuple[Size, ...]:
    """`1x80x3000`, `batch,3,?,?`, or a sequence of numbers, names and None."""
    words = shape
    if isinstance(shape, str):
        text = shape.strip("[]() ")
        # An `x` separates only where there is no name that it could be part of.
        is_plain = _WITHOUT_NAMES.fullmatch(text)
        words = re.findall(r"-?\d+|\?", text) if is_plain else text.removesuffix(",").split(",")
    try:
        if isinstance(words, Iterable) and len(sizes := tuple(map(_size, words))) <= MAX_RANK:
            return sizes
    except (TypeError, ValueError):
        pass
    raise SourceError(
        f"{shape!r:.80} is not a shape for `{name}`",
        hint="give each size as a whole number, or with commas as a name or `?`, "
        f"as in --input-shape {name}=1x80x3000 or {name}=batch,80,3000",
    )


def _size(word: Any) -> Size:
    if isinstance(word, str):
        word = word.strip(" '\"")
        if word in ("?", "None"):
            return None
        # `batchx3x224x224` is a mistake, though it is a valid name.
        if word.isidentifier() and not re.search(r"[xX]\d+$", word):
            return str(word)
        word = int(word)
    if word is None or (number := operator.index(word)) == -1:
        return None
    if not 0 <= number <= _LARGEST_SIZE:
        raise ValueError(number)
    return number


def lost_shape(given: Sequence[Size]) -> tuple[int, ...]:
    """A source that has lost its types is taken to have had a batch of 1."""
    if not all(isinstance(size, int) for size in given[1:]):
        raise SourceError(
            "the source has lost this input's shape, so only its first axis can be dynamic",
            hint="give the other sizes as numbers",
        )
    return tuple(size if isinstance(size, int) else 1 for size in given)


def shape_to_read(
    declared: Sequence[int | None] | None, given: Sequence[Size]
) -> tuple[int | None, ...]:
    """The shape with which a reader takes an input, whose type may be lost.

    A number makes a flexible size static. A static size stays, and changes only after lowering.
    """
    if declared is None:
        return lost_shape(given)
    numbers = (size if isinstance(size, int) else None for size in given)
    pairs = zip(declared, numbers, strict=True)
    return tuple(number if fixed is None else fixed for fixed, number in pairs)
