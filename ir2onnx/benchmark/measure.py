"""One benchmark: the model beside its literal translation, then its memory and its profile."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ir2onnx.benchmark.memory import peak_memory
from ir2onnx.benchmark.profile import profile_lines
from ir2onnx.benchmark.timing import spread_of, time_in_turns
from ir2onnx.opening import converted_runner
from ir2onnx.options import SessionOptions, Settings
from ir2onnx.progress import Progress
from ir2onnx.sessions.runner import Runner
from irsource.arrays import Array
from irsource.errors import Diagnostics


def measure(
    runner: Runner,
    feeds: Mapping[str, Array],
    settings: Settings,
    options: SessionOptions,
    runs: int | None,
    diagnostics: Diagnostics,
    progress: Progress,
) -> dict[str, Any]:
    assert runner.model, "only an ONNX model is measured"
    with ExitStack() as cleanup:
        runners = [runner]
        if runner.source and settings.compile.optimize:
            build = replace(
                settings.compile_options(options.provider), optimize=False, quantize=None
            )
            literal = converted_runner(runner.source, build, options, diagnostics, progress)
            runners.append(cleanup.enter_context(literal))
        calls = [partial(each.run, feeds, diagnostics) for each in runners]
        times = time_in_turns(calls, runs, progress)
    ours, *others = map(spread_of, times)
    with TemporaryDirectory(prefix="ir2onnx-", ignore_cleanup_errors=True) as scratch:
        progress("measuring memory")
        peak = peak_memory(runner.model, feeds, options, Path(scratch))
        progress("profiling")
        lines = profile_lines(runner.model, runner.interface, feeds, options, Path(scratch))
    return {
        "provider": options.provider,
        "threads": options.threads,
        "input_shapes": {name: list(array.shape) for name, array in feeds.items()},
        "runs": len(times[0]),
        "milliseconds": ours,
        "literal_milliseconds": others[0] if others else None,
        "speedup": others[0]["median"] / ours["median"] if others else None,
        "peak_memory_bytes": peak,
        "costliest": lines,
    }
