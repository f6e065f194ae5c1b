"""Makes the runs of a check from seeded samples, when the user gives no inputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from ir2onnx.inputs.samples import Sampler
from ir2onnx.onnx_files import load_graph
from ir2onnx.parity.runs import Run
from ir2onnx.sessions.feeds import allowed_size, checked_feeds, zero_states
from ir2onnx.sessions.runner import Runner
from ir2onnx.sources.frontends import OpenSource
from irsource.arrays import Array
from irsource.errors import Diagnostics, SourceError
from irsource.frontend import Port, state_output
from onnxgen.semantics.operators import MASK_LEVEL

STATE_STEPS = 3
# The positions of two inputs of GroupQueryAttention.
_LENGTHS, _BIAS = 5, 10
# How many tokens each step takes, where that is flexible.
_TOKENS = (3, 1, 2)


def sampled_runs(source: OpenSource, runner: Runner, diagnostics: Diagnostics) -> Iterator[Run]:
    """Yield runs at several sizes, and several steps at each size if there are states.

    Each step starts from the interpreter's states, so it can be judged and traced alone.
    """
    ports = _with_static_shapes(source.interface.inputs, runner.interface.inputs)
    states = [port.name for port in ports if port.kind == "state"]
    sampler = Sampler(ports, runner.model)
    candidates, refusals = sampler.shapes(), []
    for index, shapes in enumerate(candidates):
        carried = zero_states(ports, sampler.inputs(shapes)) if states else {}
        for step in range(STATE_STEPS if states else 1):
            label = f"sample {index + 1}" + (f", step {step + 1}" if states else "")
            feeds = checked_feeds(ports, sampler.inputs(shapes, step) | carried)
            run = Run(source, label, feeds)
            try:
                run.interpret(diagnostics)
            except SourceError as error:
                # A model's declared sizes may include some that it cannot run.
                refusals += [] if step else [error]
                if len(refusals) == len(candidates):
                    raise refusals[0] from None
                first = error.diagnostics[0]
                diagnostics.warn(f"{label} was left out: {first.message}", first.span)
                break
            yield run
            carried |= _states_after(run.wanted, states)
    if runner.split and runner.model:
        yield from _decoding_runs(source, ports, runner.model, diagnostics)


def _decoding_runs(
    source: OpenSource, ports: Sequence[Port], model: Path, diagnostics: Diagnostics
) -> Iterator[Run]:
    """Yield a few steps of a decoder, with causal masks and advancing positions.

    The usual samples give any mask, and under those a model with split states takes its fallback.
    Only these runs reach GroupQueryAttention's own result, which is what apps get.
    """
    states = [port.name for port in ports if port.kind == "state"]
    carried: dict[str, Array] = {}
    for step, feeds in enumerate(_decoding_steps(ports, model)):
        label = f"decoding, step {step + 1}"
        try:
            run = Run(
                source, label, checked_feeds(ports, zero_states(ports, feeds) | feeds | carried)
            )
            run.interpret(diagnostics)
        except SourceError as error:
            first = error.diagnostics[0]
            diagnostics.warn(f"{label} was left out: {first.message}", first.span)
            return
        yield run
        carried |= _states_after(run.wanted, states)


def _states_after(outputs: Mapping[str, Array], states: Sequence[str]) -> dict[str, Array]:
    return {name: outputs[state_output(name)] for name in states if state_output(name) in outputs}


def _with_static_shapes(ports: Sequence[Port], of_model: Sequence[Port]) -> list[Port]:
    """Give a dynamic input of the source the static shape that the model was converted for."""
    fixed = {port.name: port.shape for port in of_model if None not in port.shape}
    return [
        replace(port, shape=fixed[port.name])
        if None in port.shape and len(fixed.get(port.name, ())) == len(port.shape)
        else port
        for port in ports
    ]


def _decoding_steps(ports: Sequence[Port], model: Path) -> Iterator[dict[str, Array]]:
    """Yield the inputs of each decoding step, without the states. Other models have none."""
    graph = load_graph(model)
    positions = _inputs_behind(graph, _LENGTHS)
    behind_bias = _inputs_behind(graph, _BIAS) - positions
    masks = [port for port in ports if port.name in behind_bias and len(port.shape) > 1]
    if not masks and not positions:
        return
    sampler, start = Sampler(ports, model), 0
    advances = bool(positions) or any(port.shape[-1] is None for port in masks)
    for step, wanted in enumerate(_TOKENS):
        count = _tokens(ports, masks, wanted)
        shapes = {
            port.name: _shape(port, count, start + count if port in masks else count)
            for port in ports
        }
        feeds = sampler.inputs(shapes, step)
        feeds |= {name: np.full_like(feeds[name], start) for name in positions & feeds.keys()}
        for port in masks:
            rows, columns = shapes[port.name][-2:]
            visible = np.tri(rows, columns, start, dtype=bool)
            mask = np.where(visible, 0, MASK_LEVEL) if port.dtype.kind == "f" else visible
            feeds[port.name] = np.broadcast_to(mask, shapes[port.name]).astype(port.dtype)
        yield feeds
        start += count * advances


def _tokens(ports: Sequence[Port], masks: Sequence[Port], wanted: int) -> int:
    """Choose a step's number of tokens. They may be static although the mask's rows are dynamic."""
    others = [port for port in ports if port not in masks and port.kind != "state"]
    if not any(None in port.shape for port in others):
        wanted = max((port.shape[1] or 1 for port in others if len(port.shape) > 1), default=1)
    return next((allowed_size(port, len(port.shape) - 2, wanted) for port in masks), wanted)


def _shape(port: Port, tokens: int, last: int) -> tuple[int, ...]:
    sizes = [*[tokens] * (len(port.shape) - 1), last][: len(port.shape)]
    return tuple(allowed_size(port, axis, size) for axis, size in enumerate(sizes))


def _inputs_behind(graph: onnx.GraphProto, slot: int) -> set[str]:
    """Return the inputs whose values, not just their shapes, reach that input of the kernel."""
    wanted: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type == "GroupQueryAttention":
            wanted.update(node.input[slot : slot + 1])
        elif node.op_type != "Shape" and not wanted.isdisjoint(node.output):
            wanted.update(node.input)
    return wanted & {value.name for value in graph.input}
