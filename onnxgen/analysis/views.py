"""A normal form for chains of reshapes and transposes, independent of any graph.

The base is the tensor that a chain starts from. Its axes are split into factors, and a view says
which factors make up each axis of the result. Splitting heads, [T, 512] -> [T, 8, 64] ->
[8, T, 64], gives the axes (8), (T), (64), where 8 and 64 are the factors of base axis 1.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

from onnxgen.ir.dims import Dim, Dims, exact_quotient, product

Step = tuple[Literal["Reshape"], Dims] | tuple[Literal["Transpose"], tuple[int, ...]]


class Factor(NamedTuple):
    """An axis of the base, or a part of one. Sorting by `path` gives their order in the base.

    Axis 1 has the path (1,), and splitting it gives (1, 0) and (1, 1). A `repeated` factor comes
    from Expand or Tile and has stride 0.
    """

    size: Dim
    path: tuple[float, ...]
    repeated: bool = False


Axis = tuple[Factor, ...]


def size_of(factors: Iterable[Factor]) -> Dim:
    return product(factor.size for factor in factors)


@dataclass(frozen=True)
class View:
    """A rearrangement of a tensor, as the factors of each axis with the outermost first.

    Axes of size 1 have no factors.
    """

    axes: tuple[Axis, ...]

    @classmethod
    def of(cls, dims: Sequence[Dim]) -> View:
        return cls(tuple(() if n == 1 else (Factor(n, (i,)),) for i, n in enumerate(dims)))

    @property
    def dims(self) -> Dims:
        return tuple(map(size_of, self.axes))

    @property
    def factors(self) -> list[Factor]:
        return [factor for axis in self.axes for factor in axis]

    @property
    def base_order(self) -> list[Factor]:
        return sorted((f for f in self.factors if not f.repeated), key=lambda f: f.path)

    @property
    def is_reshape(self) -> bool:
        """Whether no element moves."""
        return self.factors == self.base_order

    def from_axis(self, axis: int) -> Axis:
        """The factors that came from one axis of the base."""
        return tuple(factor for factor in self.base_order if factor.path[0] == axis)

    def keeps_axes_of(self, base: Sequence[Dim]) -> bool:
        """Whether no factor spans two axes of the base."""
        return all(size_of(self.from_axis(axis)) == size for axis, size in enumerate(base))

    def transposed(self, perm: Iterable[int]) -> View:
        return View(tuple(self.axes[axis] for axis in perm))

    def with_axis(self, axis: int, factors: Axis) -> View:
        return View((*self.axes[:axis], factors, *self.axes[axis + 1 :]))

    def repeated(self, axis: int, count: Dim) -> View:
        """`count` copies of an axis, one after another."""
        if count == 1:
            return self
        return self.with_axis(
            axis, (Factor(count, (-1, len(self.factors)), repeated=True), *self.axes[axis])
        )

    def reshaped(self, dims: Sequence[Dim]) -> View | None:
        """The view after a reshape; None if that regroups factors that are apart in the base."""
        if 0 in dims or 0 in self.dims:
            return None
        follows = {a.path: b.path for a, b in pairwise(self.base_order)}
        pending, axes = self.factors[::-1], []
        for size in dims:
            taken = []
            while size != 1:
                if not pending:
                    return None
                factor = pending.pop()
                if (rest := exact_quotient(size, factor.size)) is not None:
                    taken.append(factor)
                    size = rest
                elif (inner := exact_quotient(factor.size, size)) is not None:
                    taken.append(Factor(size, (*factor.path, 0), factor.repeated))
                    pending.append(Factor(inner, (*factor.path, 1), factor.repeated))
                    follows[pending[-1].path] = follows.get(factor.path, ())
                    size = 1
                elif pending and follows.get(factor.path) == pending[-1].path:
                    neighbor = pending.pop()
                    follows[factor.path] = follows.get(neighbor.path, ())
                    pending.append(Factor(factor.size * neighbor.size, factor.path))
                else:
                    return None
            axes.append(tuple(taken))
        return None if pending else View(tuple(axes))

    def shortest_steps(self, base: Dims) -> list[Step]:
        """The fewest Reshapes and Transposes that make this view. It must have no repeats."""
        if self.is_reshape:
            return [] if base == self.dims else [("Reshape", self.dims)]
        groupings = [self._runs()]
        if self.keeps_axes_of(base):
            groupings.insert(0, [self.from_axis(axis) for axis in range(len(base))])
        groupings.insert(-1, sorted(self.axes, key=lambda axis: axis[0].path if axis else (-1,)))
        chains = (self._steps_by(groups, base) for groups in groupings)
        return min((steps for steps in chains if steps is not None), key=len)

    def _runs(self) -> list[Axis]:
        """The longest runs of factors that are adjacent both here and in the base."""
        adjacent = set(pairwise(self.factors))
        runs: list[Axis] = []
        for factor in self.base_order:
            if runs and (runs[-1][-1], factor) in adjacent:
                runs[-1] += (factor,)
            else:
                runs.append((factor,))
        return runs

    def _steps_by(self, groups: Sequence[Axis], base: Dims) -> list[Step] | None:
        """Reshape the base to `groups`, transpose those, and reshape again; None if that fails."""
        position = {factor: index for index, factor in enumerate(self.factors)}
        order = sorted(
            (i for i, group in enumerate(groups) if group), key=lambda i: position[groups[i][0]]
        )
        if [f for group in groups for f in group] != self.base_order or [
            f for i in order for f in groups[i]
        ] != self.factors:
            return None
        units = [i for i, group in enumerate(groups) if not group]
        slots = [i for i, axis in enumerate(self.axes) if not axis]
        for index, unit in enumerate(units):
            order.insert(slots[index] if index < len(slots) else len(order), unit)
        before = tuple(map(size_of, groups))
        steps: list[Step] = [] if before == base else [("Reshape", before)]
        steps.append(("Transpose", tuple(order)))
        if tuple(before[i] for i in order) != self.dims:
            steps.append(("Reshape", self.dims))
        return steps


def reshape_groups(source: Dims, target: Dims) -> list[tuple[list[int], list[int]]] | None:
    """Pair the axes of two shapes into the smallest groups of equal size, ignoring axes of 1.

    [2, 3, 4] and [6, 4] give `[([0, 1], [0]), ([2], [1])]`.
    """
    if 0 in source:
        return None
    left, right = ([i for i, n in enumerate(dims) if n != 1][::-1] for dims in (source, target))
    groups = []
    while left and right:
        mine, theirs = [left.pop()], [right.pop()]
        while (a := product(source[i] for i in mine)) != (b := product(target[i] for i in theirs)):
            grow_mine = exact_quotient(b, a) is not None or (
                isinstance(a, int) and (not isinstance(b, int) or a < b)
            )
            if not (left if grow_mine else right):
                return None
            (mine if grow_mine else theirs).append((left if grow_mine else right).pop())
        groups.append((mine, theirs))
    return None if left or right else groups


def unreshaped(dims: Dims, source: Dims, target: Dims) -> list[Dim] | None:
    """The shape that broadcasts against `source` as `dims` does against `target`, if any.

    With source [B * T, C] and target [B, T, C], dims [C] gives [1, C], and [T, 1] gives None.
    """
    dims, groups = (1,) * (len(target) - len(dims)) + dims, reshape_groups(source, target)
    if groups is None:
        return None
    result: list[Dim] = [1] * len(source)
    for mine, theirs in groups:
        if all(dims[axis] == target[axis] for axis in theirs):
            for axis in mine:
                result[axis] = source[axis]
        elif any(dims[axis] != 1 for axis in theirs):
            return None
    return result
