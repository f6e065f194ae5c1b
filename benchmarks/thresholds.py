"""Derive the `cpu` target's thresholds on this machine: python -m benchmarks.thresholds [-k NAME]

Each sweep compiles a small graph at growing sizes, with one rewrite forced and with it left out,
and races the two on one thread. It prints the gains, the size from which the rewrite pays, and
where today's thresholds choose the slower graph. The exit status is 1 if a rewrite that they
apply loses. A threshold must hold on every machine, so only raise one for a loss here.
"""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.sweeps import SWEEPS, Sweep
from benchmarks.timing import Runner, ratios, runner
from onnxgen.building.builder import Builder
from onnxgen.compiler import compile_graph
from onnxgen.ir.dtypes import F32
from onnxgen.options import CompileOptions
from onnxgen.output.writer import write
from onnxgen.rewriting.driver import Rewriter

# Equal graphs race within this share of each other.
NOISE = 0.04


def compiled(sweep: Sweep, size: int, folder: Path, rewrites: bool | None) -> tuple[Path, dict]:
    """The model with the rewrite forced, left out, or (None) as the thresholds decide."""
    b, feeds, rng = Builder(), {}, np.random.default_rng(0)

    def given(*shape: int):
        name = f"x{len(feeds)}"
        feeds[name] = rng.standard_normal(shape, F32)
        return b.input(name, F32, shape)

    def weight(*shape: int):
        return b.constant(rng.standard_normal(shape, F32) * np.prod(shape[1:]) ** -0.5, F32)

    def run_without(rewriter: Rewriter, rules, run=Rewriter.run, **options) -> None:
        run(rewriter, [rule for rule in rules if rule is not sweep.rule], **options)

    result = sweep.graph(b, given, weight, size)
    with ExitStack() as stack:
        constants = {} if rewrites is None else sweep.forcing if rewrites else sweep.preventing
        for name, value in constants.items():
            stack.enter_context(patch.object(sys.modules[sweep.module], name, value))
        if rewrites is False and not constants:
            stack.enter_context(patch.object(Rewriter, "run", run_without))
        model = compile_graph(b, {"y": result}, CompileOptions(target="cpu"))
    write(model, path := folder / f"{rewrites}.onnx")
    return path, feeds


def measure(sweep: Sweep, rounds: int) -> Iterator[tuple[int, float, bool]]:
    """For each size: the rewrite's gain, and whether today's thresholds apply it."""
    for size in sweep.sizes:
        with tempfile.TemporaryDirectory() as scratch:
            today, *models = (compiled(sweep, size, Path(scratch), r) for r in (None, True, False))
            is_applied = today[0].read_bytes() != models[1][0].read_bytes()
            forced, plain = (runner(*model) for model in models)
            require_equal_results(forced, plain)
            (gain,) = ratios(forced, [plain], rounds)[1]
            if is_applied and gain < 1 - NOISE:  # One of so many races will be unlucky.
                (gain,) = ratios(forced, [plain], 5 * rounds)[1]
            yield size, gain, is_applied


def require_equal_results(first: Runner, second: Runner) -> None:
    np.testing.assert_allclose(first()[0], second()[0], rtol=1e-3, atol=1e-3)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-k", default="", help="only sweeps whose title matches this pattern")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    loses = False
    for sweep in SWEEPS:
        if not re.search(options.k, sweep.title):
            continue
        rows = list(measure(sweep, options.rounds))
        cells = (f"{size}: {gain:.2f}{'*' * is_applied}" for size, gain, is_applied in rows)
        last_loss = max((i for i, row in enumerate(rows) if row[1] < 1 - NOISE), default=-1)
        start = next((size for size, gain, _ in rows[last_loss + 1 :] if gain > 1 + NOISE), None)
        lost = [size for size, gain, is_applied in rows if is_applied and gain < 1 - NOISE]
        loses |= bool(lost)
        print(sweep.title, ", ".join(cells), sep="\n    ")
        print("    never pays" if start is None else f"    pays from {start}", end="")
        print(f"; APPLIED AT A LOSS at {lost}" if lost else "", flush=True)
    print("Gains are speed with the rewrite over speed without. * marks where it is applied today.")
    return int(loses)


if __name__ == "__main__":
    sys.exit(main())
