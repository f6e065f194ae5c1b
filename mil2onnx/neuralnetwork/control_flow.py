"""Branches and loops. Layers overwrite blobs, so the values that a block hands on are inferred."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from dataclasses import replace

from irsource.errors import SourceError
from mil2onnx.neuralnetwork.graph import INT32_MAX, Graph
from mil2onnx.neuralnetwork.network import Layer, every_layer
from mil2onnx.neuralnetwork.tensors import Body, Shape, Tensor, show
from mil2onnx.proto.records import Record

# Translates layers, given the blobs that are read after them.
Translate = Callable[[Graph, Sequence[Layer], Set[str]], None]
_NEAR_ZERO = 1e-6


class Failed(Exception):
    """A layer needs a blob that an earlier one failed to give. That error is already recorded."""


def writes(layers: Sequence[Layer]) -> list[str]:
    return list(dict.fromkeys(name for layer in every_layer(layers) for name in layer.outputs))


def live_before(layers: Sequence[Layer], live: Set[str]) -> set[str]:
    """The blobs that are live before the layers, given those that are `live` after them."""
    names = set(live)
    for layer in reversed(layers):
        step_back(layer, names)
    return names


def step_back(layer: Layer, live: set[str]) -> None:
    if layer.kind == "branch":
        both = [live_before(block, live) for block in layer.blocks]
        live.clear()
        live.update(*both)
    elif layer.kind == "loop":
        live.update(*(live_before(block, set()) for block in layer.blocks))
        live.add(layer.parameters.conditionVar)
    live.difference_update(layer.outputs)
    live.update(layer.inputs)


def _truth(g: Graph, x: Tensor) -> Tensor:
    x = g.reshape(x, [])
    return x if x.element == "bool" else g.binary("greater", g.op("abs", x=x), _NEAR_ZERO)


def _blob(g: Graph, name: str) -> Tensor:
    if (tensor := g.blobs[name]) is None:
        raise Failed
    return tensor


def _zeros(g: Graph, like: Tensor) -> Tensor:
    """Zeros that stand for a blob that nothing has written yet."""
    return g.op("fill", shape=[size or 1 for size in like.shape], value=0.0)


def _common(name: str, first: Shape, second: Shape) -> Shape:
    if len(first) != len(second):
        raise SourceError(f"`{name}` is {show(first)} or {show(second)}, but ONNX needs one rank")
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))


def _bind(g: Graph, names: Sequence[str], tensors: Sequence[Tensor]) -> None:
    for name, tensor in zip(names, tensors, strict=True):
        tensor.name, tensor.claim, g.blobs[name] = name, 1, tensor


def branch(
    g: Graph, layer: Layer, inputs: Sequence[Tensor], live: Set[str], translate: Translate
) -> None:
    (condition,) = inputs
    if condition.known is not None:  # The other block may not even be valid at these sizes.
        is_taken = abs(condition.known.item()) > _NEAR_ZERO
        translate(g, layer.blocks[0 if is_taken else 1], live)
        return
    names = [name for name in writes([layer]) if name in live]
    bodies, ends = (Body(), Body()), []
    for body, layers in zip(bodies, layer.blocks, strict=True):
        with g.inside(body):
            translate(g, layers, live)
            ends.append({name: _blob(g, name) for name in names if name in g.blobs})
    names = [name for name in names if name in ends[0] or name in ends[1]]
    for body, own, other in zip(bodies, ends, reversed(ends), strict=True):
        with g.inside(body):
            body.outputs = [g.floats(own.get(name) or _zeros(g, other[name])) for name in names]
    if names:
        pairs = zip(names, bodies[0].outputs, bodies[1].outputs, strict=True)
        results = [Tensor(_common(name, a.shape, b.shape)) for name, a, b in pairs]
        _bind(g, names, g.append("cond", {"pred": _truth(g, condition)}, results, *bodies))


def _jumps(layer: Layer, kinds: Sequence[str] = ("loopBreak", "loopContinue")) -> bool:
    inner = (found for block in layer.blocks for found in block)
    return layer.kind in kinds or (layer.kind == "branch" and any(_jumps(i, kinds) for i in inner))


def _set(layer: Layer, flag: str, value: float) -> Layer:
    parameters = Record("fillStatic", value=value, targetShape=[1])
    return replace(
        layer, kind="fillStatic", inputs=(), outputs=[flag], parameters=parameters, blocks=()
    )


def _unless(layer: Layer, flag: str, layers: Sequence[Layer]) -> Layer:
    return replace(layer, kind="branch", inputs=[flag], outputs=(), blocks=((), layers))


def _without_jumps(layers: Sequence[Layer], skipped: str, stopped: str) -> list[Layer]:
    """Rewrite `break` and `continue` as assignments to flags.

    A jump sets flags instead, and the layers after it run only if `skipped` is not set.
    """
    result: list[Layer] = []
    run = result
    for layer in layers:
        if layer.kind in ("loopBreak", "loopContinue"):
            flags = (skipped, stopped) if layer.kind == "loopBreak" else (skipped,)
            run += [_set(layer, flag, 1.0) for flag in flags]
            break
        if _jumps(layer):
            run.append(
                replace(layer, blocks=[_without_jumps(b, skipped, stopped) for b in layer.blocks])
            )
            run = []
            result.append(_unless(layer, skipped, run))
        else:
            run.append(layer)
    return result


def loop(
    g: Graph, layer: Layer, inputs: Sequence[Tensor], live: Set[str], translate: Translate
) -> None:
    test, layers = layer.blocks
    flag, most = layer.parameters.conditionVar, layer.parameters.maxLoopIterations
    if bool(flag) != bool(test) or len(inputs) > 1:
        raise SourceError("needs a condition with its name or neither, and at most one input")
    skipped, stopped = (f"{layer.name}:{layer.span.start}:{word}" for word in ("skip", "stop"))
    flags = [flag] if flag else []
    if any(_jumps(found, ["loopBreak"]) for found in layers):
        flags.append(stopped)
        before, test = [_set(layer, stopped, 0.0), *test], [_unless(layer, stopped, test)]
    else:
        before = list(test)
    if any(map(_jumps, layers)):
        layers = [_set(layer, skipped, 0.0), *_without_jumps(layers, skipped, stopped)]
    layers = [*layers, *test]
    needed = live_before(layers, set()) | live | set(flags)
    translate(g, before, needed)
    if flag and flag not in g.blobs:
        raise SourceError(f"its condition does not give `{flag}`")
    limit = None
    if inputs or most or not flag:
        limit = (
            g.floats(inputs[0])
            if inputs
            else g.constant(most if 0 <= most < INT32_MAX else INT32_MAX)
        )
        limit = g.reshape(limit, [])
    names = [name for name in writes(layers) if name in needed]
    body, initial = _settled_body(g, names, lambda: translate(g, layers, needed))
    with g.inside(
        Body([Tensor(p.shape, p.element, name=p.name) for p in body.parameters])
    ) as check:
        _bind(g, list(initial), check.parameters[1:])
        going = [_truth(g, _blob(g, name)) for name in flags]
        if stopped in flags:
            going[-1] = g.op("logical_not", x=going[-1])
        if limit is not None:
            going.append(g.op("less", x=g.cast(check.parameters[0], limit.element), y=limit))
        for other in going[1:]:
            going[0] = g.op("logical_and", x=going[0], y=other)
        check.outputs = going[:1]
    results = [Tensor(parameter.shape, parameter.element) for parameter in body.parameters]
    g.append("while_loop", {"loop_vars": [g.constant(0), *initial.values()]}, results, check, body)
    _bind(g, list(initial), results[1:])


def _settled_body(
    g: Graph, names: Sequence[str], build: Callable[[], None]
) -> tuple[Body, dict[str, Tensor]]:
    """Build a loop's body. Return it and the initial value of each variable but the counter.

    It is built again until the variables and their shapes stay the same.
    """
    initial = {name: g.floats(_blob(g, name)) for name in names if name in g.blobs}
    shapes = {name: tensor.shape for name, tensor in initial.items()}
    while True:
        count = Tensor((), "int32", name=f"{g.layer_name}_count")
        with g.inside(Body([count, *map(Tensor, shapes.values())])) as body:
            _bind(g, list(shapes), body.parameters[1:])
            build()
            ends = {name: g.floats(_blob(g, name)) for name in names if name in g.blobs}
            body.outputs = [g.op("add", x=count, y=1), *(ends[name] for name in shapes)]
        initial |= {name: _zeros(g, end) for name, end in ends.items() if name not in initial}
        settled = {
            name: _common(name, shapes.get(name, first.shape), ends[name].shape)
            for name, first in initial.items()
        }
        if settled == shapes:
            return body, initial
        shapes = settled
