"""The table of layers. A layer's function takes the graph, its parameters and its inputs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import TypeVar

from irsource.errors import DAMAGED, SourceError
from mil2onnx.neuralnetwork.graph import Graph
from mil2onnx.neuralnetwork.tensors import Tensor
from mil2onnx.proto.records import Record

Translator = Callable[..., Tensor | Sequence[Tensor]]
F = TypeVar("F", bound=Translator)

TRANSLATORS: dict[str, tuple[Translator, bool]] = {}


def layer(*kinds: str, any_type: bool = False) -> Callable[[F], F]:
    """Register a layer's translation. Inputs arrive as fp32, unless it takes `any_type`."""

    def register(function: F) -> F:
        TRANSLATORS.update(dict.fromkeys(kinds, (function, any_type)))
        return function

    return register


def renamed(kind: str, op: str, any_type: bool = False, **fields: str) -> None:
    """Register a layer that is `op`. `fields` names the field that gives each argument."""

    @layer(kind, any_type=any_type)
    def translate(g: Graph, p: Record, x: Tensor) -> Tensor:
        return g.op(op, x=x, **{name: getattr(p, field) for name, field in fields.items()})


def translate_layer(g: Graph, kind: str, p: Record, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    if kind not in TRANSLATORS:
        raise SourceError("it stands outside the body of a loop", hint=DAMAGED)
    function, any_type = TRANSLATORS[kind]
    try:
        inspect.signature(function).bind(g, p, *inputs)
    except TypeError:
        raise SourceError(f"it cannot have {len(inputs)} input(s)", hint=DAMAGED) from None
    results = function(g, p, *(inputs if any_type else map(g.floats, inputs)))
    return [results] if isinstance(results, Tensor) else results
