"""Sizes that are integers, or integer polynomials over sizes that are known only at run time.

Polynomials are kept in a canonical form: `2*(s1+1)` and `s1+s1+2` compare equal. So `==` means
"provably equal", and `!=` only "not proven equal". For other proofs use `differ`, `at_least` and
`at_most`.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Literal, NamedTuple, TypeAlias

Operation = Literal["symbol", "floordiv", "min", "max", "broadcast"]


# Every layer of a network asks the same few questions about its sizes.
_remembered = lru_cache(1 << 14)


class Atom(NamedTuple):
    """A variable of a polynomial: a symbol, or an opaque term such as `floordiv(s1,2)`.

    Within a graph, `text` identifies it. `low` and `high` bound the value.
    """

    text: str
    operation: Operation
    operands: tuple[Dim, ...]
    low: float
    high: float


Monomial: TypeAlias = tuple[Atom, ...]


class Symbolic:
    """An immutable sum of monomials, each with an integer factor."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms = terms
        self._hash = hash(terms)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Symbolic) and self.terms == other.terms)

    def __add__(self, other: Dim) -> Dim:
        return _sum(self, other)

    def __mul__(self, other: Dim) -> Dim:
        return _times(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    @property
    def atom(self) -> Atom | None:
        """The atom, if the polynomial is exactly one: `s1`, but not `2*s1` or `s1+1`."""
        (monomial, factor), *rest = self.terms
        return monomial[0] if not rest and factor == 1 and len(monomial) == 1 else None

    def __repr__(self) -> str:
        return _text(self)


Dim: TypeAlias = int | Symbolic
Dims: TypeAlias = tuple[Dim, ...]


def _terms(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    return dim.terms if isinstance(dim, Symbolic) else (((), int(dim)),)


def _polynomial(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    sums: dict[Monomial, int] = {}
    for monomial, factor in terms:
        sums[monomial] = sums.get(monomial, 0) + factor
    kept = sorted(term for term in sums.items() if term[1])
    return Symbolic(tuple(kept)) if any(monomial for monomial, _ in kept) else sums.get((), 0)


@_remembered
def _sum(a: Symbolic, b: Dim) -> Dim:
    return _polynomial([*a.terms, *_terms(b)])


@_remembered
def _times(a: Symbolic, b: Dim) -> Dim:
    return _polynomial(
        (tuple(sorted(left + right)), m * n) for left, m in a.terms for right, n in _terms(b)
    )


@_remembered
def _text(dim: Symbolic) -> str:
    parts = [
        "*".join([str(factor)] * (factor != 1 or not atoms) + [atom.text for atom in atoms])
        for atoms, factor in reversed(dim.terms)
    ]
    return "+".join(parts).replace("+-", "-")


def from_atom(atom: Atom) -> Symbolic:
    return Symbolic((((atom,), 1),))


def _derived(operation: Operation, operands: Sequence[Dim], low: float, high: float) -> Symbolic:
    text = f"{operation}({','.join(map(str, operands))})"
    return from_atom(Atom(text, operation, tuple(operands), low, high))


def symbol(name: str, least: int = 0) -> Symbolic:
    return from_atom(Atom(name, "symbol", (), least, math.inf))


def is_symbol(dim: Dim) -> bool:
    return isinstance(dim, Symbolic) and dim.atom is not None and dim.atom.operation == "symbol"


def symbols_in(dim: Dim) -> Iterator[Atom]:
    for monomial, _ in _terms(dim):
        for atom in monomial:
            if atom.operation == "symbol":
                yield atom
            for operand in atom.operands:
                yield from symbols_in(operand)


def bounds(dim: Dim) -> tuple[float, float]:
    low = high = 0.0
    for monomial, factor in _terms(dim):
        ends: list[float] = [factor]
        for atom in monomial:
            ends = [a * b if a and b else 0 for a in ends for b in (atom.low, atom.high)]
            ends = [min(ends), max(ends)]
        low, high = low + min(ends), high + max(ends)
    return low, high


@_remembered
def at_least(a: Dim, b: Dim) -> bool:
    """Whether a >= b is certain."""
    gap = a - b
    if isinstance(gap, int):
        return gap >= 0
    if bounds(gap)[0] >= 0:
        return True
    if isinstance(a, Symbolic) and a.atom and a.atom.operation == "max":
        return any(at_least(operand, b) for operand in a.atom.operands)
    if isinstance(b, Symbolic) and b.atom and b.atom.operation == "min":
        return any(at_least(a, operand) for operand in b.atom.operands)
    if isinstance(b, Symbolic) and b.atom and b.atom.operation == "floordiv":
        dividend, divisor = b.atom.operands
        return at_least(dividend, 0) and at_least(divisor, 1) and at_least(a, dividend)
    return False


def at_most(a: Dim, b: Dim) -> bool:
    return at_least(b, a)


def differ(a: Dim, b: Dim) -> bool:
    """Whether a != b is certain."""
    if isinstance(a, int) and isinstance(b, int):
        return a != b
    return at_least(a, b + 1) or at_least(b, a + 1)


def minimum(a: Dim, b: Dim) -> Dim:
    if at_least(b, a) or at_least(a, b):
        return a if at_least(b, a) else b
    lows, highs = zip(bounds(a), bounds(b), strict=True)
    return _derived("min", sorted((a, b), key=str), min(lows), min(highs))


def maximum(a: Dim, b: Dim) -> Dim:
    # Frontends compute a broadcast size as a maximum, so max(broadcast(a,b), a) is broadcast(a,b).
    for whole, part in (a, b), (b, a):
        if _broadcast_members(part) < _broadcast_members(whole):
            return whole
    if at_least(b, a) or at_least(a, b):
        return b if at_least(b, a) else a
    lows, highs = zip(bounds(a), bounds(b), strict=True)
    return _derived("max", sorted((a, b), key=str), max(lows), max(highs))


def _broadcast_members(dim: Dim) -> set[Dim]:
    atom = dim.atom if isinstance(dim, Symbolic) else None
    return set(atom.operands) if atom and atom.operation == "broadcast" else {dim}


def broadcast(a: Dim, b: Dim) -> Dim | None:
    """The result of broadcasting two sizes, or None if they are provably incompatible."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int):
        return None if isinstance(b, int) else a
    if isinstance(b, int):
        return b
    members = _broadcast_members(a) | _broadcast_members(b)
    low = min(bounds(member)[0] for member in members)
    return _derived("broadcast", sorted(members, key=str), max(low, 0), math.inf)


def total(dims: Iterable[Dim]) -> Dim:
    """Like `sum`, in linear time."""
    return _polynomial(term for dim in dims for term in _terms(dim))


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def ceil_div(a: Dim, b: int) -> Dim:
    return (a + (b - 1)) // b


@_remembered
def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """a / b if the division is provably exact, as in `6*s1*s2 / (2*s2)`; else None."""
    if isinstance(a, int) and isinstance(b, int):
        return a // b if b and a % b == 0 else None
    quotient: Dim = 0
    lead, lead_factor = max(_terms(b), key=_degree)
    while a != 0:
        monomial, factor = max(_terms(a), key=_degree)
        if not lead_factor or factor % lead_factor or Counter(lead) - Counter(monomial):
            return None
        atoms = tuple(sorted((Counter(monomial) - Counter(lead)).elements()))
        term = _polynomial([(atoms, factor // lead_factor)])
        quotient, a = quotient + term, a - term * b
    return quotient


def _degree(term: tuple[Monomial, int]) -> tuple[int, Monomial]:
    return len(term[0]), term[0]


@_remembered
def _floordiv(a: Dim, b: Dim) -> Dim:
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    if isinstance(b, Symbolic):
        return _derived("floordiv", (a, b), 0 if at_least(a, 0) else -math.inf, math.inf)
    if b < 0:
        return -a // -b
    whole = _polynomial((monomial, factor // b) for monomial, factor in _terms(a))
    rest = a - whole * b
    if isinstance(rest, int):
        return whole
    if at_least(b - 1, rest) and at_least(rest, 0):
        return whole
    return whole + _reduced_floordiv(rest, b)


def _reduced_floordiv(a: Symbolic, b: int) -> Dim:
    """Canonicalize nested strides: (x // m + k) // n becomes (x + k * m) // (m * n)."""
    offset = dict(a.terms).get((), 0)
    inner = a - offset
    if isinstance(inner, Symbolic) and inner.atom and inner.atom.operation == "floordiv":
        dividend, divisor = inner.atom.operands
        if isinstance(divisor, int):
            return (dividend + offset * divisor) // (divisor * b)
    common = math.gcd(b, *(factor for monomial, factor in a.terms if monomial))
    if common > 1:
        return _polynomial((monomial, factor // common) for monomial, factor in a.terms) // (
            b // common
        )
    low, high = (end // b if math.isfinite(end) else end for end in bounds(a))
    return _derived("floordiv", (a, b), low, high)


def substitute(dim: Dim, equal: Callable[[Atom], Dim | None]) -> Dim:
    """`dim` with each atom replaced by what `equal` gives for it, unless that is None."""

    def of_atom(atom: Atom) -> Dim:
        if (found := equal(atom)) is not None:
            return found
        operands = tuple(substitute(operand, equal) for operand in atom.operands)
        if operands == atom.operands:
            return from_atom(atom)
        if atom.operation == "broadcast":
            return reduce(lambda a, b: broadcast(a, b) or a, operands)
        if atom.operation == "floordiv":
            return _floordiv(*operands)
        return (minimum if atom.operation == "min" else maximum)(*operands)

    return sum(factor * product(map(of_atom, atoms)) for atoms, factor in _terms(dim))


def evaluate(dim: Dim, sizes: Mapping[str, int]) -> int:
    """The value of `dim` when each symbol has the size given for its name."""

    def of_atom(atom: Atom) -> int:
        if atom.operation == "symbol":
            return sizes[atom.text]
        operands = [evaluate(operand, sizes) for operand in atom.operands]
        if atom.operation == "floordiv":
            return operands[0] // operands[1]
        if atom.operation == "broadcast":
            return next((size for size in operands if size != 1), 1)
        return min(operands) if atom.operation == "min" else max(operands)

    return sum(factor * math.prod(map(of_atom, atoms)) for atoms, factor in _terms(dim))


def show(dims: Iterable[Dim | None]) -> str:
    """Format a shape for a message, as `[1, ?, 80]`."""
    return f"[{', '.join(str(dim) if isinstance(dim, int) else '?' for dim in dims)}]"
