"""A frozen text encoder, one padded text at a time, against the same model with dynamic sizes.

    python -m benchmarks.dynamic_shapes MiniLM.mlpackage --texts 32 --tokens 24

Every input of the source must have the shape `[1, length]`.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from statistics import median

import numpy as np

import ir2onnx


def seconds(run: Callable[[], object]) -> float:
    start = time.process_time()
    run()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("--texts", type=int, default=32)
    parser.add_argument("--tokens", type=int, default=24)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    fixed = ir2onnx.load(arguments.source, threads=1)
    shapes = dict.fromkeys(fixed.inputs, "batch,length")
    dynamic = ir2onnx.load(arguments.source, threads=1, input_shape=shapes)
    batch = dict.fromkeys(fixed.inputs, np.ones((arguments.texts, arguments.tokens), np.int32))
    padded = {
        name: np.pad(batch[name][:1], [(0, 0), (0, (port.shape[1] or 0) - arguments.tokens)])
        for name, port in fixed.inputs.items()
    }
    ratios = [
        seconds(lambda: [fixed(padded) for _ in range(arguments.texts)])
        / seconds(lambda: dynamic(batch))
        for _ in range(arguments.rounds)
    ]
    print(f"with dynamic sizes, it is {median(ratios):.1f} times as fast")


if __name__ == "__main__":
    main()
