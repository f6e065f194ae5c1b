"""Runs the interpreter and a model side by side, and compares every value that both name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ir2onnx.options import Provider
from ir2onnx.parity.diagnosis.findings import Finding
from ir2onnx.parity.metrics import snr
from ir2onnx.parity.models import Model, source_name
from ir2onnx.parity.runs import Run
from ir2onnx.parity.tolerances import FP32, Precision
from irsource.arrays import Array
from irsource.errors import SourceError
from irsource.frontend import Site

BATCH_BYTES = 512 << 20
# How much better than `operator_snr` a value can be, and still be named for want of a worse one.
_SUSPECT_DB = 25
_NAN_HINT = "check that line's operands for a NaN, an infinity, a zero divisor or a negative root"


@dataclass(frozen=True)
class TracedValue:
    """One tensor that both the source and the model have. `value` is the model's name for it."""

    site: Site
    value: str
    snr_db: float
    has_nan: bool


def trace(
    run: Run, model: Model, *, isolated: bool, provider: Provider = "cpu"
) -> list[TracedValue]:
    """Compare every tensor that the source and the model share, in the source's order.

    With `isolated`, the interpreter goes on from the model's values, so errors do not add up.
    """
    if run.source.changes_sizes(run.feeds):
        return []  # The model's inner values have other shapes than the source's.
    points: list[TracedValue] = []
    exposed = _InnerValues(run, model, provider)

    def observe(site: Site, want: Array) -> Array | None:
        name = model.name_of(site)
        got = exposed.take(name)
        if got is None:
            return None
        if name != site.name and got.size == want.size:
            got = got.reshape(want.shape)
        points.append(_compared(site, name, got, want))
        # A widened model rounds its outputs to fp16, but goes on from the unrounded values.
        is_rounded = got.dtype == np.float16 and model.precision.name == FP32.name
        usable = isolated and got.shape == want.shape and not is_rounded
        return got.astype(want.dtype) if usable else None

    try:
        outputs = {} if run.exact is None else run.reinterpret(observe)
    except SourceError:  # A wrong value can stop either side; the points before it still tell.
        outputs = {}
    sites = {site.name: site for site in run.sites}
    for name, want in outputs.items():
        origins = (sites.get(source_name(node) or "") for node in model.upstream(name))
        site = next(filter(None, origins), None)
        if site and (got := exposed.take(name)) is not None:
            points.append(_compared(site, name, got, want))
    order = {site: index for index, site in enumerate(run.sites)}
    return sorted(points, key=lambda point: order.get(point.site, len(order)))


def first_fault(points: Sequence[TracedValue], precision: Precision) -> TracedValue | None:
    """Return the first isolated value that is clearly wrong, else the worst if it is suspect."""
    clear = (point for point in points if point.snr_db < precision.operator_snr)
    suspects = [point for point in points if point.snr_db < precision.operator_snr + _SUSPECT_DB]
    return next(clear, min(suspects, key=lambda point: point.snr_db, default=None))


def first_nan(run: Run, model: Model, provider: Provider) -> Finding | None:
    """Return where the NaNs of this run's outputs begin, in the source or else in the model."""
    if run.first_nan and _has_nan((run.exact or {}).values()):
        if given := [name for name, array in run.feeds.items() if _has_nan([array])]:
            message = f"the input `{given[0]}` holds a NaN, which reaches {_subject(run.first_nan)}"
            return Finding("source", message, run.first_nan, "check the inputs")
        message = f"{_subject(run.first_nan)} is the first value of the source to hold a NaN"
        return Finding("source", message, run.first_nan, _NAN_HINT)
    for point in trace(run, model, isolated=False, provider=provider):
        if point.has_nan:
            message = f"{_subject(point.site)} is the first value of the model to hold a NaN"
            return Finding("model", message, point.site)
    return None


def _subject(site: Site) -> str:
    return f"`{site.name}` ({site.op})"


def _has_nan(arrays: Iterable[Array]) -> bool:
    return any(array.dtype.kind == "f" and np.isnan(array).any() for array in arrays)


def _compared(site: Site, name: str, got: Array, want: Array) -> TracedValue:
    with np.errstate(over="ignore"):
        snr_db = snr(got, want.astype(np.float16) if got.dtype == np.float16 else want)
    return TracedValue(
        site, name, snr_db, has_nan=got.dtype.kind == "f" and bool(np.isnan(got).any())
    )


class _InnerValues:
    """Computes the model's inner values in batches, and hands each out once."""

    def __init__(self, run: Run, model: Model, provider: Provider) -> None:
        sizes = {model.name_of(site): size for site, size in run.sites.items()}
        sizes |= {name: 0 for name in model.outputs if name not in sizes}
        wanted = {name: size for name, size in sizes.items() if name in model.producers}
        self._pending = set(wanted)
        self._batches = (model.run(run.feeds, names, provider) for names in _batches(wanted))
        self._held: dict[str, Array] = {}

    def take(self, name: str) -> Array | None:
        if name not in self._pending:
            return None
        self._pending.remove(name)
        while name not in self._held:
            self._held |= next(self._batches)
        value = self._held.pop(name)
        return value if isinstance(value, np.ndarray) else None


def _batches(sizes: dict[str, int]) -> Iterator[list[str]]:
    names: list[str] = []
    total = 0
    for name, size in sizes.items():
        if names and total + size > BATCH_BYTES:
            yield names
            names, total = [], 0
        names.append(name)
        total += size
    yield names
