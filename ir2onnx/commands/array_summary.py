"""Arrays, summarised for a report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from irsource.arrays import Array

_VALUES_SHOWN = 8
_LABELS_SHOWN = 5


def describe_array(name: str, array: Array) -> dict[str, Any]:
    """A small array is given whole. The statistics are those of the finite values."""
    is_text = array.dtype.kind in "OUS"
    numbers = np.zeros(0) if is_text else array.astype(np.float64)
    finite = numbers[np.isfinite(numbers)]
    with np.errstate(over="ignore"):
        low, mean, high = (
            float(f(finite)) if finite.size else None for f in (np.min, np.mean, np.max)
        )
    shown = array.astype(str) if is_text else array
    return {
        "name": name,
        "dtype": "string" if is_text else array.dtype.name,
        "shape": list(array.shape),
        "values": shown.ravel().tolist() if array.size <= _VALUES_SHOWN else None,
        "min": low,
        "mean": mean,
        "max": high,
        "nan": int(np.isnan(numbers).sum()),
        "inf": int(np.isinf(numbers).sum()),
    }


def top_labels(
    labels: Sequence[str] | Sequence[int], outputs: Mapping[str, Array]
) -> list[dict[str, Any]]:
    """From the output that has one score for each label; a name that says so breaks a tie."""
    fitting = [n for n, a in outputs.items() if a.dtype.kind == "f" and a.size == len(labels) > 0]
    if not fitting:
        return []
    scores = outputs[max(fitting, key=lambda name: "prob" in name.lower())].ravel()
    best = np.argsort(-scores, kind="stable")[:_LABELS_SHOWN]
    return [{"label": labels[index], "score": float(scores[index])} for index in best]


def values_text(array: Mapping[str, Any]) -> str:
    """The values or the statistics of an array that `describe_array` has described."""
    if array["values"] is not None:
        return " ".join(f"{v:.5g}" if isinstance(v, float) else str(v) for v in array["values"])
    found = [f"{key} {array[key]:.5g}" for key in ("min", "mean", "max") if array[key] is not None]
    words = {"nan": "NaN", "inf": "infinite"}
    return ", ".join(found + [f"{array[key]} {word}" for key, word in words.items() if array[key]])
