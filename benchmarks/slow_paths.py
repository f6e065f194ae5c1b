"""The CPU time of each command and Python function: python -m benchmarks.slow_paths [SOURCE...]

Without arguments, it writes one network in each source format and size. `tenfold` has ten times
the layers of `ordinary`, so a ratio well above 10 between them shows work that grows too fast.
A source may come with flags, as in "model.mil --missing-weights random"; the Python functions
are then left out. Each source gets one process, and times leave out its imports.
"""

from __future__ import annotations

import argparse
import gc
import io
import json
import os
import shlex
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

from benchmarks.processes import IR2ONNX, cost_of

SELF = [sys.executable, "-m", "benchmarks.slow_paths"]
# The number of blocks, and their width.
SIZES = {"tiny": (1, 8), "ordinary": (100, 64), "tenfold": (1000, 64), "large": (8, 2048)}
# The source and its flags take the place of SOURCE.
COMMANDS = {
    "convert": "convert SOURCE -o m.onnx",
    "free": "convert SOURCE -o free.onnx --free batch",
    "int8": "convert SOURCE -o int8.onnx --target cpu --quantize int8",
    "inspect": "inspect SOURCE",
    "values": "inspect SOURCE --values",
    "export": "inspect SOURCE --save-weights w.safetensors",
    "of-onnx": "inspect m.onnx",
    "run": "run SOURCE --threads 1",
    "run-onnx": "run m.onnx --threads 1",
    "interpret": "run SOURCE --provider reference",
    "verify": "verify SOURCE",
    "v-onnx": "verify SOURCE m.onnx",
    "v-html": "verify SOURCE --html m.html",
    "bench": "bench SOURCE --threads 1 --runs 3",
}
FUNCTIONS = ["convert()", "inspect()", "verify()", "load()"]


def cpu_seconds(work: Callable[[], object]) -> float:
    """Of this process and its children. A command that fails counts as negative."""
    gc.collect()
    start = sum(os.times()[:4])
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        result = work()
    seconds = sum(os.times()[:4]) - start
    return -max(seconds, 0.01) if type(result) is int and result else seconds


def measure(source: Sequence[str], steps: Sequence[str]) -> dict[str, float]:
    import ir2onnx
    from ir2onnx.commands import main

    times = {}
    for step in steps:
        if step in COMMANDS:
            words = COMMANDS[step].split()
            words = [part for word in words for part in (source if word == "SOURCE" else [word])]
            times[step] = cpu_seconds(partial(main, words))
        elif len(source) == 1:
            times[step] = cpu_seconds(partial(getattr(ir2onnx, step.removesuffix("()")), *source))
    return times


def worker(source: Sequence[str], steps: Sequence[str]) -> None:
    """A first round on small models does the imports."""
    examples = Path(__file__).parents[1] / "examples"
    source = [str(Path(word).absolute()) if Path(word).exists() else word for word in source]
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for example in "attention.mil", "attention.relay":
            measure([str(examples / example)], ["verify"])
        print(json.dumps(measure(source, steps)))
        os.chdir(examples)


def written(formats: Sequence[str], sizes: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each source, with a title. Another process writes it, so that this one stays small."""
    for name in formats:
        for size in sizes:
            with tempfile.TemporaryDirectory() as scratch:
                path = cost_of(*SELF, "--write", name, size, scratch).output.strip()
                yield f"{name}, {size}", shlex.quote(path)


def cell(seconds: float | None) -> str:
    return "-" if seconds is None else f"{abs(seconds):.2f}" + "!" * (seconds < 0)


def main() -> None:
    from benchmarks.source_formats import FORMATS, kernels_of

    every_step = [*COMMANDS, *FUNCTIONS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--steps", nargs="+", choices=every_step, default=every_step)
    parser.add_argument("--write", nargs=3, help=argparse.SUPPRESS)
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    steps = list(dict.fromkeys(["convert", *options.steps]))  # Later steps read its model.
    if options.write:
        name, size, folder = options.write
        print(FORMATS[name](Path(folder), kernels_of(*SIZES[size])))
        return
    if options.worker:
        worker(shlex.split(options.sources[0]), steps)
        return
    example = Path(__file__).parents[1] / "examples/attention.mil"
    for words in ["--version"], ["inspect", example], ["run", example], ["verify", example]:
        print(f"{words[0]}, with start-up: {cpu_seconds(partial(cost_of, *IR2ONNX, *words)):.2f} s")
    print("CPU seconds; ! marks a command that did not exit with 0")
    print(f"{'':28}", *(f"{step:>9}" for step in steps), f"{'peak MB':>8}")
    given = [(shlex.split(source)[0][-28:], source) for source in options.sources]
    for title, source in given or written(options.formats, options.sizes):
        cost = cost_of(*SELF, source, "--worker", "--steps", *steps)
        cells = (f"{cell(json.loads(cost.output).get(step)):>9}" for step in steps)
        print(f"{title:28}", *cells, f"{cost.megabytes:8.0f}", flush=True)


if __name__ == "__main__":
    main()
