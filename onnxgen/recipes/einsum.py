"""Einstein summation as Transpose, Reshape and MatMul, which are faster and can be fused."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from irsource.errors import SourceError
from onnxgen.building.builder import Builder
from onnxgen.ir.dims import Dim, differ, product, show
from onnxgen.ir.graph import Value

_SUBSCRIPTS = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


@dataclass(frozen=True)
class _Term:
    """A tensor with a label for each axis. The n axes of an ellipsis are labeled -n to -1."""

    value: Value
    labels: list[str]

    def sizes(self, labels: Sequence[str]) -> list[Dim]:
        return [self.value.dims[self.labels.index(label)] for label in labels]

    def arranged(self, b: Builder, labels: Sequence[str]) -> Value:
        return b.transpose(self.value, [self.labels.index(label) for label in labels])

    def summed(self, b: Builder, labels: Sequence[str]) -> _Term:
        if not labels:
            return self
        total = b.reduce("ReduceSum", self.value, map(self.labels.index, labels), keepdims=False)
        return _Term(total, [label for label in self.labels if label not in labels])


def einsum(b: Builder, equation: str, operands: Sequence[Value]) -> Value:
    """NumPy's `einsum`: with `...`, diagonals, an implicit result, and sizes of 1 broadcast."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    subscripts = left.split(",")
    if len(subscripts) != len(operands):
        raise SourceError(f"the equation `{equation}` does not fit {len(operands)} operands")
    terms = [_term(text, value) for text, value in zip(subscripts, operands, strict=True)]
    wanted = _result_labels(terms, right if arrow else None)
    result, *pending = (_diagonal(b, term) for term in terms)
    while pending:
        other = pending.pop(0)
        kept = [*wanted, *(label for term in pending for label in term.labels)]
        result = _contract(b, result, other, kept)
    unwanted = [label for label in result.labels if label not in wanted]
    return result.summed(b, unwanted).arranged(b, wanted)


def _labels(subscripts: str, spare: int) -> list[str]:
    match = _SUBSCRIPTS.fullmatch(subscripts)
    if match is None:
        raise SourceError(f"`{subscripts}` is not a list of einsum subscripts")
    return [*match[1], *map(str, range(-spare if match[2] else 0, 0)), *match[3]]


def _term(subscripts: str, value: Value) -> _Term:
    labels = _labels(subscripts, value.rank - len(subscripts.replace("...", "")))
    if len(labels) != value.rank:
        raise SourceError(f"the subscripts `{subscripts}` do not fit shape {show(value.dims)}")
    return _Term(value, labels)


def _result_labels(terms: Sequence[_Term], subscripts: str | None) -> list[str]:
    counts = Counter(label for term in terms for label in term.labels)
    if subscripts is None:
        subscripts = "..." + "".join(sorted(k for k in counts if k.isalpha() and counts[k] == 1))
    labels = _labels(subscripts, sum(not label.isalpha() for label in counts))
    if len(set(labels)) < len(labels) or not counts.keys() >= set(labels):
        raise SourceError(f"the result `{subscripts}` repeats a subscript, or has an unknown one")
    return labels


def _diagonal(b: Builder, term: _Term) -> _Term:
    """Take the diagonal of axes with the same label, as in `ii->i`."""
    for label in dict.fromkeys(term.labels):
        while term.labels.count(label) > 1:
            pair = [axis for axis, other in enumerate(term.labels) if other == label][:2]
            rest = [axis for axis in range(term.value.rank) if axis not in pair]
            x = b.transpose(term.value, [*rest, *pair])
            *outer, rows, columns = x.dims
            if differ(rows, columns):
                raise SourceError(f"subscript `{label}` has sizes {rows} and {columns}")
            flat = b.reshape(x, [*outer, rows * columns])
            diagonal = b.Gather(flat, b.Mul(b.arange(rows), rows + 1), axis=len(outer))
            term = _Term(diagonal, [*(term.labels[axis] for axis in rest), label])
    return term


def _contract(b: Builder, x: _Term, y: _Term, kept: Sequence[str]) -> _Term:
    """Multiply two terms, and sum over the labels that are not in `kept`."""
    summed = [label for label in x.labels if label in y.labels and label not in kept]
    inner = [k for k in summed if (x.sizes([k]) == [1]) == (y.sizes([k]) == [1])]
    batch = [label for label in dict.fromkeys(kept) if label in x.labels and label in y.labels]
    x, y = (t.summed(b, [k for k in t.labels if k not in (*kept, *inner)]) for t in (x, y))
    rows, columns = ([k for k in t.labels if k not in (*batch, *inner)] for t in (x, y))
    for label, m, n in zip(inner, x.sizes(inner), y.sizes(inner), strict=True):
        if differ(m, n):
            raise SourceError(f"subscript `{label}` has sizes {m} and {n}")

    def matrices(term: _Term, first: list[str], second: list[str]) -> Value:
        sizes = [*term.sizes(batch), product(term.sizes(first)), product(term.sizes(second))]
        return b.reshape(term.arranged(b, [*batch, *first, *second]), sizes)

    result = b.op(
        "MatMul" if inner else "Mul", matrices(x, rows, inner), matrices(y, inner, columns)
    )
    sizes = [*result.dims[:-2], *x.sizes(rows), *y.sizes(columns)]
    return _Term(b.reshape(result, sizes), [*batch, *rows, *columns])
