"""Compares a given model's metadata and weights with the source's.

No run can stand in for this: samples read few rows of an embedding, and labels change no number.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from ir2onnx.conversion import compile_source
from ir2onnx.formatting import counted
from ir2onnx.metadata import describe_port
from ir2onnx.parity.diagnosis.findings import Finding
from ir2onnx.parity.diagnosis.model_diff import HINT, counterpart_names, first_use, node_signature
from ir2onnx.parity.metrics import is_text
from ir2onnx.parity.models import Model
from ir2onnx.parity.tolerances import elementwise
from ir2onnx.sources.frontends import OpenSource
from irsource.arrays import Array
from irsource.errors import Diagnostics, SourceError
from irsource.frontend import Interface
from onnxgen.options import CompileOptions

# Smaller constants are shapes and scales, which show in any output.
_WEIGHT_SIZE = 256
# A tensor is an edited copy of another if this share of the other's nonzero values is unchanged.
_COPY_SHARE = 0.8
# Masks and tables of few distinct values resemble each other by chance.
_DISTINCT_VALUES = 8
_TIE_SHARE = 1e-3
_SAMPLE, _CHUNK = 4096, 1 << 20
# A weight that was stored as fp16 is the same weight.
_RTOL = 2.0**-10


def metadata_change(source: Interface, model: Interface) -> Finding | None:
    """Find a fact, other than a description, in which the metadata differs from the source."""
    for subject, got, want in _facts(source, model):
        if got != want:
            message = f"{subject} is {got!r:.80} in the model's metadata, but {want!r:.80}"
            return Finding("model", f"{message} in the source", hint=HINT)
    return None


def _facts(source: Interface, model: Interface) -> Iterator[tuple[str, Any, Any]]:
    yield "the number of labels", len(model.labels), len(source.labels)
    for index, (got, want) in enumerate(zip(model.labels, source.labels, strict=True)):
        yield f"label {index}", got, want
    for name, color in model.output_colors.items():  # Release 0.1.0 did not record these.
        yield f"the `color` of `{name}`", color, source.output_colors.get(name, color)
    ports = {port.name: port for port in source.inputs}
    for port in model.inputs:
        keys = ["kind", "color", "default_value"]
        # --input-shape changes what is allowed.
        if None in port.shape and (port.shape, port.dynamic_axes) == (ports[port.name].shape, ()):
            keys += ["ranges", "enumerated_shapes"]
        stated, original = describe_port(port), describe_port(ports[port.name])
        for key in keys:
            yield f"the `{key}` of `{port.name}`", stated.get(key), original.get(key)


class _Conversion:
    """A new conversion that is not written to disk. Its weights are loaded one at a time."""

    def __init__(self, source: OpenSource, options: CompileOptions) -> None:
        compiled = compile_source(source, options, Diagnostics())
        self.graph = compiled.model.graph
        self.tensors = {tensor.name: tensor for tensor in self.graph.initializer}
        self._weights = compiled.weights

    def weight(self, name: str) -> Array:
        lazy = self._weights.get(name)
        return lazy.load() if lazy else onnx.numpy_helper.to_array(self.tensors[name])


class WeightCheck:
    """Compares the weights of a given model with those of a new conversion with `options`.

    If that has the same nodes, every constant must agree. A model from other flags or another
    release is compared where a weight has a source name, or is nearly a copy of a new one.
    """

    def __init__(self, model: Model, source: OpenSource, options: CompileOptions) -> None:
        self._model = model
        self._source = source
        self._options = options
        self._samples: dict[tuple[int, str], Array] = {}

    @cached_property
    def _usual(self) -> _Conversion:
        return _Conversion(self._source, self._options)

    @cached_property
    def _literal(self) -> _Conversion:
        return _Conversion(self._source, CompileOptions(optimize=False, precision="source"))

    def change(self, is_ours: bool, diagnostics: Diagnostics) -> Finding | None:
        """Find a changed weight. Only if the model `is_ours` is a name without `~` the source's."""
        try:
            return self._change(is_ours, diagnostics)
        except SourceError as error:
            reason = error.diagnostics[0].message
            diagnostics.warn(f"the model's weights were not compared with the source's: {reason}")
            return None

    def _change(self, is_ours: bool, diagnostics: Diagnostics) -> Finding | None:
        tensors = self._model.initializers
        large = [name for name, found in tensors.items() if math.prod(found.dims) >= _WEIGHT_SIZE]
        if not (is_ours or large):
            return None
        if self._model.info.reached_snr:
            return self._change_in_calibrated(large)
        given, usual = self._model.graph, self._usual.graph
        names = counterpart_names(given, usual)
        signatures = [node_signature(node, names) for node in given.node]
        is_alike = signatures == [node_signature(node) for node in usual.node]
        unmatched = 0
        for name in tensors if is_alike else large:
            got = self._model.weight(name)
            if is_alike and names.get(name, name) in self._usual.tensors:
                want: Array | None = self._usual.weight(names.get(name, name))
            else:
                want = self._counterpart(name if is_ours and "~" not in name else None, got)
            if want is None or want.shape != got.shape:
                unmatched += 1
            elif (count := _count_changed(got, want)) and not _are_ties(name, got, want, count):
                return self._finding(name, count, got.size)
        if unmatched:
            diagnostics.warn(
                f"{counted(unmatched, 'weight')} of {len(large)} could not be matched with the "
                "source's, and so only show in the outputs",
                hint="repeat the flags that the model was converted with, or convert it again",
            )
        return None

    def _change_in_calibrated(self, names: Sequence[str]) -> Finding | None:
        """Weights that were fitted to samples cannot be made again, but the source's own can."""
        for name in names:
            if "~" not in name and name in self._literal.tensors:
                got, want = self._model.weight(name), self._literal.weight(name)
                if want.shape == got.shape and (count := _count_changed(got, want)):
                    return self._finding(name, count, got.size)
        return None

    def _conversions(self) -> Iterator[_Conversion]:
        yield self._usual
        yield self._literal

    def _counterpart(self, source_name: str | None, got: Array) -> Array | None:
        """Return the weight of that name, else an equal one, else the one that was edited."""
        nearest, best = None, _COPY_SHARE
        sample = _sample(got)
        for conversion in self._conversions():
            names = [n for n, found in conversion.tensors.items() if tuple(found.dims) == got.shape]
            if source_name and source_name in names:
                return conversion.weight(source_name)
            for name in names:
                key = id(conversion), name
                if key not in self._samples:
                    self._samples[key] = _sample(conversion.weight(name))
                share = _share_kept(sample, self._samples[key])
                if share < best:
                    continue
                if not _count_changed(got, want := conversion.weight(name)):
                    return want
                if len(np.unique(self._samples[key])) >= _DISTINCT_VALUES:
                    nearest, best = want, share
        return nearest

    def _finding(self, name: str, count: int, size: int) -> Finding:
        sites = {site.name: site for site in self._source.program.sites()}
        named = None if "~" in name else name
        subject = f"the weight `{name}`" if named else "a constant of this statement"
        message = f"{subject} differs between the model and the source, in {count} of {size} values"
        return Finding("model", message, first_use(name, self._model, sites), HINT, weight=named)


def _sample(array: Array) -> Array:
    """Return values from scattered places, which are the same in any array of this size."""
    places = np.random.default_rng(0).integers(0, array.size, _SAMPLE)
    return np.asarray(array[np.unravel_index(places, array.shape)])


def _share_kept(got: Array, want: Array) -> float:
    if is_text(got) != is_text(want):
        return 0.0
    if got.dtype == np.float16 and want.dtype.kind == "f":
        with np.errstate(over="ignore"):
            want = want.astype(np.float16)
    nonzero = want != 0
    return float(np.mean((got == want)[nonzero])) if nonzero.any() else 1.0


def _are_ties(name: str, got: Array, want: Array, count: int) -> bool:
    """Whether a few codes of our own rounding are one off, as another processor may round them."""
    is_rounded = "~" in name and got.dtype == want.dtype and got.dtype in (np.int8, np.uint8)
    if not is_rounded or count > _TIE_SHARE * got.size:
        return False
    differing = got != want
    return bool(np.abs(got[differing].astype(int) - want[differing]).max() == 1)


def _count_changed(got: Array, want: Array) -> int:
    got, want, count = got.reshape(-1), want.reshape(-1), 0
    for start in range(0, got.size, _CHUNK):
        ours, theirs = got[start : start + _CHUNK], want[start : start + _CHUNK]
        if not np.array_equal(ours, theirs):
            count += int(elementwise(ours, theirs, _RTOL).outside(ours, theirs).sum())
    return count
