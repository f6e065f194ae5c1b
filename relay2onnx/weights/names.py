"""Matches the names in a weight file to the names that the printer made of them.

It puts `v` before a name that does not start with a letter, and numbers a name that it has
already used, in any function.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

_LONGEST_NUMBER = 6


def match_names(
    parameters: Sequence[str], keys: Collection[str], taken: Collection[str]
) -> dict[str, str]:
    """The key for each parameter that has one. `taken` holds the names that were printed before."""
    printed = {key if _starts_with_letter(key) else f"v{key}": key for key in keys}
    printed |= {key: key for key in keys}
    plain = {name: printed[name] for name in parameters if name in printed}
    # `w` and `w1` print as `w1` and `w11` once `w` is taken, so the last name chooses first.
    order = {name: index for index, name in enumerate(parameters)}
    numbered: dict[str, str] = {}
    for name in reversed(parameters):
        repeats = (s for s in _stems(name) if s in taken or order.get(s, len(order)) < order[name])
        stem = next(
            (s for s in (name, *repeats) if s in printed and _may_bind(s, name, order, taken)), None
        )
        if stem is not None:
            numbered[name] = printed.pop(stem)
    return numbered if len({*numbered.values()}) > len({*plain.values()}) else plain


def unnumbered(name: str, taken: Collection[str]) -> str:
    """Remove the number that the printer added to a repeated name.

    `xs4` was `xs`, if `xs` to `xs3` were printed before it and no other stem fits.
    """
    stems = [
        stem
        for stem in _stems(name)
        if stem in taken and all(f"{stem}{n}" in taken for n in range(1, int(name[len(stem) :])))
    ]
    return stems[0] if len(stems) == 1 else name


def _starts_with_letter(name: str) -> bool:
    return name[:1].isascii() and name[:1].isalpha()


def _stems(name: str) -> Iterator[str]:
    for length in range(1, min(_LONGEST_NUMBER + 1, len(name))):
        if not (name[-length:].isascii() and name[-length:].isdigit()):
            return
        if name[-length] != "0":
            yield name[:-length]


def _may_bind(stem: str, name: str, parameters: Collection[str], taken: Collection[str]) -> bool:
    """Whether the key `stem` may be the weight of the parameter `name`.

    A key belongs to the parameter of its own name, unless that one may be numbered too.
    """
    return stem == name or stem not in parameters or any(s in taken for s in _stems(stem))
