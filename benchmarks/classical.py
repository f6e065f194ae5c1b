"""Forests beside skl2onnx's file and scikit-learn itself: python -m benchmarks.classical

It needs skl2onnx, coremltools, and scikit-learn 1.5, the last that coremltools converts.
"""

from __future__ import annotations

import argparse
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import coremltools
import numpy as np
import skl2onnx
from sklearn import datasets, ensemble

import ir2onnx
from benchmarks.timing import ratios, runner

TREES, FEATURES, TRAINING_ROWS, ROWS = 100, 20, 2000, 10_000
# The number of classes, where 0 is a regression, and the greatest depth.
FORESTS = {
    "2 classes": (2, None),
    "5 classes": (5, None),
    "5 classes, depth 8": (5, 8),
    "regression": (0, None),
}


def trained(classes: int, depth: int | None) -> tuple[Any, np.ndarray]:
    """A forest, and rows that it has not seen."""
    size, shared = TRAINING_ROWS + ROWS, {"n_informative": 10, "random_state": 0}
    if classes:
        x, y = datasets.make_classification(size, FEATURES, n_classes=classes, **shared)
    else:
        x, y = datasets.make_regression(size, FEATURES, **shared)
    kind = ensemble.RandomForestClassifier if classes else ensemble.RandomForestRegressor
    forest = kind(TREES, max_depth=depth, max_features="sqrt", random_state=0)
    return forest.fit(x[:TRAINING_ROWS], y[:TRAINING_ROWS]), x[TRAINING_ROWS:].astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    print("| Forest | Rows | ms | skl2onnx | scikit-learn | portable | Same predictions |")
    print("|---|---|---|---|---|---|---|")
    for name, (classes, depth) in FORESTS.items():
        forest, x = trained(classes, depth)
        # Without ZipMap, which builds a dictionary for each row, skl2onnx's file is at its fastest.
        rival = skl2onnx.to_onnx(forest, x[:1], options={"zipmap": False} if classes else None)
        with tempfile.TemporaryDirectory() as scratch:
            source = Path(scratch, "forest.mlmodel")
            coremltools.converters.sklearn.convert(forest, "x", "y").save(str(source))
            files = [Path(scratch, f"{target}.onnx") for target in ("cpu", "portable")]
            for file in files:
                ir2onnx.convert(source, file, target=file.stem, free=["batch"])
            for rows in x[:1], x:
                ours, portable = (runner(file, {"x": rows.astype(np.float64)}) for file in files)
                theirs = runner(rival.SerializeToString(), {"X": rows})
                rivals = [theirs, partial(forest.predict, rows), portable]
                seconds, times = ratios(ours, rivals, rounds)
                same = np.isclose(ours()[0], forest.predict(rows), 1e-9).mean()
                cells = " | ".join(f"{ratio:.2f}" for ratio in times)
                print(f"| {name} | {len(rows):,} | {seconds * 1e3:.3g} | {cells} | {same:.2%} |")
    print("Each rival's column is its time over that of --target cpu, on one thread.")


if __name__ == "__main__":
    main()
