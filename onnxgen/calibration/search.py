"""Finds the groups of layers that must stay in float.

Noise is the power of the error over that of the signal. The rounding errors of different layers
are nearly independent, so their noise adds up, and a run of groups can be measured as one. Only
the noisy runs are halved and measured again, which finds a few bad layers among many in few trials.
Nothing here reads a clock, so the same measurements always give the same choice.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

# Measures the noise of a model in which only the groups with these indices have less precision.
NoiseOf = Callable[[Sequence[int]], float]

# A layer at reduced precision still takes about this share of its time in fp32.
REDUCED_COST = 0.4
# Without a budget, a group stays in float if it makes this share of the noise at least, and this
# many times the share of the time that it would save. The second is 1 dB for each 4% of time.
LEAST_NOISE_SHARE = 0.1
NOISE_PER_TIME = 5
# Above 40 dB, more accuracy is not worth any time unless the user asks for it.
NEGLIGIBLE_NOISE = 1e-4
# What is left of a run after its first half is measured too, if it is under this share of the run.
_UNCERTAIN_SHARE = 0.2


@dataclass(frozen=True)
class _Run:
    """Neighbouring groups, and the noise that they make together."""

    groups: range
    noise: float


class Search:
    """`works` are the multiplications of each group, and `other_work` those of the rest.

    `noise_of` is called at most `trials` times, after a first call for all the groups.
    """

    def __init__(
        self, works: Sequence[int], other_work: int, noise_of: NoiseOf, trials: int
    ) -> None:
        self._works = [max(work, 1) for work in works]
        self._time = other_work + REDUCED_COST * sum(self._works)
        self._noise_of = noise_of
        self._trials = trials
        self._runs = [_Run(range(len(works)), noise_of(range(len(works))))]

    def outliers(self) -> list[int]:
        """The groups that cost far more accuracy than they save time."""
        kept: list[int] = []
        while (noise := sum(run.noise for run in self._runs)) > NEGLIGIBLE_NOISE:
            found = [run for run in self._runs if self._may_hold_outlier(run, noise)]
            if not found:
                break
            worst = max(found, key=lambda run: run.noise)
            if self._can_halve(worst):
                self._halve(worst)
            else:
                self._runs.remove(worst)
                kept += worst.groups
        return sorted(kept)

    def ranked(self, resolution: float) -> list[tuple[int, float]]:
        """Each group with its share of the noise, by the noise for each multiplication.

        Runs with less than the share `resolution` are not told apart.
        """
        total = sum(run.noise for run in self._runs) or 1
        while runs := [
            r for r in self._runs if self._can_halve(r) and r.noise > resolution * total
        ]:
            self._halve(max(runs, key=lambda run: run.noise))
        total = sum(run.noise for run in self._runs) or 1
        order = sorted(self._runs, key=lambda run: -run.noise / self._work(run.groups))
        return [
            (group, run.noise / total * self._works[group] / self._work(run.groups))
            for run in order
            for group in run.groups
        ]

    def _work(self, groups: range) -> int:
        return sum(self._works[group] for group in groups)

    def _can_halve(self, run: _Run) -> bool:
        return len(run.groups) > 1 and self._trials > 0

    def _may_hold_outlier(self, run: _Run, noise: float) -> bool:
        smallest = min(self._works[group] for group in run.groups)
        work = smallest if self._can_halve(run) else self._work(run.groups)
        time_share = (1 - REDUCED_COST) * work / self._time
        return run.noise / noise >= max(LEAST_NOISE_SHARE, NOISE_PER_TIME * time_share)

    def _halve(self, run: _Run) -> None:
        middle = len(run.groups) // 2
        first, second = run.groups[:middle], run.groups[middle:]
        noise = self._measured(first)
        rest = run.noise - noise
        if rest < _UNCERTAIN_SHARE * run.noise and self._trials > 0:
            rest = self._measured(second)
        place = self._runs.index(run)
        self._runs[place : place + 1] = _Run(first, noise), _Run(second, max(rest, 0))

    def _measured(self, groups: range) -> float:
        self._trials -= 1
        return self._noise_of(groups)
