"""A seeded mutation fuzzer. Whatever a reader is given, only our own error class may come out."""

from __future__ import annotations

import argparse
import itertools
import random
import re
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from irsource.errors import Error

SLOW_SECONDS = 5.0
_TOKEN = re.compile(rb'"[^"\n]*"|[\w.%@-]+|\S')
_NUMBERS = [
    b"0",
    b"-1",
    b"1",
    b"2",
    b"65536",
    b"2147483648",
    b"9" * 19,
    b"9" * 30,
    b"1e999",
    b"nan",
]
_BYTES = [b"\0", b"\1", b"\x7f", b"\x80", b"\xff", b"\xff" * 4, b"\xff" * 8, b"\xff" * 9 + b"\1"]


@dataclass(frozen=True)
class Target:
    """`read` gets a mutated seed. Texts are also mutated token by token."""

    seeds: Sequence[bytes]
    read: Callable[[bytes], object]
    text: bool = True


def _mutate_bytes(data: bytes, chance: random.Random) -> bytes:
    at = chance.randrange(len(data) + 1)
    end = at + chance.choice((1, 2, 4, 8, 64))
    special = chance.choice(_BYTES)
    edits = (
        (8, chance.randbytes(1), at + 1),
        (8, bytes([chance.randrange(12)]), at + 1),
        (4, special, at + len(special)),
        (1, special, at),
        (1, b"", end),
        (1, b"", len(data)),
        (1, data[at:end] * chance.choice((2, 3, 300)), end),
    )
    _, new, resume = chance.choices(edits, [edit[0] for edit in edits])[0]
    return data[:at] + new + data[resume:]


def _mutate_tokens(data: bytes, donor: bytes, chance: random.Random) -> bytes:
    tokens = list(_TOKEN.finditer(data))
    if not tokens:
        return donor
    token = chance.choice(tokens)
    donated = _TOKEN.findall(chance.choice((data, donor))) or [b""]
    alike = [word for word in donated if word[:1].isalpha() == token[0][:1].isalpha()] or donated
    numeric = token[0].lstrip(b"-")[:1].isdigit()
    new = chance.choice(_NUMBERS if numeric else [b"", token[0] * 2, *chance.choices(alike, k=6)])
    return data[: token.start()] + new + data[token.end() :]


def _mutate_lines(data: bytes, donor: bytes, chance: random.Random) -> bytes:
    lines = data.split(b"\n")
    at = chance.randrange(len(lines))
    new = chance.sample(chance.choice((data, donor)).split(b"\n"), chance.randrange(2))
    lines[at : at + chance.randrange(2)] = new
    return b"\n".join(lines)


def mutants(target: Target, seed: int) -> Iterator[bytes]:
    chance = random.Random(seed)
    while True:
        data = chance.choice(target.seeds)
        for _ in range(chance.choice((1, 1, 1, 2, 4))):
            roll, donor = chance.random(), chance.choice(target.seeds)
            if not target.text or roll < 0.2:
                data = _mutate_bytes(data, chance)
            else:
                data = (_mutate_lines if roll < 0.35 else _mutate_tokens)(data, donor, chance)
        yield data


def fault(target: Target, data: bytes) -> str | None:
    """The exception or warning that escaped, and where; None if the reader behaved."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            try:
                target.read(data)
            except Error as error:
                str(error)
    except Exception as error:
        frames = reversed(traceback.extract_tb(error.__traceback__)[-3:])
        places = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
        return f"{type(error).__name__} at {places}"
    return None


def fuzz(target: Target, seed: int, seconds: float) -> tuple[int, dict[str, bytes]]:
    """How many inputs were tried, and one for each distinct fault."""
    finds: dict[str, bytes] = {}
    deadline = time.monotonic() + seconds
    tried = 0
    for data in itertools.takewhile(lambda _: time.monotonic() < deadline, mutants(target, seed)):
        tried += 1
        started = time.process_time()
        found = fault(target, data)
        if found or time.process_time() - started > SLOW_SECONDS:
            finds.setdefault(found or "slow", data)
    return tried, finds


def main(targets: Mapping[str, Target], description: str | None) -> int:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("readers", nargs="*", help=f"any of {', '.join(targets)}; default: all")
    parser.add_argument("--seconds", type=float, default=60, help="for each reader")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", type=Path, help="a folder for the inputs that were mishandled")
    options = parser.parse_args()
    if unknown := set(options.readers) - targets.keys():
        parser.error(f"unknown readers: {', '.join(sorted(unknown))}")
    faults = 0
    for name in options.readers or targets:
        tried, finds = fuzz(targets[name], options.seed, options.seconds)
        print(f"{name}: {tried} inputs, {len(finds)} faults", flush=True)
        faults += len(finds)
        for index, (found, data) in enumerate(finds.items()):
            print(f"  {name}-{index}: {found}")
            if options.save:
                options.save.mkdir(parents=True, exist_ok=True)
                (options.save / f"{name}-{index}").write_bytes(data)
    return 1 if faults else 0
