"""If and Loop over tensors and lists.

The item type of a list that starts empty is not known until a branch or the loop's body has been
built. Then the node is built again with that type, and the first one is left as dead code.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from onnxgen.building.builder import Builder
from onnxgen.ir.graph import Value
from onnxgen.recipes import control_flow
from relay2onnx.lower.tensor_list import ItemType, TensorList, common_type

Result: TypeAlias = Value | TensorList
Results = Sequence[Result]
# The item type of each list among some results, by position.
_ListTypes = dict[int, ItemType | None]


def _list_types(results: Results) -> _ListTypes:
    return {i: found.item for i, found in enumerate(results) if isinstance(found, TensorList)}


def _outside(b: Builder, item: ItemType | None) -> ItemType | None:
    """The item type as it is seen from outside a block.

    A size that is computed in the block may differ each time that it runs, so it becomes unknown.
    """
    if item is None:
        return None
    fixed = {size for value in b.main.inputs for size in value.dims}
    shape = (size if isinstance(size, int) or size in fixed else None for size in item.shape)
    return replace(item, shape=tuple(shape))


def _joined(b: Builder, known: _ListTypes, results: Results) -> _ListTypes:
    return {
        i: common_type(known[i], item) if known.get(i) else _outside(b, item)
        for i, item in _list_types(results).items()
    }


def _flattened(b: Builder, results: Results, types: _ListTypes) -> list[Value]:
    values: list[Value] = []
    for i, found in enumerate(results):
        values += found.widened(b, types[i]).tensors if isinstance(found, TensorList) else [found]
    return values


def _regrouped(values: Sequence[Value], types: _ListTypes) -> list[Result]:
    extra = sum(bool(item and item.ragged_axes) for item in types.values())
    rest = iter(values)
    return [
        TensorList.taken_from(rest, types[i]) if i in types else next(rest)
        for i in range(len(values) - extra)
    ]


def branch(
    b: Builder, condition: Value, then: Callable[[], Results], otherwise: Callable[[], Results]
) -> list[Result]:
    types: _ListTypes = {}

    def without_lists(build: Callable[[], Results]) -> list[Value]:
        results = build()
        types.update(_joined(b, types, results))
        return [found for found in results if isinstance(found, Value)]

    values = control_flow.branch(
        b, condition, lambda: without_lists(then), lambda: without_lists(otherwise)
    )
    if types:
        values = control_flow.branch(
            b,
            condition,
            lambda: _flattened(b, then(), types),
            lambda: _flattened(b, otherwise(), types),
        )
    return _regrouped(values, types)


def loop(
    b: Builder,
    initial: Results,
    condition: Callable[[Results], Value],
    body: Callable[[Results], Results],
) -> list[Result]:
    assumed = found = _list_types(initial)

    def iteration(carried: Sequence[Value]) -> Sequence[Value]:
        nonlocal found
        results = body(_regrouped(carried, assumed))
        found = _joined(b, found, results)
        return _flattened(b, results, assumed) if found == assumed else carried

    while True:
        values = control_flow.loop(
            b,
            _flattened(b, initial, assumed),
            lambda carried: condition(_regrouped(carried, assumed)),  # noqa: B023
            iteration,
        )
        if found == assumed:
            return _regrouped(values, assumed)
        assumed = found
