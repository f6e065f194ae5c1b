"""Lets the interpreter break near ties as the model did.

An argmax, a top-k or a comparison turns a rounding error into another answer. A pose model that
is given noise has flat heatmaps, so most of its key points may move although nothing is wrong.
The interpreter therefore runs again, and makes each such choice from the model's own numbers,
provided that those agree with its own. A right model then gives the very same outputs.
"""

from __future__ import annotations

import re
from collections import Counter

import numpy as np

from ir2onnx.options import Provider
from ir2onnx.parity.models import Model, source_name
from ir2onnx.parity.runs import Run
from ir2onnx.parity.tolerances import agrees
from irsource.arrays import Array
from irsource.errors import SourceError
from irsource.frontend import Site

# The operators of MIL and Relay that choose by comparing numbers.
_CHOICE = re.compile("arg(max|min|sort)|topk|equal|greater|less|nms|suppression|valid_counts")


def outputs_with_same_ties(
    run: Run, model: Model, provider: Provider, optimized: bool
) -> dict[str, Array]:
    """Return the interpreter's outputs for the model's choices, or nothing if it makes none."""
    names = _choice_inputs(run, model)
    if not names:
        return {}
    visits = Counter[str]()

    def observe(site: Site, want: Array) -> Array | None:
        name = model.name_of(site)
        if name not in values or not want.size or values[name].size % want.size:
            return None
        # A dynamic batch is interpreted one row at a time.
        rows = values[name].reshape(-1, *want.shape)
        visits[name] += 1
        for got in rows[visits[name] - 1 : visits[name]]:
            if agrees(name, got, want, model.precision):
                return np.asarray(got, want.dtype)
        return None

    try:
        values = model.run(run.feeds, names, provider, optimized)
        return run.reinterpret(observe)
    except SourceError:
        return {}


def _choice_inputs(run: Run, model: Model) -> list[str]:
    """Return the model's names for the last float tensors of the source before each choice."""
    named = {model.name_of(site): site for site in run.sites}
    choices = {site.name for site in run.sites if _CHOICE.search(site.op)}
    wanted: set[str] = set()
    for node in reversed(model.graph.node):
        if source_name(node) in choices or (wanted.intersection(node.output) - named.keys()):
            wanted.update(model.computed.intersection(node.input))
    floats = (name for name, site in named.items() if site in run.float_sites)
    return [name for name in floats if name in wanted and name in model.producers]
