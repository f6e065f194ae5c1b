"""Measures a model on the user's samples while it is compiled."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from irsource.array_spool import ArraySpool
from irsource.arrays import Array
from irsource.errors import SourceError
from onnxgen.calibration.samples import Samples, fitting_and_held_out, spread
from onnxgen.calibration.search import Search
from onnxgen.calibration.trials import finished_clone, without_loss
from onnxgen.ir import dims as d
from onnxgen.ir.graph import Value
from onnxgen.passes.precision.groups import LayerGroup, layer_names, multiplications
from onnxgen.passes.precision.statistics import Statistic
from onnxgen.passes.static_int8.planning import stranded_layers
from onnxgen.pipeline import Compilation

# The values that one run may return. More are observed in further passes over the samples.
MOST_OBSERVED_BYTES = 600 << 20
# The multiplications that all the trials of a search may take, and that each one should.
SEARCH_WORK = 25 * 10**11
TRIAL_WORK = 2 * 10**10
LEAST_TRIALS, MOST_TRIALS = 8, 48
MOST_TRIAL_SAMPLES = 8
# The size taken for a dynamic dimension that is not one of an input.
USUAL_SIZE = 16
# The ratios are kept within this many decibels, so that they are finite.
MOST_DECIBELS = 200
# Even without a budget, layers stay in float until each output reaches this many.
LEAST_DECIBELS = 20
# Real inputs are less like the fitting samples than the held-out ones are, so aim a little higher.
BUDGET_MARGIN = 1.03


@dataclass(frozen=True)
class Accuracy:
    """What calibration reached, against the same model in fp32.

    `snr_db` is for each output, on the held-out samples. `speedup` is as measured on this machine,
    and None for fp16, which a CPU only emulates.
    """

    snr_db: dict[str, float]
    min_snr_db: float | None
    fitting_samples: int
    held_out_samples: int
    reduced_layers: int
    float_layers: list[str]
    speedup: float | None


@dataclass(frozen=True)
class _Measurement:
    """The power of the error over that of the signal, for each output, and each sample's time."""

    noise: dict[str, float]
    seconds: list[float]


class Calibrator:
    """Make it before the first stage, which is when it clones the model to compare with."""

    def __init__(self, c: Compilation, samples: Samples) -> None:
        self._c, self._samples = c, samples
        self._fitting, self._held_out = fitting_and_held_out(len(samples))
        shapes = samples.shapes(self._fitting[0])
        self._sizes = {
            dim: size
            for value in c.b.main.inputs
            for dim, size in zip(value.dims, shapes.get(value.label or "", ()), strict=False)
        }
        self._reference = finished_clone(c, without_loss(c.options))
        self._expected = ArraySpool()
        # For each sample that the reference has run, its place in the spool and its time.
        self._known: dict[int, tuple[int, float]] = {}
        self.accuracy: Accuracy | None = None

    def observe(self, wanted: Sequence[tuple[Value, Statistic]]) -> None:
        """Add each value to its statistic, for each of the fitting samples."""
        for values in self._batches(list(dict.fromkeys(value for value, _ in wanted))):
            model = finished_clone(self._c, without_loss(self._c.options), observed=values)
            names = dict(zip(values, model.outputs, strict=True))
            for run in self._samples.run(model, self._fitting, "calibrating"):
                for value, statistic in wanted:
                    if value in names:
                        statistic.add(run.outputs[names[value]])
                run.outputs.clear()  # Or two samples' values would be held at once.

    def choose(self, groups: Sequence[LayerGroup]) -> None:
        """Mark the groups that must stay in float, and record the accuracy that this reaches."""
        places = {node: place for place, node in enumerate(self._c.b.main.walk())}
        groups = sorted(groups, key=lambda group: places[group.nodes[0]])
        budget = self._c.options.min_snr
        if budget is None:
            kept, reached = self._drop_outliers(groups)
        else:
            aim = budget * BUDGET_MARGIN
            kept, reached = self._meet_budget(groups, aim, partial(self._search, groups))
            name, noise = max(reached.noise.items(), key=lambda item: item[1])
            if noise > _noise_at(budget):
                raise SourceError(
                    f"--min-snr {budget:g} cannot be met: `{name}` reaches {_decibels(noise)} dB "
                    "with every layer in float that can be",
                    hint="ask for less, or leave out --quantize and --precision fp16",
                )
        for index in kept:
            for node in groups[index].nodes:
                node.stays_float = True
        nodes = list(self._c.b.main.walk())
        in_float = layer_names([node for node in nodes if node.stays_float])
        reduced = layer_names([n for group in groups for n in group.nodes if not n.stays_float])
        pairs = zip(self._held_out, reached.seconds, strict=True)
        speedup = statistics.median(self._known[index][1] / seconds for index, seconds in pairs)
        self.accuracy = Accuracy(
            {name: _decibels(noise) for name, noise in reached.noise.items()},
            budget,
            len(self._fitting),
            len(self._held_out),
            len(reduced),
            in_float,
            round(speedup, 2) if self._c.quantizes else None,
        )

    def _drop_outliers(self, groups: Sequence[LayerGroup]) -> tuple[list[int], _Measurement]:
        """Leave the worst groups in float, and more only if the model would be of no use."""
        if not groups:
            return [], self._measure(groups, [], self._held_out, "checking the accuracy")
        search = self._search(groups)
        return self._meet_budget(groups, LEAST_DECIBELS, lambda: search, search.outliers())

    def _meet_budget(
        self,
        groups: Sequence[LayerGroup],
        budget: float,
        search: Callable[[], Search],
        outliers: Sequence[int] = (),
    ) -> tuple[list[int], _Measurement]:
        """Leave ever more groups in float, the noisiest for their work first, until it is met.

        It stops with all of them in float if even that falls short.
        """
        allowed = _noise_at(budget)
        noisy: list[int] = []
        ranked: list[tuple[int, float]] | None = None
        while True:
            kept = self._with_stranded(groups, [*outliers, *noisy])
            reached = self._measure(groups, kept, self._held_out, "checking the accuracy")
            noise = max(reached.noise.values())
            if noise <= allowed or len(kept) == len(groups):
                return kept, reached
            ranked = ranked or search().ranked(resolution=allowed / noise / 8)
            noisy += _next_to_keep(ranked[len(noisy) :], allowed / noise)

    def _with_stranded(self, groups: Sequence[LayerGroup], kept: Sequence[int]) -> list[int]:
        """`kept`, and the groups that would be slower in int8 between float neighbours."""
        in_float = {node for index in kept for node in groups[index].nodes}
        stranded = stranded_layers(self._c.b.main, in_float)
        return [*kept, *(index for index, group in enumerate(groups) if group.nodes[0] in stranded)]

    def _search(self, groups: Sequence[LayerGroup]) -> Search:
        works = [self._size(group.work) for group in groups]
        whole = max(sum(self._size(multiplications(n)) for n in self._c.b.main.walk()), 1)
        indices = spread(self._fitting, min(max(TRIAL_WORK // whole, 1), MOST_TRIAL_SAMPLES))
        trials = min(max(SEARCH_WORK // (whole * len(indices)), LEAST_TRIALS), MOST_TRIALS)

        def noise_of(reduced: Sequence[int]) -> float:
            kept = [index for index in range(len(groups)) if index not in reduced]
            purpose = f"measuring layers {reduced[0] + 1} to {reduced[-1] + 1} of {len(groups)}"
            return sum(self._measure(groups, kept, indices, purpose).noise.values())

        return Search(works, max(whole - sum(works), 0), noise_of, trials)

    def _measure(
        self,
        groups: Sequence[LayerGroup],
        kept: Sequence[int],
        indices: Sequence[int],
        purpose: str,
    ) -> _Measurement:
        """Run the model with the `kept` groups in float, and compare it with the reference."""
        self._run_reference([index for index in indices if index not in self._known])
        in_float = [node for index in kept for node in groups[index].nodes]
        model = finished_clone(self._c, self._c.options, in_float)
        signals, errors = defaultdict[str, float](float), defaultdict[str, float](float)
        seconds = []
        for index, run in zip(indices, self._samples.run(model, indices, purpose), strict=True):
            seconds.append(run.seconds)
            for name, expected in self._expected[self._known[index][0]].items():
                signal, error = _powers(run.outputs[name], expected)
                signals[name] += signal
                errors[name] += error
        most = 10.0 ** (MOST_DECIBELS / 10)
        noise = {name: min(errors[name] / (signals[name] or 1 / most), most) for name in errors}
        return _Measurement(noise, seconds)

    def _run_reference(self, indices: Sequence[int]) -> None:
        if not indices:
            return
        runs = self._samples.run(self._reference, indices, "running the model in fp32")
        for index, run in zip(indices, runs, strict=True):
            self._known[index] = len(self._expected), run.seconds
            self._expected.append(_compared(run.outputs))

    def _size(self, dim: d.Dim) -> int:
        """A size as it is in the first sample."""
        symbols = {
            atom.text: self._sizes.get(d.from_atom(atom), USUAL_SIZE) for atom in d.symbols_in(dim)
        }
        return d.evaluate(dim, symbols)

    def _batches(self, values: Sequence[Value]) -> list[list[Value]]:
        batches: list[list[Value]] = []
        room = 0
        for value in values:
            size = self._size(value.size) * value.dtype.itemsize
            if not batches or size > room:
                batches.append([])
                room = MOST_OBSERVED_BYTES
            batches[-1].append(value)
            room -= size
        return batches


def _next_to_keep(ranked: Sequence[tuple[int, float]], share: float) -> list[int]:
    """The first groups of the ranking, so many that the others make this share of its noise."""
    left = sum(noise for _, noise in ranked)
    wanted, chosen = share * left, []
    for group, noise in ranked:
        chosen.append(group)
        left -= noise
        if left <= wanted:
            break
    return chosen


def _compared(outputs: dict[str, Array]) -> dict[str, Array]:
    """The float outputs. Integers, which are often indices, count only if there is no other."""
    for kinds in "f", "iub":
        if found := {name: array for name, array in outputs.items() if array.dtype.kind in kinds}:
            return found
    raise SourceError(
        "--calibrate needs an output of numbers to compare, and the model has none",
        hint="name such a value with --outputs",
    )


def _powers(got: Array, expected: Array) -> tuple[float, float]:
    """The power of the signal and of the error, where the expected values are finite."""
    finite = np.isfinite(expected)
    wanted = expected[finite].astype(np.float64)
    signal = float(np.square(wanted).sum())
    if got.shape != expected.shape:  # As when a detector finds one box more.
        return signal, signal
    error = float(np.square(got[finite] - wanted).sum())
    return signal, error if math.isfinite(error) else math.inf


def _noise_at(decibels: float) -> float:
    return float(10 ** (-decibels / 10))


def _decibels(noise: float) -> float:
    """The signal-to-noise ratio, rounded down to a tenth."""
    return math.floor(-100 * math.log10(max(noise, 10 ** (-MOST_DECIBELS / 10)))) / 10
