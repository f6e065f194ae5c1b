"""Lets the interpreter break near ties as the model did.

An argmax, a top-k or a comparison turns a rounding error into another answer. A pose model that
is given noise has flat heatmaps, so most of its key points may move although nothing is wrong.
The interpreter therefore runs again, and makes each such choice from the model's own numbers,
provided that those are near its own. A last run makes those choices and otherwise keeps to the
interpreter's numbers, so that nothing but the choices is excused.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict, deque

import numpy as np

from ir2onnx.options import Provider
from ir2onnx.parity.metrics import distance, magnitudes, typical_magnitude
from ir2onnx.parity.models import Model, source_name
from ir2onnx.parity.runs import Run
from ir2onnx.parity.tolerances import Precision, agrees
from irsource.arrays import Array
from irsource.errors import SourceError
from irsource.frontend import Site

# The operators of MIL and Relay that choose by comparing numbers.
_CHOICE = re.compile("arg(max|min|sort)|topk|equal|greater|less|nms|suppression|valid_counts")
# One value may be off by this many times the typical error that the least SNR allows.
_LARGEST_DEVIATION = 5
# It may also be off by a few roundings in fp16, which are all that a flat heatmap holds.
_ROUNDINGS = 2.0**-8


def outputs_with_same_ties(
    run: Run, model: Model, provider: Provider, optimized: bool
) -> dict[str, Array]:
    """Return the interpreter's outputs for the model's choices, or nothing if it makes none."""
    names = _choice_inputs(run, model)
    if not names:
        return {}
    visits = Counter[str]()
    choices = defaultdict[Site, deque[Array]](deque)

    def choose(site: Site, want: Array) -> Array | None:
        if _CHOICE.search(site.op):
            choices[site].append(want)
        name = model.name_of(site)
        if name not in values or not want.size or values[name].size % want.size:
            return None
        # A dynamic batch is interpreted one row at a time.
        rows = values[name].reshape(-1, *want.shape)
        visits[name] += 1
        for got in rows[visits[name] - 1 : visits[name]]:
            if agrees(name, got, want, model.precision):
                is_near = _is_near(got, want, model.precision)
                return np.where(is_near, got, want).astype(want.dtype)
        return None

    def repeat(site: Site, _: Array) -> Array | None:
        return choices[site].popleft() if choices.get(site) else None

    try:
        values = model.run(run.feeds, names, provider, optimized)
        run.reinterpret(choose)
        return run.reinterpret(repeat)
    except SourceError:
        return {}


def _is_near(got: Array, want: Array, precision: Precision) -> Array:
    """Return which values have an error that is small beside the differences between them.

    A good SNR does not show that: one wrong logit of thousands, or a common offset, hides in it.
    """
    if precision.min_snr is None:  # Each value has met its own tolerance.
        return np.ones(want.shape, bool)
    with np.errstate(all="ignore"):
        deviations = magnitudes(want - np.median(want))
        spread = np.maximum(deviations, typical_magnitude(deviations))
        allowed = _LARGEST_DEVIATION * 10 ** (-precision.min_snr / 20) * spread
        allowed += _ROUNDINGS * magnitudes(want)
    return np.asarray(distance(got, want) <= allowed).reshape(want.shape)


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
