"""Races between ONNX Runtime sessions, on one thread and by CPU time."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime

Runner = Callable[[], list[np.ndarray]]
# A turn is at least this long. Short turns let a change of load hit every contender alike.
TURN_SECONDS = 0.02


def one_thread_session(model: Path | bytes) -> onnxruntime.InferenceSession:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])


def runner(model: Path | bytes, feeds: Mapping[str, np.ndarray]) -> Runner:
    session = one_thread_session(model)
    return lambda: session.run(None, feeds)


def turn(run: Runner) -> float:
    times: list[float] = []
    while sum(times) < TURN_SECONDS:
        start = time.process_time()
        run()
        times.append(time.process_time() - start)
    return median(times)


def ratios(ours: Runner, rivals: Sequence[Runner], rounds: int) -> tuple[float, list[float]]:
    """Our median seconds, and for each rival the median over rounds of its time over ours."""
    times = np.array([[turn(run) for run in (ours, *rivals)] for _ in range(rounds + 2)])[2:]
    return float(np.median(times[:, 0])), np.median(times[:, 1:] / times[:, :1], axis=0).tolist()
