"""Names the first line that makes a NaN, when an output has one."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ir2onnx.options import Provider
from ir2onnx.parity.diagnosis.divergence import trace
from ir2onnx.parity.diagnosis.findings import Finding
from ir2onnx.parity.models import Model
from ir2onnx.parity.runs import Run
from irsource.arrays import Array
from irsource.frontend import Site

_HINT = "check that line's operands for an infinity, a zero divisor or a negative root"


def first_nan(run: Run, model: Model, provider: Provider) -> Finding | None:
    """Return where the NaNs of this run's outputs begin, in the source or else in the model."""
    if run.first_nan and _has_nan((run.exact or {}).values()):
        if given := [name for name, array in run.feeds.items() if _has_nan([array])]:
            message = f"the input `{given[0]}` holds a NaN, which reaches {_name(run.first_nan)}"
            return Finding("source", message, run.first_nan, "check the inputs")
        message = f"{_name(run.first_nan)} is the first value of the source to hold a NaN"
        return Finding("source", message, run.first_nan, _HINT)
    for step in trace(run, model, isolated=False, provider=provider):
        if step.has_nan:
            message = f"{_name(step.site)} is the first value of the model to hold a NaN"
            return Finding("model", message, step.site)
    return None


def _name(site: Site) -> str:
    return f"`{site.name}` ({site.op})"


def _has_nan(arrays: Iterable[Array]) -> bool:
    return any(array.dtype.kind == "f" and np.isnan(array).any() for array in arrays)
