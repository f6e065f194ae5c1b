"""Samples that take a decoder through a few steps, with causal masks and advancing positions.

The usual samples give any mask, and under those a model with split states takes its fallback.
Only these reach GroupQueryAttention's own result, which is what apps get.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx

from ir2onnx.inputs.samples import Sampler
from ir2onnx.onnx_files import load_graph
from ir2onnx.sessions.feeds import allowed_size
from irsource.arrays import Array
from irsource.frontend import Port
from onnxgen.semantics.operators import MASK_LEVEL

# GroupQueryAttention's inputs.
_LENGTHS, _BIAS = 5, 10
# How many tokens each step takes, where that is flexible.
_TOKENS = (3, 1, 2)


def decoding_steps(ports: Sequence[Port], model: Path) -> Iterator[dict[str, Array]]:
    """The inputs of each step, without the states. There are none for other models."""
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
    """A mask may have flexible rows although --input-shape has fixed the tokens."""
    others = [port for port in ports if port not in masks and port.kind != "state"]
    if not any(None in port.shape for port in others):
        wanted = max((port.shape[1] or 1 for port in others if len(port.shape) > 1), default=1)
    return next((allowed_size(port, len(port.shape) - 2, wanted) for port in masks), wanted)


def _shape(port: Port, tokens: int, last: int) -> tuple[int, ...]:
    sizes = [*[tokens] * (len(port.shape) - 1), last][: len(port.shape)]
    return tuple(allowed_size(port, axis, size) for axis, size in enumerate(sizes))


def _inputs_behind(graph: onnx.GraphProto, slot: int) -> set[str]:
    """The model's inputs whose values, not just their shapes, reach that input of the kernel."""
    wanted: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type == "GroupQueryAttention":
            wanted.update(node.input[slot : slot + 1])
        elif node.op_type != "Shape" and not wanted.isdisjoint(node.output):
            wanted.update(node.input)
    return wanted & {value.name for value in graph.input}
