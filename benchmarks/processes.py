"""The time and peak memory of a command (Linux and macOS)."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from statistics import median

IR2ONNX = [sys.executable, "-m", "ir2onnx"]


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    output: str = ""


def cost_of(*command: object) -> Cost:
    """A child's peak starts at its parent's size, so the caller must stay small."""
    start = time.perf_counter()
    with subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout is not None
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(time.perf_counter() - start, usage.ru_maxrss * unit / 1e6, output)


def typical(costs: list[Cost]) -> Cost:
    return Cost(median(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))
