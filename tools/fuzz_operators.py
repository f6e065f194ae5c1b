"""Fuzz the lowerings' operand checks: python -m tools.fuzz_operators [SOURCE...] --seconds 600

Each operator call of the sources is made again with a wrong rank, size, type or attribute. It must
convert, or raise our own error. Without sources, the calls come from random programs.
"""

from __future__ import annotations

import argparse
import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, get_args, get_origin
from unittest.mock import patch

import numpy as np

from ir2onnx.sources.frontends import open_source
from irsource.binder import Binder, parameters_of
from irsource.errors import Diagnostics, Error
from irsource.frontend import ReadOptions
from onnxgen.building.builder import Builder
from onnxgen.compiler import compile_graph
from onnxgen.ir.graph import Value
from onnxgen.options import CompileOptions
from tests.support.random_programs import sketch
from tests.support.sketch_texts import mil_text, relay_text
from tools.fuzzing import Target, fault

_NUMBERS = (0, 0, 1, 1, -1, 2, 3, -2, 5, -7, 64)
_SIZES = (0, 1, 1, 2, 3, None, None)
_TYPES = ("float16", "float32", "int32", "int64", "int8", "uint8", "bool")
_WORDS = ("", "NCHW", "NHWC", "NCW", "NCDHW", "OIHW", "HWIO", "NCHW2c", "NC", *_TYPES)
_LARGEST_CONSTANT = 4096


@dataclass(frozen=True)
class Tensor:
    """An operand, apart from any graph. A size of None is flexible."""

    dtype: np.dtype
    shape: tuple[int | None, ...]
    contents: np.ndarray | None = field(repr=False)


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    arguments: dict[str, Any]

    def convert(self) -> None:
        b = Builder()
        made = self.function(b, **{name: _built(b, x) for name, x in self.arguments.items()})
        results = made if isinstance(made, list | tuple) else [made]
        if all(isinstance(result, Value) for result in results):
            compile_graph(b, {f"y{i}": y for i, y in enumerate(results)}, CompileOptions())


def _built(b: Builder, argument: Any) -> Any:
    if isinstance(argument, list):
        return [_built(b, item) for item in argument]
    if not isinstance(argument, Tensor):
        return argument
    if argument.contents is None or None in argument.shape:
        return b.input(f"x{len(b.main.inputs)}", argument.dtype, argument.shape)
    return b.constant(np.resize(argument.contents, argument.shape), argument.dtype)


def _recorded(argument: Any) -> Any:
    if isinstance(argument, list):
        return [_recorded(item) for item in argument]
    if not isinstance(argument, Value):
        return argument
    shape = tuple(size if isinstance(size, int) else None for size in argument.dims)
    is_small = argument.is_constant and argument.is_static and argument.size <= _LARGEST_CONSTANT
    return Tensor(argument.dtype, shape, Builder().known(argument) if is_small else None)


def calls_of(sources: Iterable[Path]) -> list[list[Call]]:
    """The calls that lowering the sources makes, grouped by operator."""
    groups: dict[Callable[..., Any], list[Call]] = {}
    bind = Binder.bind

    def record(binder: Binder, function: Callable[..., Any], *given: Any) -> Any:
        bound = bind(binder, function, *given)
        # Blocks and states belong to the builder that made them.
        if bound and not bound.keys() & {"blocks", "input"}:
            arguments = {name: _recorded(argument) for name, argument in bound.items()}
            groups.setdefault(function, []).append(Call(function, arguments))
        return bound

    options = ReadOptions(missing_weights="random")
    with patch.object(Binder, "bind", record):
        for path in sources:
            with suppress(Error), open_source(path, options, Diagnostics()) as source:
                source.lower(Builder())
    return list(groups.values())


def _edited(items: Sequence[Any], choices: Sequence[Any], chance: random.Random) -> list[Any]:
    """One item is changed, dropped or added, or none is left."""
    edited, at = list(items), chance.randrange(len(items) or 1)
    start, stop, count = chance.choice(((at, at + 1, 1), (at, at + 1, 0), (at, at, 1), (0, 99, 0)))
    edited[start:stop] = chance.choices(choices, k=count)
    return edited


def _mutated(argument: Any, annotation: Any, chance: random.Random) -> Any:
    """Another value that the binder would accept for the same parameter."""
    if get_origin(annotation) is Literal:
        return chance.choice(get_args(annotation))
    if isinstance(argument, Tensor):
        roll = chance.random()
        if roll < 0.2:
            return replace(argument, dtype=np.dtype(chance.choice(_TYPES)))
        if roll < 0.5 and argument.contents is not None and argument.contents.size:
            contents = argument.contents.copy()
            contents.flat[chance.randrange(contents.size)] = np.array(chance.choice(_NUMBERS))
            return replace(argument, contents=chance.choice((contents, contents, None)))
        return replace(argument, shape=tuple(_edited(argument.shape, _SIZES, chance)))
    if isinstance(argument, np.ndarray) and argument.dtype.kind != "U":
        shape = _edited(argument.shape, _SIZES[:5], chance) if chance.random() < 0.6 else None
        items = np.array(_edited(argument.ravel().tolist(), _NUMBERS, chance))
        return np.resize(items, argument.shape if shape is None else shape).astype(argument.dtype)
    if isinstance(argument, list):
        (member,) = get_args(annotation) if get_origin(annotation) is list else (None,)
        choices = [_mutated(item, member, chance) for item in argument]
        if choices and chance.random() < 0.3:
            return choices
        return _edited(argument, choices, chance) if choices else argument
    if isinstance(argument, bool):
        return not argument
    if isinstance(argument, int | float):
        return type(argument)(chance.choice(_NUMBERS))
    return chance.choice(_WORDS) if annotation is str else argument


def mutants(groups: Sequence[Sequence[Call]], seed: int) -> Iterator[Call]:
    chance = random.Random(seed)
    while True:
        call = chance.choice(chance.choice(groups))
        schema = {found.name: found for found in parameters_of(call.function, 1).values()}
        arguments = dict(call.arguments)
        for name in chance.choices(list(arguments), k=chance.choice((1, 1, 2, 3))):
            if not schema[name].required and chance.random() < 0.15:
                arguments.pop(name, None)
            else:
                with np.errstate(all="ignore"):
                    arguments[name] = _mutated(
                        call.arguments[name], schema[name].annotation, chance
                    )
        yield Call(call.function, arguments)


def fault_of(call: Call) -> str | None:
    return fault(Target([], lambda _: call.convert()), b"")


def random_programs(folder: Path, count: int) -> Iterator[Path]:
    for seed in range(count):
        for source_format, write in ("mil", mil_text), ("relay", relay_text):
            path = folder / f"{seed}.{source_format}"
            path.write_text(write(sketch(seed, source_format)), encoding="utf-8")
            yield path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", type=Path, help="models whose calls are mutated")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        groups = calls_of(options.sources or random_programs(Path(scratch), 100))
        deadline, tried, finds = time.monotonic() + options.seconds, 0, set()
        for call in takewhile(lambda _: time.monotonic() < deadline, mutants(groups, options.seed)):
            tried += 1
            if (found := fault_of(call)) and found not in finds:
                finds.add(found)
                shown = " ".join(str(call.arguments).split())
                print(f"{found}\n  {call.function.__name__}: {shown:.400}", flush=True)
    print(f"{tried} calls of {len(groups)} operators, {len(finds)} faults")
    return int(bool(finds))


if __name__ == "__main__":
    sys.exit(main())
