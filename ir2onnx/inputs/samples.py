"""Seeded inputs that suit a model: valid token ids, lengths and masks, at several sizes."""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Sequence
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np

from ir2onnx.formatting import shape_text
from ir2onnx.inputs.constraints import Constraints, input_constraints
from ir2onnx.sessions.feeds import allowed_size
from ir2onnx.sessions.runner import Runner
from irsource.arrays import Array
from irsource.dynamic_dims import DynamicAxis
from irsource.errors import Diagnostics, SourceError
from irsource.frontend import Port
from irsource.limits import MAX_FOLDED_BYTES
from onnxgen.semantics.operators import MASK_LEVEL

Shapes = dict[str, tuple[int, ...]]

# Sizes to try where a model names no range: of a leading axis, and of any other.
_BATCHES, _LENGTHS = (1, 2, 3), (32, 64, 96)
# Where a range goes further than these, samples stay at or below them, or the default size.
_LONGEST, _LONGEST_AUDIO = 128, 16000
_MASK = re.compile(r"mask", re.IGNORECASE)
_CAUSAL = re.compile(r"causal", re.IGNORECASE)
_LENGTH = re.compile(r"(?<![a-z])lens?(?![a-z])|length", re.IGNORECASE)
_POSITION = re.compile(r"position|(?<![a-z])pos(?![a-z])", re.IGNORECASE)
_AUDIO = re.compile(r"audio|wav|pcm|speech|signal|samples", re.IGNORECASE)
_POSITIVE = re.compile(r"(?<![a-z])(var|variance|std|gamma|scale)(?![a-z])", re.IGNORECASE)
_THRESHOLD = re.compile(r"thresh|(?<![a-z])iou|confidence", re.IGNORECASE)
_WEIGHT = re.compile(r"weight|kernel|param|bias|(?<![a-z])w\d*$", re.IGNORECASE)


class Sampler:
    """Without an ONNX `model` to read constraints from, types and names alone decide."""

    def __init__(self, ports: Sequence[Port], model: Path | None = None) -> None:
        self._ports = [port for port in ports if port.kind != "state"]
        self._constraints = input_constraints(model) if model else {}

    def shapes(self) -> list[Shapes]:
        """Up to three distinct sets of shapes, the model's default first."""
        sets = [_consistent_shapes(self._ports, variant) for variant in range(3)]
        return [shapes for index, shapes in enumerate(sets) if shapes not in sets[:index]]

    def inputs(self, shapes: Shapes, seed: int = 0) -> dict[str, Array]:
        """Every input but the states."""
        made = {}
        for port in self._ports:
            shape = shapes[port.name]
            if math.prod(shape) > MAX_FOLDED_BYTES:
                raise SourceError(
                    f"`{port.name}` is too large to make up, at {shape_text(shape)}",
                    hint="give a smaller size with --input-shape, or real inputs with --inputs",
                )
            random = np.random.default_rng([seed, zlib.crc32(port.name.encode())])
            made[port.name] = np.asarray(self._values(port, shapes, random)).astype(port.dtype)
        return made

    def _values(self, port: Port, shapes: Shapes, random: np.random.Generator) -> Array:
        shape, limits = shapes[port.name], self._constraints.get(port.name, Constraints())
        if port.default_value is not None:
            return np.full(shape, port.default_value)
        if port.kind in ("image", "pixel_buffer"):
            return random.integers(0, 256, shape)
        if port.is_feature:
            return _features(port, shape, random)
        if port.dtype.kind in "OU":
            return np.full(shape, "text")
        few = sum(size > 1 for size in shape) <= 1
        if _LENGTH.search(port.name) and few and math.prod(shape) <= 64:
            longest = self._length_of(port, shapes)
            return np.full(shape, min(longest, (limits.below or _most(port)) - 1))
        if _MASK.search(port.name) and shape:
            # At a shorter length, only real tokens are promised the source's results.
            lengths = (dynamic for dynamic in port.dynamic_axes if dynamic.kind == "length")
            is_short = any(shape[dynamic.axis] != dynamic.source_size for dynamic in lengths)
            is_additive = port.dtype.kind == "f" and _CAUSAL.search(port.name)
            if is_additive and len(shape) > 1 and not is_short:
                return _nearly_causal(shape)
            # Sound whether the model multiplies by it, selects with it or adds it.
            kept = np.arange(shape[-1]) < math.ceil(shape[-1] * (1 if is_short else 0.75))
            padding = next((dynamic.padding for dynamic in port.dynamic_axes if dynamic.padding), 0)
            return np.broadcast_to(np.where(kept, 0, padding) if padding else kept, shape)
        if _POSITION.search(port.name) and shape and (limits.below or port.dtype.kind in "iu"):
            return np.broadcast_to(np.arange(shape[-1]) % (limits.below or shape[-1] or 1), shape)
        if limits.below:
            return random.integers(0, min(limits.below, _most(port)), shape)
        if port.dtype.kind == "f":
            return _floats(port, shape, limits, random)
        return _integers(port, shape, limits, random)

    def _length_of(self, length: Port, shapes: Shapes) -> int:
        """The flexible or else the longest axis of the input whose name is most alike."""
        positions = self._constraints.get(length.name, Constraints()).positions
        others = [port for port in self._ports if port.shape and not _LENGTH.search(port.name)]
        if not others:
            return positions or 1
        stem = _LENGTH.sub("", length.name)
        data = max(others, key=lambda port: SequenceMatcher(None, port.name, stem).ratio())
        sizes = shapes[data.name]
        flexible = [size for size, fixed in zip(sizes, data.shape, strict=True) if fixed is None]
        return positions if positions and positions in sizes else max(flexible or sizes)


def first_that_runs(runner: Runner, diagnostics: Diagnostics) -> dict[str, Array]:
    """Sample inputs. A model's default size may be one that it cannot run, so try each."""
    # Only a source knows which values a classical model tells apart.
    ports = runner.interface.inputs
    if runner.source and any(port.is_feature for port in ports):
        ports = runner.source.interface.inputs
    sampler = Sampler(ports, runner.model)
    candidates = sampler.shapes()
    for shapes in candidates if len(candidates) > 1 else ():
        try:
            inputs = sampler.inputs(shapes)
            runner.run(inputs, diagnostics)
        except SourceError:
            continue
        runner.reset()
        return inputs
    return sampler.inputs(candidates[0])


def _consistent_shapes(ports: Sequence[Port], variant: int) -> Shapes:
    """Axes with one name get one size."""
    named: dict[str, int] = {}
    shapes = {}
    for port in ports:
        shape = list(_shape(port, variant))
        for dynamic in port.dynamic_axes:
            size = (
                _dynamic_size(port, dynamic, variant)
                if dynamic.source_size
                else shape[dynamic.axis]
            )
            shape[dynamic.axis] = named.setdefault(dynamic.name, size)
        shapes[port.name] = tuple(shape)
    return shapes


def _dynamic_size(port: Port, dynamic: DynamicAxis, variant: int) -> int:
    """The source's size first. An image keeps it while the other sizes change, to be checkable."""
    source = dynamic.source_size or 1
    sizes = {
        "batch": (source, source + 1 if source < 4 else 3, 1 if source > 1 else 3),
        "length": (source, source // 2 + 1, source // 4),
    }.get(dynamic.kind, (source, source, source + dynamic.step))
    return allowed_size(port, dynamic.axis, sizes[variant])


def _shape(port: Port, variant: int) -> tuple[int, ...]:
    """Depends on the declaration alone, so inputs that are declared alike stay alike."""
    if None in port.shape and (entries := port.enumerated):
        first = entries.index(port.default_shape) if port.default_shape in entries else 0
        others = [index for index in range(len(entries)) if index != first] or [first]
        return entries[(first, others[0], others[len(others) // 2])[variant]]
    return tuple(
        _size(port, axis, variant) if size is None else size for axis, size in enumerate(port.shape)
    )


def _size(port: Port, axis: int, variant: int) -> int:
    usual = [port.default_shape[axis]] if port.default_shape else []
    low, high = port.ranges[axis] if port.ranges else (1, None)
    if axis == 0 and len(port.shape) > 1:
        tried = _BATCHES
    elif port.ranges:
        is_audio = len(port.shape) <= 2 and _AUDIO.search(port.name)
        top = max(*usual, 2 * low, _LONGEST_AUDIO if is_audio else _LONGEST)
        reach = min(top, high or top) - low
        tried = (low + reach, low + reach // 2, low + reach // 4)
    else:
        tried = _LENGTHS
    sizes = list(dict.fromkeys(allowed_size(port, axis, size) for size in (*usual, *tried)))
    return sizes[variant % len(sizes)]


def _nearly_causal(shape: tuple[int, ...]) -> Array:
    """Return an additive mask that hides one earlier key and shows one later key.

    Those two reveal a kernel that takes causality for granted. A language model that sees every
    later key would magnify rounding errors until its outputs could not be compared.
    """
    rows, columns = shape[-2:]
    visible = np.tri(rows, columns, max(columns - rows, 0), dtype=bool)
    visible[-1:, 1:2] = False
    visible[-2:-1, -1:] = True
    return np.broadcast_to(np.where(visible, 0, MASK_LEVEL), shape)


def _most(port: Port) -> int:
    """How many whole numbers from zero the type holds exactly."""
    if port.dtype.kind == "f":
        return 1 << (np.finfo(port.dtype).nmant + 1)
    return 2 if port.dtype.kind == "b" else min(int(np.iinfo(port.dtype).max) + 1, 1 << 62)


def _features(port: Port, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """Values that a classical model tells apart, where it names some."""
    is_text = port.dtype.kind in "OU"
    values = np.full(shape, "text" if is_text else random.standard_normal(shape), object)
    width = math.prod(shape[1:]) if port.dynamic_axes else math.prod(shape)
    rows = values.reshape(-1, width)
    for index, choices in ({0: port.categories} if port.categories else port.examples).items():
        rows[:, index] = random.choice(np.asarray(choices), len(rows))
    if port.dtype.kind != "f":
        return values
    # A target may take float32 inputs, and rounding would move a value across its threshold.
    numbers = values.astype(np.float64)
    return np.where(numbers % 1 == 0, numbers, numbers.clip(-1e30, 1e30).astype(np.float32))


def _floats(
    port: Port, shape: tuple[int, ...], limits: Constraints, random: np.random.Generator
) -> Array:
    if math.prod(shape) == 1 and _THRESHOLD.search(port.name):
        return random.uniform(0.3, 0.6, shape)
    if limits.positive or _POSITIVE.search(port.name):
        return random.uniform(0.5, 1.5, shape)
    values = random.standard_normal(shape, np.float32)
    if port.kind == "weight" or _WEIGHT.search(port.name):
        fan_in = math.prod(shape) // max(shape[0], shape[-1], 1) if len(shape) > 1 else 100
        return np.asarray(values / math.sqrt(max(fan_in, 1)))
    return np.asarray(values * 0.1) if _AUDIO.search(port.name) else np.asarray(values)


def _integers(
    port: Port, shape: tuple[int, ...], limits: Constraints, random: np.random.Generator
) -> Array:
    if limits.is_size:
        return np.full(shape, 1)
    if limits.is_offset:
        return np.full(shape, 0)
    if limits.positions and math.prod(shape) < limits.positions:
        return random.integers(limits.positions // 2, limits.positions, shape)
    if limits.positive:
        return random.integers(1, 5, shape)
    if port.dtype.itemsize == 1 and port.dtype.kind != "b":
        return random.integers(np.iinfo(port.dtype).min, np.iinfo(port.dtype).max + 1, shape)
    # A lone number may count the turns of a loop, and zero turns would test nothing.
    return np.full(shape, 1) if math.prod(shape) == 1 else random.integers(0, 2, shape)
