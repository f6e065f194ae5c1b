"""Times models in turns, so that a change in the machine's load hits all of them alike."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

import numpy as np

from ir2onnx.progress import Progress

WARM_UP_RUNS = 2
_FEWEST_RUNS, _MOST_RUNS = 5, 1000
_SECONDS = 3.0


def time_in_turns(
    calls: Sequence[Callable[[], object]], runs: int | None, progress: Progress
) -> list[list[float]]:
    """The milliseconds of each run of each call. By default, as many runs as fill a few seconds."""
    progress("warming up")
    last_round = [sum(map(_milliseconds, calls)) for _ in range(WARM_UP_RUNS)][-1]
    fitting = int(1000 * _SECONDS / max(last_round, 1e-3))
    rounds = runs or min(max(fitting, _FEWEST_RUNS), _MOST_RUNS)
    times: list[list[float]] = [[] for _ in calls]
    turns = list(zip(calls, times, strict=True))
    for done in range(rounds):
        progress("timing", done, rounds)
        for call, found in turns:
            found.append(_milliseconds(call))
        turns.reverse()
    return times


def spread_of(times: Sequence[float]) -> dict[str, float]:
    quantiles = np.percentile(times, [0, 10, 50, 90, 100])
    names = ("min", "p10", "median", "p90", "max")
    return {name: float(value) for name, value in zip(names, quantiles, strict=True)}


def _milliseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - start)
